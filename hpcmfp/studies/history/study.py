"""A history match, as the runner sees it."""

from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Round, Store, Variable
from hpcmfp.bayes_linear.runs import equal_rows
from hpcmfp.config import strict_json
from hpcmfp.studies.history import designs, memory, saved, structures
from hpcmfp.studies.history.forecast import CANDIDATES, Forecasts, make_forecast
from hpcmfp.studies.history.rounds import wave_rounds
from hpcmfp.studies.history.setup import Setup, set_up_each
from hpcmfp.studies.history.waves import Waves


def _space(setup: Setup) -> dict[str, Any]:
    space: dict[str, Any] = {"inputs": setup.inputs, "bounds": setup.bounds.tolist()}
    if setup.box.log.any():
        space["log"] = np.array(setup.inputs)[setup.box.log].tolist()
    return space


class HistoryMatch:
    """Several structures are matched one after another, each by waves of its own."""

    def __init__(self, raw: dict[str, Any]) -> None:
        self.setups = set_up_each(raw)
        self.setup = setup = max(self.setups, key=lambda each: len(each.inputs))
        memory.refuse_too_large(setup)
        self.config = setup.record
        self.holds_gil = setup.simulator.holds_gil
        # The waves are left out, so that more can be added. `check_store` guards those that have begun.
        self.identity = setup.simulator.identity | {
            "study": "history_match",
            "seed": setup.seed,
            "sample": setup.sample,
            "output_order": setup.simulator.outputs,
        }
        if len(self.setups) > 1:
            self.identity["structures"] = {str(each.simulator.structure): _space(each) for each in self.setups}
        else:
            self.identity |= _space(setup)
        if setup.space.decisions:
            self.identity["decisions"] = dict(setup.space.decisions)

    def memory(self) -> dict[str, int]:
        return memory.memory(self.setup)

    def check_store(self, store: Store) -> None:
        for setup in self.setups:
            designs.check_waves(setup, store)

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        return stored_config == self.config

    def outline(self) -> list[Round]:
        """Every wave's runs, as if in the whole box."""
        rounds: list[Round] = []
        for setup in self.setups:
            for number, wave in enumerate(setup.waves, 1):
                wanted = {kind: designs.request(setup, number, kind) for kind in designs.kinds_to_run(setup, wave)}
                points = {kind: designs.in_box(setup.space, request) for kind, request in wanted.items()}
                rounds += wave_rounds(setup, number, points).values()
        return rounds

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        record = self.setup.simulator.flow_record
        for warning in record.catchment.warnings if record else ():
            say(warning)
        results: dict[Any, dict[str, Any]] = {}
        samples: dict[Any, Any] = {}
        for place, setup in enumerate(self.setups, 1):
            if (structure := setup.simulator.structure) is not None:
                say(f"Structure {structure} is number {place} of {len(self.setups)}.")
            waves = Waves(setup, engine)
            while not waves.finished:
                waves.advance()
            result, variables = self._conclude(waves, make_forecast(waves))
            results[structure] = result
            samples[structure] = setup.simulator.flow_record, waves.candidates(CANDIDATES)
            if structure is not None:
                engine.store.keep(saved.region_group(structure), variables, {})
        if len(results) > 1:
            result = structures.combined(results, self.setup.outputs)
            variables = {}
        if record:
            result |= {"snow": bool(record.catchment.snow), "warnings": record.catchment.warnings}
            result["hindcast"] = record.hindcast
            shown = [samples[structure] for structure in structures.counted(results)]
            variables |= engine.map("hydrograph", record.hydrograph, [shown])[0]
        return strict_json(result), variables

    def _conclude(self, waves: Waves, forecasts: Forecasts) -> tuple[dict[str, Any], dict[str, Variable]]:
        setup = waves.setup
        last = waves.summaries[-1]
        experiments = waves.wave_data[-1].experiments
        region = waves.sample.points if waves.sample.volume else waves.sample.points[:0]
        spans = zip(setup.inputs, region.T, strict=True) if len(region) else ()
        result = {
            "study": "history_match",
            "sample": setup.sample,
            "waves": waves.summaries,
            "empty": last["empty"] and {"wave": last["wave"]} | last["empty"],
            "sliver": last.get("sliver"),
            "remaining_ranges": {
                name: [float(values.min()), float(values.max())]
                for name, values in spans
                if name not in setup.space.decisions
            },
            "discrepancy_correlation": experiments and experiments.correlation.tolist(),
            "outputs": setup.simulator.outputs,
            "forecast": forecasts.outputs,
            "decision": forecasts.decision,
            "failing_share": float(forecasts.failing_share),
        }
        wanted = designs.Request(len(equal_rows(waves.wave_data[0].runs.x)[0]), len(setup.inputs), [setup.seed, 0, 1])
        further = waves.designs("next design", [wanted], forecasts.failures)[0] if len(region) else region
        variables = {
            "input": Variable(("input",), np.array(setup.inputs), "the inputs' names"),
            "region": Variable(("point", "input"), region, "a uniform sample of the inputs that are not ruled out"),
            "next_design": Variable(("next_run", "input"), further, "where a further wave could run"),
        }
        return result, variables

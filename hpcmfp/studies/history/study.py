"""A history match, as the runner sees it."""

from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Store, Variable
from hpcmfp.bayes_linear.runs import equal_rows
from hpcmfp.config import strict_json
from hpcmfp.studies.history import designs, memory
from hpcmfp.studies.history.forecast import Forecasts, make_forecast
from hpcmfp.studies.history.rounds import simulator_round
from hpcmfp.studies.history.setup import set_up
from hpcmfp.studies.history.waves import Waves


class HistoryMatch:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.setup = setup = set_up(raw)
        memory.refuse_too_large(setup)
        self.config, self.holds_gil = setup.record, setup.simulator.holds_gil
        # The waves are left out, so that more can be added. `check_store` guards those that have begun.
        self.identity = setup.simulator.identity | {
            "study": "history_match",
            "seed": setup.seed,
            "sample": setup.sample,
            "inputs": setup.inputs,
            "bounds": setup.bounds.tolist(),
            "output_order": setup.simulator.outputs,
        }
        if setup.box.log.any():
            self.identity["log"] = np.array(setup.inputs)[setup.box.log].tolist()

        if setup.space.decisions:
            self.identity["decisions"] = dict(setup.space.decisions)

    def memory(self) -> dict[str, int]:
        return memory.memory(self.setup)

    def check_store(self, store: Store) -> None:
        designs.check_waves(self.setup, store)

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        return stored_config == self.config

    def outline(self) -> list[Round]:
        """Every wave's runs, as if in the whole box."""
        return [
            simulator_round(
                self.setup, number, kind, designs.in_box(self.setup.space, designs.request(self.setup, number, kind))
            )
            for number, wave in enumerate(self.setup.waves, 1)
            for kind in designs.kinds_to_run(self.setup, wave)
        ]

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        waves = Waves(self.setup, engine)
        while not waves.finished:
            waves.advance()
        return self._conclude(waves, make_forecast(waves))

    def _conclude(self, waves: Waves, forecasts: Forecasts) -> tuple[dict[str, Any], dict[str, Variable]]:
        setup, last, experiments = self.setup, waves.summaries[-1], waves.evidence[-1].experiments
        region = waves.sample.points if waves.sample.volume else waves.sample.points[:0]
        spans = zip(setup.inputs, region.T, strict=True) if len(region) else ()
        result = {
            "study": "history_match",
            "sample": setup.sample,
            "waves": waves.summaries,
            "empty": last["empty"] and {"wave": last["wave"]} | last["empty"],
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
        wanted = designs.Request(len(equal_rows(waves.evidence[0].runs.x)[0]), len(setup.inputs), [setup.seed, 0, 1])
        further = waves.designs("next design", [wanted], forecasts.failures)[0] if len(region) else region
        variables = {
            "input": Variable(("input",), np.array(setup.inputs), "the inputs' names"),
            "region": Variable(("point", "input"), region, "a uniform sample of the inputs that are not ruled out"),
            "next_design": Variable(("next_run", "input"), further, "where a further wave could run"),
        }
        if illustrate := setup.simulator.illustrate:  # an empty region is shown by its nearest misses
            variables |= waves.engine.map("hydrograph", illustrate, [waves.sample.points[:1000]])[0]
        return strict_json(result), variables

"""From a config to a simulator, and to waves with every setting decided."""

import hashlib
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.implausibility import usual_nth
from hpcmfp.bayes_linear.runs import FEWEST_RUNS
from hpcmfp.config import strict_json, validate
from hpcmfp.errors import InputError, refuse_unknown
from hpcmfp.studies.history.config import Choices, HistorySections, MatchedOutput, OwnSimulatorConfig, Wave, box_of
from hpcmfp.studies.history.finished import read_finished
from hpcmfp.studies.history.loading import load_command, load_function
from hpcmfp.studies.history.loss import Loss, load_loss
from hpcmfp.studies.history.saved import prefix_of
from hpcmfp.studies.history.simulator import Simulator
from hpcmfp.studies.history.space import Space

_USUAL_WAVES = 3  # as in the talk
_USUAL_EXPERIMENTS = 30  # enough to emulate the internal sd
_USUAL_TABLE_RUNS = 2000  # a fit of so many takes seconds
_USUAL_REPLICATES = 10
_RESERVED = "perturbation", "magnitude", "folder"


@dataclass(frozen=True)
class Setup:
    simulator: Simulator
    outputs: dict[str, MatchedOutput]
    waves: list[Wave]
    seed: int
    sample: int
    magnitude: tuple[float, float] | None  # if a wave varies it, it is one more input, the last
    record: dict[str, Any]  # the config
    loss: Loss | None = None

    @property
    def prefix(self) -> str:
        return prefix_of(self.simulator.structure)

    def group(self, number: int, name: str) -> str:
        return f"{self.prefix}wave{number}/{name}"

    @property
    def inputs(self) -> list[str]:
        return self.simulator.inputs + ["magnitude"] * bool(self.magnitude)

    @property
    def bounds(self) -> np.ndarray:
        return np.array([*self.simulator.bounds, *[self.magnitude] * bool(self.magnitude)])

    @property
    def box(self) -> Box:
        return Box(self.bounds, [*self.simulator.box.log, *[False] * bool(self.magnitude)])

    @property
    def space(self) -> Space:
        return Space(self.inputs, self.box, self.simulator.decisions)

    def settings(self, number: int) -> dict[str, Any]:
        """All that decides a wave's cut, given the waves before it."""
        wave = self.waves[number - 1]
        fields = set(MatchedOutput.model_fields)
        outputs = {name: self.outputs[name].model_dump(include=fields) for name in wave.outputs or ()}
        return strict_json(wave.model_dump() | {"outputs": outputs})


def _magnitude(config: HistorySections) -> tuple[float, float] | None:
    ranges = {wave.magnitude for wave in [config.match, *(config.waves or ())] if wave.magnitude}
    if len(ranges) > 1 or any(lower < 0 for lower, _ in ranges):
        raise InputError("Give every wave that has a magnitude the same range, from zero or more.")
    return next(iter(ranges), None)


def _own_simulator(config: OwnSimulatorConfig) -> Simulator:
    section = config.simulator
    if clash := next((name for name in config.settable if name in (*_RESERVED, *config.outputs)), None):
        raise InputError(f"An input cannot be called {clash}: an output or a setting has that name. Rename it.")
    box = box_of(config.settable.values())
    decisions = {name: one.choices if isinstance(one, Choices) else None for name, one in config.decisions.items()}
    simulator = partial(
        Simulator, list(config.settable), box.bounds, list(config.outputs), log=box.log, decisions=decisions
    )
    if section.path:
        x, y = read_finished(config)
        digest = hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()
        return simulator({"sha256": {"runs": digest}}, _USUAL_TABLE_RUNS, finished=(x, y))
    kind, load = ("command", load_command) if section.function is None else ("function", load_function)
    needed = ["perturbation"] * bool(section.perturbations) + ["magnitude"] * bool(_magnitude(config))
    loaded = {"simulator": load(kind, config, needed)} | ({"fast": load("fast", config, [])} if section.fast else {})
    return simulator(
        {"sha256": {key: one.digest for key, one in loaded.items()}},
        max(20 * len(box), 50),
        run=loaded["simulator"].runner,
        fast=loaded["fast"].runner if section.fast else None,
        perturbations=section.perturbations,
        holds_gil=kind == "function",
        chunk_size=section.chunk_size,
        stochastic=any(one.stochastic for one in loaded.values()),
    )


def _check_outputs(outputs: dict[str, MatchedOutput], name: str, place: str) -> None:
    refuse_unknown([name], outputs, f"{place}.outputs")
    if outputs[name].forecast:
        raise InputError(f"{place} matches {name}, which is to be forecast. A forecast cannot use its own outcome.")
    if (
        outputs[name].measurement_sd is None
        and math.isfinite(outputs[name].observation)
        and not outputs[name].half_width
    ):
        raise InputError(f"outputs.{name} needs measurement_sd, the sd of its observation's error. It may be 0.")


def _decide(wave: Wave, number: int, simulator: Simulator, outputs: dict[str, MatchedOutput]) -> Wave:
    place = f"waves[{number}]"
    past = [name for name, output in outputs.items() if not output.forecast]
    names = list(dict.fromkeys(wave.outputs or past))
    for name in names:
        _check_outputs(outputs, name, place)
    observed = sum(not math.isnan(outputs[name].observation) for name in names)
    if not any(not math.isnan(outputs[name].observation) for name in past):
        raise InputError("There is nothing to match. Give `observed` for at least one output that is not forecast.")
    refuse_unknown(wave.active or (), simulator.inputs, f"{place}.active")
    experiments = _USUAL_EXPERIMENTS * bool(simulator.perturbations) if wave.experiments is None else wave.experiments
    internal = "emulated" if wave.magnitude else wave.internal
    faults = {
        "has experiments, but the simulator has no perturbations": experiments and not simulator.perturbations,
        "has fast_runs, but there is no fast version of the simulator": wave.fast_runs and not simulator.fast,
        f"needs at least {FEWEST_RUNS} experiments to emulate the internal discrepancy": (
            internal == "emulated" and experiments < FEWEST_RUNS
        ),
        f"has nth = {wave.nth}, but only {observed} observed outputs": (wave.nth or 0) > max(observed, 1),
        "has replicates, but a table's replicates are its rows with equal inputs": wave.replicates
        and not simulator.run,
        "has no active input but decisions": wave.active and set(wave.active) <= set(simulator.decisions),
        "has both nth and multivariate. Choose one": wave.nth and wave.multivariate,
    }
    if fault := next((fault for fault, present in faults.items() if present), None):
        raise InputError(f"{place} {fault}.")
    decided = {"runs": wave.runs or simulator.usual_runs, "outputs": names, "experiments": experiments}
    if simulator.run:
        decided["replicates"] = wave.replicates or (_USUAL_REPLICATES if simulator.stochastic else 1)
    return wave.model_copy(update=decided | {"internal": internal, "nth": wave.nth or usual_nth(observed)})


def set_up_each(raw: dict[str, Any]) -> list[Setup]:
    """One for each structure of FUSE, or one for any other simulator."""
    config: HistorySections
    loss = None
    if "simulator" not in raw and "forcing" in raw:
        from hpcmfp.studies.history.fuse import fuse_simulators

        config, simulators, outputs = fuse_simulators(raw)
        record = config.model_dump(mode="json", exclude_none=True)
    else:
        config = own = validate(OwnSimulatorConfig, raw)
        simulators = [_own_simulator(own)]
        outputs = own.outputs
        section = own.simulator.model_dump(exclude_unset=True)
        names = {key: getattr(value, "__name__", "a callable") for key, value in section.items() if callable(value)}
        record = own.model_dump(exclude_none=True) | {"simulator": section | names}
        if loss := load_loss(own):  # so that a changed loss is worked out again
            record["loss_sha256"] = loss.digest
    usual = config.match.model_dump(exclude={"sample"})
    given = config.waves or [Wave()] * (_USUAL_WAVES if simulators[0].run else 1)
    merged = [Wave(**usual | wave.model_dump(exclude_unset=True)) for wave in given]
    for simulator in simulators:  # they all get the same waves, but each must allow them
        waves = [_decide(wave, number, simulator, outputs) for number, wave in enumerate(merged, 1)]
    record |= {
        "match": {"sample": config.match.sample},
        "waves": [wave.model_dump(exclude_none=True) for wave in waves],
    }
    shared = outputs, waves, config.seed, config.match.sample, _magnitude(config), strict_json(record), loss
    return [Setup(simulator, *shared) for simulator in simulators]


def set_up(raw: dict[str, Any]) -> Setup:
    """Of a config with one simulator."""
    [setup] = set_up_each(raw)
    return setup

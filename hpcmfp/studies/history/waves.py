"""The waves, one after another: design, run, emulate, validate, cut. Each step is kept in the store."""

from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Store, Variable
from hpcmfp.bayes_linear.designs import latin_hypercube, space_filling
from hpcmfp.bayes_linear.implausibility import Cut
from hpcmfp.bayes_linear.region import Region, Sample
from hpcmfp.errors import InputError
from hpcmfp.studies.history import saved, summary
from hpcmfp.studies.history.config import MOST_RUNS, Wave
from hpcmfp.studies.history.rounds import Runs, read_runs, simulator_round
from hpcmfp.studies.history.sample import FixedSample
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.targets import Evidence, Experiments, discrepancy_correlation, make_targets

KINDS = "runs", "fast_runs", "experiments"
SUMMARY_POINTS = 2000  # of the region, for means over it

_MOST_POINTS, _FEWEST_SEEDS = 20_000, 500
_TOPPED_UP_TO = 1000  # a smaller design is joined by earlier runs that are still in the region


def design(setup: Setup, number: int, kind: str, region: np.ndarray | None) -> np.ndarray:
    """In the whole box, or among a sample of the region."""
    wave, rng = setup.waves[number - 1], np.random.default_rng([setup.seed, number, KINDS.index(kind)])
    count, inputs = getattr(wave, kind), len(setup.simulator.inputs) + bool(kind == "experiments" and wave.magnitude)
    if region is None:
        return setup.box.first(inputs).from_unit(latin_hypercube(count, inputs, rng))
    return region[space_filling(setup.box.to_unit(region)[:, :inputs], count, rng), :inputs]


def kinds_to_run(setup: Setup, wave: Wave) -> list[str]:
    return [kind for kind in KINDS if getattr(wave, kind) and setup.simulator.run]


def _basis(setup: Setup, number: int) -> dict[str, Any]:
    """All that a wave's design depends on."""
    settings = [setup.settings(earlier) for earlier in range(1, number + 1)]
    settings[-1] = {key: settings[-1][key] for key in (*KINDS, "magnitude")}
    settings[-1]["perturbations"] = setup.simulator.perturbations
    basis: dict[str, Any] = {}
    for at, wave in enumerate(settings, 1):
        outputs = wave.pop("outputs", None)
        basis |= {f"waves[{at}].{key}": item for key, item in wave.items()}
        if outputs:
            basis[f"waves[{at}].outputs"] = sorted(outputs)
            basis |= {f"outputs.{name}.{key}": item for name in outputs for key, item in outputs[name].items()}
    return basis


def check_waves(setup: Setup, store: Store) -> None:
    """Waves may be added, and the last cut again. Whatever has led to runs must stay as it was."""
    count, advice = len(setup.waves), "It was left as it is. Undo the change, or choose another --out."
    if store.kept(f"wave{count + 1}/design"):
        raise InputError(f"{store.path} holds more than the config's {count} waves. {advice}")
    for number in range(1, count + 1):
        theirs, ours = (store.kept(f"wave{number}/design") or ({}, {}))[1], _basis(setup, number)
        if key := next((key for key in theirs if key in ours and theirs[key] != ours[key]), None):
            change = f"{key} = {theirs[key]}, not {ours[key]}"
            raise InputError(f"Wave {number} in {store.path} was designed with {change}. {advice}")


class Waves:
    """Holds what the waves so far have left."""

    def __init__(self, setup: Setup, engine: Engine) -> None:
        self.setup, self.engine, self.store = setup, engine, engine.store
        self.fixed, self.kept = FixedSample(setup.box, setup.seed, setup.sample), np.ones(setup.sample, bool)
        self.region, self.sample = (
            Region(setup.bounds, log=setup.box.log),
            Sample(self.fixed.points(self.kept, _MOST_POINTS), 1.0),
        )
        self.summaries: list[dict[str, Any]] = []
        self.evidence: list[Evidence] = []
        self._earlier: dict[str, list[Runs]] = {"runs": [], "fast_runs": []}
        if setup.simulator.finished:
            self._earlier["runs"].append(Runs(*setup.simulator.finished))

    def _run(self, number: int) -> dict[str, Runs]:
        setup, group = self.setup, f"wave{number}/design"
        if kept := self.store.kept(group):
            designs = kept[0]
        else:
            region = self.sample.points if number > 1 else None
            designs = {
                kind: design(setup, number, kind, region) for kind in kinds_to_run(setup, setup.waves[number - 1])
            }
            variables = {
                kind: Variable((kind + "_row", kind + "_input"), x, "where to run") for kind, x in designs.items()
            }
            self.store.keep(group, variables, _basis(setup, number))
        rounds = {kind: simulator_round(setup, number, kind, points) for kind, points in designs.items()}
        self.engine.fill(f"wave {number} runs", list(rounds.values()))
        return {kind: read_runs(self.store, work.group) for kind, work in rounds.items()}

    def _topped_up(self, kind: str, new: Runs | None, number: int) -> Runs | None:
        """The new runs, and earlier ones that are still in the region."""
        wanted, earlier = getattr(self.setup.waves[number - 1], kind), self._earlier[kind]
        room = max(wanted, _TOPPED_UP_TO) - len(new.x) if new else wanted
        found = [new] if new else []
        if room and earlier:
            x, y = (np.concatenate([runs[part] for runs in earlier]) for part in (0, 1))
            middle = np.tile(self.setup.middle_magnitude, (len(x), 1))
            inside = np.flatnonzero(self.region.contains(np.hstack([x, middle])))
            if len(inside) > room:
                inside = inside[
                    space_filling(
                        self.setup.simulator.box.to_unit(x[inside]),
                        room,
                        np.random.default_rng([self.setup.seed, number, 3]),
                    )
                ]
            found.append(Runs(x[inside], y[inside]))
        earlier += [new] if new else []
        return Runs(np.vstack([runs.x for runs in found]), np.vstack([runs.y for runs in found])) if found else None

    def _gather(self, number: int, new: dict[str, Runs]) -> Evidence:
        wave, count = self.setup.waves[number - 1], self.setup.simulator.perturbations
        experiments = self.evidence[-1].experiments if self.evidence else None
        if perturbed := new.get("experiments"):
            experiments = Experiments.of(perturbed, count, wave.internal == "emulated")
        runs, fast_runs = (self._topped_up(kind, new.get(kind), number) for kind in ("runs", "fast_runs"))
        assert runs
        return Evidence(wave, runs, fast_runs, experiments, self.setup.box.around(self.sample.points))

    def _cut(self, number: int, evidence: Evidence) -> Cut:
        setup, wave, points = self.setup, evidence.wave, self.sample.points[:SUMMARY_POINTS]
        targets = make_targets(setup, self.engine, f"wave {number} emulators", evidence, wave.outputs or [], points)
        targets = {name: target.repaired(wave.cutoff, setup.middle_magnitude) for name, target in targets.items()}
        correlation = discrepancy_correlation(setup, evidence, list(targets)) if wave.multivariate else None
        return Cut(targets, wave.cutoff, wave.nth or 1, correlation)

    def _narrow(self, number: int, region: Region, kept: np.ndarray) -> Sample:
        survivors = Sample(self.fixed.points(kept, _MOST_POINTS), float(kept.mean()))
        start = survivors if len(survivors.points) >= _FEWEST_SEEDS else self.sample
        if len(survivors.points) >= MOST_RUNS:
            return survivors
        say(f"Wave {number} leaves few points of the fixed sample. Searching the region for more.")
        found = region.narrow(start, MOST_RUNS, np.random.default_rng([self.setup.seed, number, 4]))
        return survivors if found.volume == 0 < survivors.volume else found

    def _finish(self, number: int, new: dict[str, Runs], evidence: Evidence) -> None:
        cut = self._cut(number, evidence)
        kept = self.fixed.screen(self.engine, f"wave {number} screening", cut, self.kept)
        sample = self._narrow(number, Region(self.setup.bounds, [*self.region.cuts, cut], self.region.log), kept)
        account = summary.of_wave(
            self.setup, number, new, evidence, cut, self.sample.points[:SUMMARY_POINTS], sample, kept
        )
        variables, attributes = saved.pack(cut.targets)
        variables["kept"] = Variable(("sample",), kept, "whether each point of the fixed sample is left")
        variables["region"] = Variable(("point", "input"), sample.points, "uniform in the region that is left")
        if cut.correlation is not None:
            variables["correlation"] = Variable(("output", "other"), cut.correlation, "of the discrepancies")
        attributes |= {"settings": self.setup.settings(number), "summary": account}
        self.store.keep(f"wave{number}/cut", variables, attributes)

    def advance(self) -> None:
        """Do the next wave, or as much of it as the store lacks."""
        number = len(self.summaries) + 1
        new = self._run(number)
        evidence, found = self._gather(number, new), self.store.kept(f"wave{number}/cut")
        if found is None or found[1]["settings"] != self.setup.settings(number):
            self._finish(number, new, evidence)
            found = self.store.kept(f"wave{number}/cut")  # so a resumed study goes on from the very same numbers
        assert found
        arrays, account = found[0], found[1]["summary"]
        self.region = Region(self.setup.bounds, [*self.region.cuts, saved.unpack_cut(found)], self.region.log)
        self.kept, self.sample = arrays["kept"], Sample(arrays["region"], account["volume"])
        self.summaries.append(account)
        self.evidence.append(evidence)

"""The waves, one after another: design, run, emulate, validate, cut. Each step is kept in the store.

The driver only holds what the steps find. Whatever evaluates an emulator is a task.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Variable
from hpcmfp.bayes_linear.failures import Failures
from hpcmfp.bayes_linear.implausibility import Cut
from hpcmfp.bayes_linear.region import Region, Sample
from hpcmfp.studies.history import designs, saved, summary
from hpcmfp.studies.history.config import MOST_RUNS
from hpcmfp.studies.history.rounds import CONTROLS, Runs, joined, read_runs, wave_rounds
from hpcmfp.studies.history.sample import FixedSample
from hpcmfp.studies.history.setup import Setup
from hpcmfp.studies.history.targets import Experiments, WaveData, discrepancy_correlation, make_targets

SUMMARY_POINTS = 2000  # of the region, for means over it

_MOST_POINTS = 20_000  # of the region that are kept
_FEWEST_SEEDS = 500  # survivors of the fixed sample, for a search to start from them
_SPARE = 1.2  # a design is drawn from at least so many times its points, as a search repeats a few


class Waves:
    """Holds what the waves so far have left."""

    def __init__(self, setup: Setup, engine: Engine) -> None:
        self.setup = setup
        self.engine = engine
        self.store = engine.store
        self.fixed = FixedSample(setup.box, setup.seed, setup.sample)
        self.kept = np.ones(setup.sample, bool)
        self.region = Region(setup.bounds, log=setup.box.log)
        self.sample = Sample(self.fixed.points(self.kept, _MOST_POINTS), 1.0)
        self.sound = self.sample  # the last that was neither empty nor a sliver
        self.summaries: list[dict[str, Any]] = []
        self.wave_data: list[WaveData] = []
        self._made: dict[str, list[Runs]] = {"runs": [], "fast_runs": []}
        if setup.simulator.finished:
            self._made["runs"].append(Runs(*setup.simulator.finished))

    @property
    def finished(self) -> bool:
        return len(self.region.cuts) == len(self.setup.waves) or self.sample.volume == 0

    def candidates(self, count: int) -> np.ndarray:
        """Points of the region, in random order. After a misfit, half are from before it, as the best may be there."""
        rng = np.random.default_rng([self.setup.seed, 0, 2])
        samples = [self.sample] if self.sound is self.sample else [self.sample, self.sound]
        return rng.permutation(np.vstack([rng.permutation(one.points)[: count // len(samples)] for one in samples]))

    def designs(self, label: str, wanted: list[designs.Request], failures: Failures | None) -> list[np.ndarray]:
        points = self.sample.points
        if len(points) < (needed := int(_SPARE * max((one.runs for one in wanted), default=0))):
            rng = np.random.default_rng([self.setup.seed, len(self.region.cuts), 6])
            points = self.region.narrow(self.sample, needed, rng, partial(self.engine.map, label)).points
        return self.engine.map(label, partial(designs.in_region, self.setup.space, points, failures), wanted)

    def failures(self, label: str, names: list[str]) -> Failures | None:
        """Where the runs so far lack any of these outputs, or all outputs."""
        x, y, _ = joined(self._made["runs"])
        missing = np.isnan(y)
        columns = [self.setup.simulator.outputs.index(name) for name in names]
        failed = missing.all(axis=1) | (missing & ~missing.all(axis=0))[:, columns].any(axis=1)
        if not failed.any():
            return None
        return self.engine.map(label, partial(designs.find_failures, self.setup.space, x), [failed])[0]

    def _design(self, number: int) -> dict[str, np.ndarray]:
        setup = self.setup
        group = setup.group(number, "design")
        if kept := self.store.kept(group):
            return kept[0]
        kinds = designs.kinds_to_run(setup, setup.waves[number - 1])
        wanted = [designs.request(setup, number, kind) for kind in kinds]
        if number == 1:
            points = [designs.in_box(setup.space, one) for one in wanted]
        else:
            points = self.designs(f"wave {number} design", wanted, self.region.cuts[-1].failures)
        found = dict(zip(kinds, points, strict=True))
        variables = {kind: Variable((f"{kind}_row", f"{kind}_input"), x, "where to run") for kind, x in found.items()}
        self.store.keep(group, variables, designs.basis_of(setup, number))
        return found

    def _run(self, number: int) -> dict[str, Runs]:
        rounds = wave_rounds(self.setup, number, self._design(number))
        self.engine.fill(f"wave {number} runs", list(rounds.values()))
        return {kind: read_runs(self.store, work.group, self.setup.inputs) for kind, work in rounds.items()}

    def _topped_up(self, kind: str, new: Runs | None, number: int) -> Runs | None:
        """The new runs, and earlier ones that are still in the region."""
        found = [new] if new else []
        if self._made[kind] and (room := designs.room_for_earlier(getattr(self.setup.waves[number - 1], kind), new)):
            x, y, _ = joined(self._made[kind])
            choose = partial(designs.still_inside, self.setup.space, self.region, [self.setup.seed, number, 3])
            [rows] = self.engine.map(f"wave {number} earlier runs", choose, [(x, room)])
            found.append(Runs(x[rows], y[rows]))
        self._made[kind] += [new] if new else []
        return joined(found) if found else None

    def _gather(self, number: int, new: dict[str, Runs]) -> WaveData:
        wave = self.setup.waves[number - 1]
        experiments = self.wave_data[-1].experiments if self.wave_data else None
        if perturbed := new.get("experiments"):
            count = self.setup.simulator.perturbations
            experiments = Experiments.of(perturbed, new[CONTROLS], count, wave.internal == "emulated")
        runs, fast_runs = (self._topped_up(kind, new.get(kind), number) for kind in ("runs", "fast_runs"))
        assert runs
        space = replace(self.setup.space, box=self.setup.box.around(self.sample.points))
        return WaveData(wave, runs, fast_runs, experiments, space)

    def _cut(self, number: int, wave_data: WaveData) -> tuple[Cut, dict[str, Any]]:
        """With an account of each output."""
        setup = self.setup
        wave = wave_data.wave
        names = wave.outputs or []
        earlier = {name: one.emulator for cut in self.region.cuts for name, one in cut.used.items()}
        points = self.sample.points[:SUMMARY_POINTS]
        targets, accounts = make_targets(
            setup, self.engine, f"wave {number} emulators", wave_data, names, points, earlier
        )
        correlation = discrepancy_correlation(setup, wave_data, list(targets)) if wave.multivariate else None
        # A gap in a table may only be an output that was not recorded.
        needed = [name for name in names if np.isfinite(setup.outputs[name].observation) and setup.simulator.run]
        failures = self.failures(f"wave {number} failures", needed)
        return Cut(targets, wave.cutoff, wave.nth or 1, correlation, failures), accounts

    def _narrow(self, number: int, cut: Cut, kept: np.ndarray) -> Sample:
        survivors = Sample(self.fixed.points(kept, _MOST_POINTS), float(kept.mean()))
        if len(survivors.points) >= MOST_RUNS:
            return survivors
        start = survivors if len(survivors.points) >= _FEWEST_SEEDS else self.sample
        rng = np.random.default_rng([self.setup.seed, number, 4])
        search = partial(self.engine.map, f"wave {number} search")
        found = self.region.after(cut).narrow(start, MOST_RUNS, rng, search, SUMMARY_POINTS)
        return survivors if found.volume == 0 < survivors.volume else found

    def _finish(self, number: int, new: dict[str, Runs], wave_data: WaveData) -> None:
        setup = self.setup
        cut, accounts = self._cut(number, wave_data)
        kept = self.fixed.screen(self.engine, f"wave {number} screening", cut, self.kept)
        sample = self._narrow(number, cut, kept)
        account = summary.of_wave(
            setup, number, new.get("runs", wave_data.runs), new, cut, accounts, sample.volume, kept
        )
        if cut.failures or not sample.volume:
            explain = partial(summary.explanations, setup.space, cut, self.sample.points[:SUMMARY_POINTS])
            nearest = sample._replace(points=sample.points[:1])
            [findings] = self.engine.map(f"wave {number} findings", explain, [nearest])
            account |= findings
        if 0 < sample.volume < summary.SMALL_VOLUME:
            judge = partial(summary.sliver, self.region.after(cut))
            [account["sliver"]] = self.engine.map(f"wave {number} findings", judge, [sample.points[:SUMMARY_POINTS]])
        variables, attributes = saved.pack_cut(cut)
        variables["kept"] = Variable(("sample",), kept, "whether each point of the fixed sample is left")
        variables["region"] = Variable(("wave_point", "input"), sample.points, "uniform in the region that is left")
        attributes |= {"settings": setup.settings(number), "volume": float(sample.volume), "summary": account}
        self.store.keep(self.setup.group(number, "cut"), variables, attributes)

    def advance(self) -> None:
        """Do the next wave, or as much of it as the store lacks."""
        number = len(self.region.cuts) + 1
        new = self._run(number)
        wave_data = self._gather(number, new)
        group = self.setup.group(number, "cut")
        found = self.store.kept(group)
        if found is None or found[1]["settings"] != self.setup.settings(number):
            self._finish(number, new, wave_data)
            found = self.store.kept(group)  # so a resumed study goes on from the very same numbers
        assert found
        arrays, attributes = found
        self.region = self.region.after(saved.unpack_cut(found))
        self.kept = arrays["kept"]
        self.sample = Sample(arrays["region"], attributes["volume"])
        if self.sample.volume and not attributes["summary"].get("sliver"):
            self.sound = self.sample
        self.wave_data.append(wave_data)
        self.summaries.append(attributes["summary"])

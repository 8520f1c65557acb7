"""A SIP model with inferred settings: a search from all over the prior, and then each mode that it finds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.forecast import Bound
from hpcmfp.batch.store.store import Round, Store
from hpcmfp.evidence.posterior_density import agreeing_chains
from hpcmfp.evidence.ranking import DECISIVE, Estimate, beats
from hpcmfp.percolation.chain.cuts import Marks
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.settings import Place
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal, Rehearsal
from hpcmfp.studies.evidence.settings.mode import Mode
from hpcmfp.studies.evidence.settings.tasks import LEAST_TURNS, SETTLING_TURNS, Run, SettingsTasks, Start
from hpcmfp.studies.evidence.windows.refinement import WindowRefinement

_SEARCH_ROUNDS = 2  # at most. Chains that are still apart are then taken to be in different modes
_SHARE_OF_DISTANCE = 0.2  # from the best mode: the tolerance of another, within which it is beaten
_LEAST_EFFECTIVE_DRAWS = 25  # With fewer, chains over alpha were still drifting towards a centre 40 nats better
_DRAWS = 4096
_USUAL_TURNS = 400  # of a chain in all, on simulated movies with c inferred


class SettingsRefinement:
    def __init__(self, tasks: SettingsTasks, marks: Marks) -> None:
        self._tasks = tasks
        self._marks = marks
        self._searches: list[Run] = []
        self._modes: list[Mode] = []
        self.estimate = Estimate(-math.inf, None, False, 0.0)

    @property
    def spent(self) -> float:
        return sum(run.work for run in self._searches) + sum(mode.spent for mode in self._modes)

    def _contenders(self) -> list[Mode]:
        """The best mode, and then the others that it does not beat. One that has run into another is left out."""
        ranked = sorted(self._modes, key=lambda mode: -mode.estimate.log_evidence)
        kept = ranked[:1]
        for mode in ranked[1:]:
            is_beaten = beats(ranked[0].estimate, mode.estimate, DECISIVE)
            if not (is_beaten or any(other.holds(mode.centre) for other in kept)):
                kept.append(mode)
        return kept

    @property
    def target(self) -> Target:
        return self._contenders()[0].target

    def whole_state(self, store: Store, chain: int) -> Callable[[], np.ndarray]:
        return self._contenders()[0].whole_state(store, chain)

    def propose(self, tolerance: float) -> Proposal | None:
        """For the mode that has had least, once each has an estimate."""
        if not self._modes:
            return Proposal({"task": "search"})
        contenders = self._contenders()
        best = contenders[0].estimate.log_evidence
        for mode in sorted(contenders, key=lambda mode: (mode.estimate.uncertainty is not None, mode.spent)):
            distance = best - mode.estimate.log_evidence if mode.estimate.uncertainty is not None else 0.0
            if proposal := mode.propose(max(tolerance, _SHARE_OF_DISTANCE * distance)):
                return proposal._replace(order=proposal.order | {"mode": self._modes.index(mode)})
        return None

    def round(self, store: Store, group: str, order: Order) -> Round:
        if order["task"] != "search":
            return self._modes[order["mode"]].round(store, group, order)
        chains = range(self._tasks.chains)
        starts: list[Start] = [partial(self._tasks.from_a_sketch, chain) for chain in chains]
        if self._searches:
            starts = [self._searches[-1].end(chain) for chain in chains]
        turns = LEAST_TURNS * (1 + len(self._searches))
        return self._tasks.round(store, group, starts, LEAST_TURNS, turns, (0, len(self._searches)))

    def learn(self, store: Store, group: str, order: Order) -> None:
        if order["task"] != "search":
            self._modes[order["mode"]].learn(store, group, order)
            self.estimate = self._judged()
            return
        run = Run.read(store, group)
        self._searches.append(run)
        groups = agreeing_chains(run.scores)
        if len(groups) == 1 or len(self._searches) == _SEARCH_ROUNDS:
            self._modes = [Mode(self._tasks, self._marks, run, members) for members in groups]

    def _judged(self) -> Estimate:
        """The sum over the modes. Its error is the most by which their own could raise it."""
        contenders = self._contenders()
        estimates = [mode.estimate for mode in contenders]
        if any(found.uncertainty is None for found in estimates):
            return estimates[0]._replace(uncertainty=None)
        if contenders[0].posterior.effective_size < _LEAST_EFFECTIVE_DRAWS:
            return estimates[0]._replace(uncertainty=None)
        values, errors = np.transpose([(found.log_evidence, found.uncertainty) for found in estimates])
        total = float(np.logaddexp.reduce(values))
        uncertainty = float(np.logaddexp.reduce(values + errors)) - total
        is_settled = all(found.is_settled for found in estimates)
        return estimates[0]._replace(log_evidence=total, uncertainty=uncertainty, is_settled=is_settled)

    def closing_tasks(self, store: Store) -> list[Any]:
        return self._contenders()[0].closing_tasks(store)

    def _draws(self) -> np.ndarray:
        """From each mode in proportion to its evidence."""
        best, *others = self._contenders()
        modes = [best, *(mode for mode in others if mode.estimate.uncertainty is not None)]
        weights = np.exp([0.0, *(mode.estimate.log_evidence - best.estimate.log_evidence for mode in modes[1:])])
        counts = np.round(_DRAWS * weights / weights.sum()).astype(int)
        every = [mode.posterior.draws for mode in modes]
        return np.vstack(
            [draws[np.arange(count) * len(draws) // max(count, 1)] for draws, count in zip(every, counts, strict=True)]
        )

    def finding(self, results: list[Any]) -> Finding:
        contenders = self._contenders()
        found = contenders[0].finding(results)
        candidate = self._tasks.candidate
        others = [
            {"centre": {name: float(value) for name, value in candidate.values(mode.centre).items()}}
            | {"log_evidence": mode.estimate.log_evidence, "is_beaten": mode not in contenders}
            for mode in self._modes
            if mode is not contenders[0] and not contenders[0].holds(mode.centre)
        ]
        effort = found.effort | {"moves": round(self.spent), "other_modes": others}
        return found._replace(estimate=self.estimate, effort=effort, parameters=candidate.values(self._draws()))

    def rehearse(self) -> "_Rehearsal":
        tasks = self._tasks
        found = tasks.run(tasks.from_a_sketch(tasks.chains // 2), SETTLING_TURNS, 1, ())
        place = Place(found["state"], found["scores"][-1], found["strides"])
        inner = WindowRefinement(tasks.target_at(place.scores), tasks.seed, tasks.chains, self._marks).rehearse()
        return _Rehearsal(inner, inner.log_evidence, tasks, place)


@dataclass(eq=False)
class _Rehearsal:
    windows: Rehearsal
    log_evidence: float
    tasks: SettingsTasks
    place: Place

    def __call__(self, rows: range, _: object) -> dict[str, np.ndarray]:
        """One turn for each row, to be timed."""
        return self.tasks.run(self.place, 0, len(rows), ())

    def rounds(self, name: str, tolerance: float, budget: float) -> Iterator[Bound]:
        yield from self.windows.rounds(name, tolerance, budget)
        outputs = self.tasks.outputs(_USUAL_TURNS)
        yield Bound(f"settings/{name}", self.tasks.chains, 1, outputs, self, factor=_USUAL_TURNS)

"""One mode of the posterior of a SIP model's inferred settings, and its part of the evidence.

The windows are annealed at one value of the settings, the mode's *centre*. Chains over the settings then give the
posterior's density there, which turns that evidence into the integral over the prior.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Round, Store
from hpcmfp.evidence.posterior_density import Posterior
from hpcmfp.evidence.ranking import Estimate
from hpcmfp.percolation.chain.cuts import Marks
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal
from hpcmfp.studies.evidence.settings.tasks import (
    LEAST_TURNS,
    SETTLING_TURNS,
    Run,
    SettingsTasks,
    Start,
    from_windows,
)
from hpcmfp.studies.evidence.windows.refinement import WindowRefinement
from hpcmfp.studies.evidence.windows.tasks import Rows

_SHARE_OF_WORK = 0.2  # of each round in the windows, whose states may be better than any before
_EFFECTIVE_DRAWS = 100  # which place the ends of a 95% interval to a quarter of the posterior's sd
# A posterior with this sd of a score has tails that chains enter seldom, and the effective size cannot see a tail that
# they have missed. So it gets at least this many moves, which only a short movie would not have had anyway.
_WIDE, _LEAST_WORK_IF_WIDE = 0.5, 6e7
_MOST_GROWTH = 3  # of the turns so far, in one round
_MOST_WORK_IN_A_TASK = 1e9
# The squared distance, beyond one for each setting, at which a centre is given up: before any bracket, and after.
_FAR_EARLY, _FAR_LATE = 2.0, 8.0
_MOST_CENTRES = 5
_RECENT_TURNS = 4 * LEAST_TURNS  # at least, by which that is judged


class Mode:
    def __init__(self, tasks: SettingsTasks, marks: Marks, search: Run, members: Sequence[int]) -> None:
        """Where these chains of the search ended."""
        self._tasks = tasks
        self._marks = marks
        self._latest = search._replace(strides=search.strides[members])
        self._stream = 1 + members[0]
        self._rounds = 0
        self._centres = 0
        self._spent_elsewhere = 0.0
        self._work_due: float | None = None  # on the settings, after a round in the windows
        self._centre_on(search.scores[members], search.rows if len(members) == tasks.chains else None)
        self.estimate = Estimate(-math.inf, None, False, 0.0)

    def _centre_on(self, scores: np.ndarray, states: Rows | None) -> None:
        self.centre = np.median(scores, axis=(0, 1))
        self._centres += 1
        self._windows = WindowRefinement(self.target, self._tasks.seed, self._tasks.chains, self._marks, states)
        self._runs: list[np.ndarray] = []  # of scores
        self._is_bracketed = False

    @property
    def spent(self) -> float:
        return self._spent_elsewhere + self._windows.spent

    @property
    def target(self) -> Target:
        return self._tasks.target_at(self.centre)

    @property
    def posterior(self) -> Posterior:
        return Posterior.of(self._runs)

    def holds(self, centre: np.ndarray) -> bool:
        return bool(self._runs) and self.posterior.distance(centre) < len(centre) + _FAR_LATE

    def whole_state(self, store: Store, chain: int) -> Callable[[], np.ndarray]:
        return self._windows.whole_state(store, chain)

    def _proposal(self, start: str, turns: float, is_needed: bool) -> Proposal:
        turn_work = self._latest.turn_work
        turns = math.ceil(max(min(turns, _MOST_WORK_IN_A_TASK / turn_work), LEAST_TURNS))
        work = None if is_needed else self._tasks.chains * turns * turn_work
        return Proposal({"task": "settings", "start": start, "turns": turns}, work)

    def _least_draws(self, posterior: Posterior) -> float:
        is_wide = posterior.draws.std(axis=0).max() > _WIDE
        return _LEAST_WORK_IF_WIDE / self._latest.turn_work if is_wide else 0.0

    def _shortage(self, posterior: Posterior) -> float:
        """How many times as many draws the intervals need."""
        return max(_EFFECTIVE_DRAWS / posterior.effective_size, self._least_draws(posterior) / len(posterior.draws))

    def propose(self, tolerance: float) -> Proposal | None:
        chains = self._tasks.chains
        if self._work_due is not None:
            return self._proposal("windows", self._work_due / chains / self._latest.turn_work, is_needed=True)
        if self.estimate.uncertainty is None:
            return self._windows.propose(tolerance)
        posterior = self.posterior
        error = posterior.log_occam_factor(self.centre)[1]
        for_windows = math.sqrt(tolerance**2 - min(error, tolerance / 2) ** 2)
        if (self._windows.estimate.uncertainty or 0.0) > for_windows:
            return self._windows.propose(for_windows)
        shortage = max(self._shortage(posterior), (2 * error / tolerance) ** 2)
        if shortage <= 1:
            return None
        turns = len(posterior.draws) / chains * min(1.2 * shortage - 1, _MOST_GROWTH)
        return self._proposal("chains", turns, is_needed=False)

    def _start(self, store: Store, start: str, chain: int) -> Start:
        if start == "windows":
            strides = np.median(self._latest.strides, axis=0)
            return partial(from_windows, self.whole_state(store, chain), self.centre, strides)
        return self._latest.end(chain)

    def round(self, store: Store, group: str, order: Order) -> Round:
        if order["task"] != "settings":
            return self._windows.round(store, group, order)
        starts = [self._start(store, order["start"], chain) for chain in range(self._tasks.chains)]
        settling = SETTLING_TURNS if order["start"] == "windows" else 0
        return self._tasks.round(store, group, starts, settling, order["turns"], (self._stream, self._rounds))

    def learn(self, store: Store, group: str, order: Order) -> None:
        if order["task"] == "settings":
            self._learn_settings(Run.read(store, group), order["start"])
        else:
            before = self._windows.spent
            self._windows.learn(store, group, order)
            self._is_bracketed |= order["task"] == "bracket"
            due = _SHARE_OF_WORK * (self._windows.spent - before)
            is_worth_it = not self._runs or due >= LEAST_TURNS * self._tasks.chains * self._latest.turn_work
            self._work_due = due if is_worth_it and order["task"] != "sketch" else None
        self.estimate = self._judged()

    def _learn_settings(self, run: Run, start: str) -> None:
        self._latest = run
        self._spent_elsewhere += run.work
        self._rounds += 1
        self._work_due = None
        self._runs.append(np.hstack([self._runs.pop(), run.scores]) if start == "chains" else run.scores)
        scores = np.hstack(self._runs)
        recent = scores[:, -max(scores.shape[1] // 2, _RECENT_TURNS) :]  # chains that drift leave the centre behind
        distance = Posterior.of([recent]).distance(self.centre) - len(self.centre)
        if distance > (_FAR_LATE if self._is_bracketed else _FAR_EARLY) and self._centres < _MOST_CENTRES:
            self._spent_elsewhere = self.spent
            self._centre_on(recent, run.rows)

    def _judged(self) -> Estimate:
        if not self._runs:
            return self.estimate._replace(uncertainty=None)
        found = self._windows.estimate
        posterior = self.posterior
        occam, error = posterior.log_occam_factor(self.centre)
        return found._replace(
            log_evidence=found.log_evidence + occam,
            uncertainty=None if found.uncertainty is None else math.hypot(found.uncertainty, error),
            upper_bound=None if found.upper_bound is None else found.upper_bound + occam + error,
            is_settled=self._shortage(posterior) <= 1 and self._work_due is None,
        )

    def _held_out_gap(self) -> int:
        """As chains count; 0 if nothing is held out, or all."""
        return int(self._tasks.target.timeline.gaps["number"].searchsorted(self._marks.held_out))

    def closing_tasks(self, store: Store) -> list[Any]:
        """The windows' own; then chains that have not seen the frames which are held out."""
        draws = self._least_draws(self.posterior) / 2  # one density needs fewer than the ends of an interval
        turns = max(math.ceil(draws / self._tasks.chains), LEAST_TURNS)
        earlier_scores = partial(self._tasks.earlier_scores, self._held_out_gap(), turns, store)
        return self._windows.closing_tasks(store) + [
            partial(earlier_scores, self._latest.end(chain), (self._stream, self._rounds, chain))
            for chain in range(self._tasks.chains if self._held_out_gap() else 0)
        ]

    def _occam_by_gap(self, final: float, earlier_scores: list[np.ndarray]) -> np.ndarray:
        """It is measured where frames are held out, and at the end. Between, it grows as the logarithm of the steps."""
        target = self._tasks.target
        gaps = target.timeline.gaps
        steps = np.zeros(len(target.lost))
        steps[gaps["number"][:-1]] = gaps["invasions"][:-1]
        known = {0: 0.0, target.steps: final}
        if earlier_scores:
            earlier = Posterior.of([np.array(earlier_scores)]).log_occam_factor(self.centre)[0]
            known.setdefault(int(gaps["step"][self._held_out_gap()]), earlier)
        places, values = np.transpose(sorted(known.items()))
        return np.diff(np.interp(np.log1p(np.cumsum(steps)), np.log1p(places), values), prepend=0.0)

    def finding(self, results: list[Any]) -> Finding:
        windows_end = len(results) - (self._tasks.chains if self._held_out_gap() else 0)
        found = self._windows.finding(results[:windows_end])
        posterior = self.posterior
        occam = posterior.log_occam_factor(self.centre)[0]
        by_gap = found.trace.log_probability + self._occam_by_gap(occam, results[windows_end:])
        effort = found.effort | {
            "log_evidence_upward": found.effort["log_evidence_upward"] + occam,
            "log_occam_factor": occam,
            "effective_draws": round(posterior.effective_size),
        }
        trace = found.trace._replace(log_probability=by_gap)
        return found._replace(estimate=self.estimate, trace=trace, effort=effort)

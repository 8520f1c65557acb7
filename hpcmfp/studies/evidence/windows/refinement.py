"""One SIP model's rounds: a sketch, pilots, brackets, perhaps guessed ramps, and longer brackets where needed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Round, Store
from hpcmfp.errors import InputError
from hpcmfp.evidence import brackets
from hpcmfp.evidence.brackets import FIRST_SWEEPS, Bracket, Measure
from hpcmfp.evidence.effort import NextRound, Progress, next_round
from hpcmfp.evidence.ranking import UNCONVERGED_MARGIN, Estimate
from hpcmfp.evidence.trace import Trace
from hpcmfp.numerics.log_mean_exp import LogMeanExp, log_mean_exp
from hpcmfp.percolation.chain import ramps
from hpcmfp.percolation.chain.course import PASS_COST, Course, pieces_for
from hpcmfp.percolation.chain.cuts import Marks, window_bounds
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.windows import Window, pilot_work, sketch_work
from hpcmfp.studies.evidence.refinement import Finding, Order, Proposal
from hpcmfp.studies.evidence.windows import tasks
from hpcmfp.studies.evidence.windows.rehearsal import WindowRehearsal
from hpcmfp.studies.evidence.windows.tasks import FAULT, FIRST_GAP, SWEEP_WORK, SWEEPS, Rows

USUAL_CHAINS = 4

_GIVE_UP_SWEEPS = 5000  # on a window in which all chains this long stay impossible


@dataclass
class _Record:
    """What is known of one window."""

    window: Window
    rows: Rows  # of its latest states
    summary: np.ndarray  # of the rows that its chains go on from
    pilots: np.ndarray  # their log weights
    brackets: list[Bracket] = field(default_factory=list)
    measure: Measure = Measure(-math.inf, math.inf, 0.0, 0, 0.0)  # noqa: RUF009

    @property
    def sweep_work(self) -> float:
        return float(self.summary[0, SWEEP_WORK])

    @property
    def possible_share(self) -> float:
        return float((self.summary[:, FAULT] < 0).mean())

    @property
    def schedule(self) -> np.ndarray:
        return self.brackets[-1].next_schedule() if self.brackets else brackets.first_schedule()


class WindowRefinement:
    def __init__(self, target: Target, seed: int, chains: int, marks: Marks, sketches: Rows | None = None) -> None:
        """`sketches` are whole states to begin from."""
        self.target = target
        self.seed = seed
        self.chains = chains
        self.estimate = Estimate(-math.inf, None, False, 0.0)
        self.spent = 0.0
        bounds = window_bounds(target, marks.movie_starts).tolist()
        self._windows = [Window(target, *ends) for ends in pairwise(bounds)]
        self._held_out = int(target.timeline.gaps["number"].searchsorted(marks.held_out))
        self._whole = Window(target, 0, target.gaps)
        self._sketches = sketches
        self._records: list[_Record] = []
        self._layouts: list[list[int]] = []  # of ramps that are due to be tried
        self._ramp_bounds: np.ndarray | None = None  # of the layout that chains start from, if any
        self._pilot_gains = np.empty((chains, target.gaps))

    def _pass_work(self, numbers: list[int], sweeps: list[int]) -> np.ndarray:
        """Of one pass through each of these windows."""
        return PASS_COST * np.array(sweeps) * [self._records[number].sweep_work for number in numbers]

    def _bracket_proposal(self, following: NextRound, chosen: np.ndarray) -> Proposal | None:
        """The longest first, so that no worker is left with one at the end."""
        sweeps, chains, is_last = following
        numbers = np.flatnonzero(chosen)
        work = self._pass_work(numbers.tolist(), sweeps[numbers].tolist())
        numbers = numbers[np.argsort(-work, kind="stable")]
        order = {"task": "bracket", "windows": numbers.tolist(), "sweeps": sweeps[numbers].tolist(), "chains": chains}
        return Proposal(order, 2 * chains * work.sum(), is_last) if len(numbers) else None

    def propose(self, tolerance: float) -> Proposal | None:
        records = self._records
        if self._sketches is None:
            return Proposal({"task": "sketch"})
        if not records:
            return Proposal({"task": "pilot"})
        if self._layouts:
            return Proposal({"task": "guess", "layouts": self._layouts})
        if not records[0].brackets:
            sweeps = np.full(len(records), FIRST_SWEEPS)
            first = self._bracket_proposal(NextRound(sweeps, self.chains, False), sweeps > 0)
            return first and first._replace(work=None)
        sweeps = np.array([record.brackets[-1].sweeps for record in records])
        stuck = np.array([record.possible_share < 1 for record in records]) & (sweeps < _GIVE_UP_SWEEPS)
        if stuck.any() or self.estimate.uncertainty is None:
            return self._bracket_proposal(NextRound(4 * sweeps, self.chains, False), stuck)
        lags = np.array([record.measure.lag + 4 * record.measure.shortfall for record in records])
        work = np.array([record.sweep_work for record in records])
        chains = np.array([record.measure.chains for record in records])
        progress = Progress(lags, sweeps, chains, work)
        aim = tolerance * min(progress.uncertainty / self.estimate.uncertainty, 1.0)
        following = next_round(progress, self.chains, aim, may_drop=not self.target.is_strict)
        return self._bracket_proposal(following, following.sweeps > sweeps)

    def _random(self, *counters: int) -> np.ndarray:
        return tasks.random_state(self.seed, *counters)

    def _rows(self, group: str, first: int) -> Rows:
        return Rows(group, first, self.chains, tuple(range(self.chains)))

    def _passes(self, number: int) -> tasks.Passes:
        record = self._records[number]
        return tasks.Passes(record.window, self._records[max(number - 1, 0)].rows, record.rows, self._ramp_bounds)

    def round(self, store: Store, group: str, order: Order) -> Round:
        target = self.target
        chains = range(self.chains)
        rows: list[Any]
        if order["task"] == "sketch":
            rows = [partial(tasks.sketch, target, self._random(0, chain)) for chain in chains]
            return tasks.as_round(store, group, rows, tasks.outputs_for(target), sketch_work(target))
        if order["task"] == "pilot":
            assert self._sketches is not None
            rows = [
                partial(tasks.pilot, window, self._sketches, chain, self._random(1, window.first, chain))
                for window in self._windows
                for chain in chains
            ]
            longest = pilot_work(target, max(window.steps for window in self._windows))
            return tasks.as_round(store, group, rows, tasks.outputs_for(target, self._windows, "gap"), longest)
        if order["task"] == "guess":
            rows = [
                partial(tasks.guess, self._whole, np.array(bounds), self._random(2, layout))
                for layout, bounds in enumerate(order["layouts"])
            ]
            return tasks.as_round(store, group, rows, tasks.outputs_for(target, [self._whole], "total"), math.inf)
        rows = []
        for number, sweeps in zip(order["windows"], order["sweeps"], strict=True):
            record = self._records[number]
            pieces = pieces_for(sweeps, record.sweep_work)
            anneal = self._passes(number).anneal
            for chain, upward in product(range(order["chains"]), (True, False)):
                course = Course(upward, record.schedule, sweeps, pieces)
                rows.append(partial(anneal, course, chain, self._random(sweeps, number, chain, upward)))
        outputs = tasks.outputs_for(target, [self._records[number].window for number in order["windows"]], "stage")
        return tasks.as_round(store, group, rows, outputs, self._pass_work(order["windows"], order["sweeps"]).max())

    def learn(self, store: Store, group: str, order: Order) -> None:
        if order["task"] == "sketch":
            self._sketches = self._rows(group, 0)
            self.spent += self.chains * sketch_work(self.target)
            return
        gains = store.read(group, "gains")
        summary = store.read(group, "summary")
        if order["task"] == "pilot":
            self._learn_pilots(group, gains, summary)
        elif order["task"] == "guess":
            self._learn_guesses(group, order, gains, summary)
        else:
            self._learn_brackets(group, order, gains, summary)
            self.estimate = self._judged()
            if self._ramp_bounds is None and all(len(record.brackets) == 1 for record in self._records):
                self._layouts = ramps.promising(
                    self.target, sum(record.measure.log_evidence for record in self._records)
                )

    def _learn_pilots(self, group: str, gains: np.ndarray, summary: np.ndarray) -> None:
        for number, window in enumerate(self._windows):
            rows = slice(number * self.chains, (number + 1) * self.chains)
            own = gains[rows, : window.stop - window.first]
            self._records.append(_Record(window, self._rows(group, rows.start), summary[rows], own.sum(axis=1)))
            self._pilot_gains[:, window.first : window.stop] = own
        self.spent += self.chains * pilot_work(self.target, self.target.steps)

    def _learn_guesses(self, group: str, order: Order, gains: np.ndarray, summary: np.ndarray) -> None:
        """A guess is a pass up, as long as those of the first brackets. If it beats them, it takes their place."""
        self.spent += 2 * FIRST_SWEEPS * summary[:, SWEEP_WORK].sum()
        self._layouts = []
        best = int(gains.argmax())
        if gains.max() > sum(record.brackets[0].up.mean() for record in self._records):
            self._ramp_bounds = np.array(order["layouts"][best])
            self._records = [
                _Record(self._whole, Rows(group, best, 1, (0,) * self.chains), summary[[best]], gains[best])
            ]
            self.estimate = self.estimate._replace(uncertainty=None)

    def _learn_brackets(self, group: str, order: Order, gains: np.ndarray, summary: np.ndarray) -> None:
        passes = 2 * order["chains"]
        self.spent += passes * self._pass_work(order["windows"], order["sweeps"]).sum()
        for index, (number, sweeps) in enumerate(zip(order["windows"], order["sweeps"], strict=True)):
            record = self._records[number]
            rows = slice(index * passes, (index + 1) * passes)
            if (summary[rows][:, [SWEEPS, FIRST_GAP]] != [sweeps, record.window.first]).any():
                raise InputError(
                    f"The store's {group} was begun under other settings. Repeat those, or use a new --out."
                )
            record.brackets.append(Bracket(sweeps, record.schedule, gains[rows].reshape(order["chains"], 2, -1)))
            survivors = record.brackets[-1].survivors
            record.rows = Rows(group, rows.start, passes, tuple(np.resize(survivors, self.chains).tolist()))
            record.summary = summary[rows][survivors]
            record.measure = Measure.of(record.pilots, record.brackets)

    def _judged(self) -> Estimate:
        """Chains anneal a model that lets faults pass at a price. Its evidence bounds that of the strict one."""
        values, lags, variances, chains, shortfalls = np.transpose([record.measure for record in self._records])
        lenient = float(values.sum() + self.target.closing_terms.sum())
        uncertainty = brackets.uncertainty(lags, chains, variances) + float(shortfalls.sum())
        shares = np.array([record.possible_share for record in self._records])
        passes = [LogMeanExp.of(record.brackets[-1].up[:, None]) for record in self._records]
        size = min(float(sums.effective_sample_size[0]) for sums in passes)
        if not shares.all():
            return Estimate(-math.inf, None, False, size, lenient + UNCONVERGED_MARGIN * uncertainty)
        uncertainty += 2 * math.sqrt(((1 / shares - 1) / chains).sum())
        return Estimate(lenient + float(np.log(shares).sum()), uncertainty, False, size)

    def whole_state(self, store: Store, chain: int) -> Callable[[], np.ndarray]:
        """For a task: it reads a state of the whole movie, near the posterior. The pilots must have been run."""
        windows = [record.window for record in self._records]
        return partial(tasks.whole_state, store, windows, [record.rows for record in self._records], chain)

    def _round_trips(self, store: Store) -> list[Any]:
        """Through the gaps that are held out, in the window where they begin. A cut there would slow every round."""
        for number, record in enumerate(self._records):
            if record.window.is_split_by(self._held_out):
                sweeps = max(record.brackets[-1].sweeps // 3, FIRST_SWEEPS)
                round_trip = partial(self._passes(number).round_trip, store, self._held_out, sweeps)
                return [partial(round_trip, chain, self._random(7, chain)) for chain in range(record.measure.chains)]
        return []

    def closing_tasks(self, store: Store) -> list[Any]:
        """Each chain's posterior means, its descent through each window, and perhaps its round trip."""
        chains = range(self.chains)
        posteriors = [
            partial(tasks.posterior, self.target, self.whole_state(store, chain), self._random(3, chain))
            for chain in chains
        ]
        descents = [
            partial(tasks.descent, store, record.window, record.rows, chain, self._random(5, number, chain))
            for chain in chains
            for number, record in enumerate(self._records)
        ]
        return [*posteriors, *descents, *self._round_trips(store)]

    def _log_probabilities(self, descents: np.ndarray, round_trips: np.ndarray) -> np.ndarray:
        """The estimates of the pilots and descents for the gaps, made to agree with each window's bracket."""
        gaps = self.target.timeline.gaps
        terms = self.target.closing_terms
        for record in self._records:
            first = record.window.first
            stop = record.window.stop
            total = record.measure.log_evidence
            parts = [(slice(first, stop), total)]
            if record.window.is_split_by(self._held_out):
                late = float(brackets.acceptance_ratio(*round_trips.T))
                parts = [(slice(first, self._held_out), total - late), (slice(self._held_out, stop), late)]
            for own, value in parts:
                terms[gaps["number"][own]] += brackets.by_gap(value, self._pilot_gains[:, own], descents[:, own])
            if record.possible_share < 1:
                log_share = math.log(record.possible_share) if record.possible_share else -math.inf
                terms[int(record.summary[:, FAULT].max())] += log_share
        return terms

    def finding(self, results: list[Any]) -> Finding:
        descents_end = self.chains * (1 + len(self._records))
        descents = np.concatenate(results[self.chains : descents_end]).reshape(self.chains, -1)
        by_gap = self._log_probabilities(descents, np.array(results[descents_end:]))
        strays, mean, square = (
            np.mean([result[name] for result in results[: self.chains]], axis=0)
            for name in ("strays", "mean", "square")
        )
        longest = max((record.brackets[-1] for record in self._records), key=lambda bracket: bracket.sweeps)
        low = sum(log_mean_exp(record.brackets[-1].up) for record in self._records) + self.target.closing_terms.sum()
        effort: dict[str, Any] = {
            "chains": len(longest.up),
            "windows": len(self._records),
            "sweeps": longest.sweeps,
            "moves": round(self.spent),
        }
        effort |= {"ramps": self._ramp_bounds is not None, "log_evidence_upward": float(low)}
        moments = (mean, np.sqrt(np.maximum(square - mean**2, 0))) if self.target.known is None else None
        return Finding(self.estimate, Trace(by_gap, strays), effort, moments)

    def rehearse(self) -> WindowRehearsal:
        return WindowRehearsal(self._windows, self.seed, self.chains)

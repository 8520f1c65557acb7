"""The SIP models of a study, against its movies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from hpcmfp.errors import InputError
from hpcmfp.evidence.trace import Trace
from hpcmfp.numerics.counter_random import Stream, stream_key, uniform_table
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation import Fields, ImpossibleMovie, Model, Scorer
from hpcmfp.percolation.chain.cuts import Marks
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.timeline import Timeline, lay_out
from hpcmfp.percolation.inspection import SHRINKS, longest_window
from hpcmfp.percolation.model import Rules
from hpcmfp.percolation.plan.plan import Plan, joint_plan
from hpcmfp.percolation.ranges import Candidate
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.sections.model import in_effect
from hpcmfp.studies.evidence.settings.refinement import SettingsRefinement
from hpcmfp.studies.evidence.settings.tasks import SettingsTasks
from hpcmfp.studies.evidence.windows.refinement import WindowRefinement

_SCORER_SECONDS = 2e-4  # to make one, and to call it


def _advice(refusal: ImpossibleMovie, replicates: Replicates) -> str:
    index = refusal.problems[0].movie
    movie = replicates.movies[index or 0]
    window = longest_window(movie, [problem for problem in refusal.problems if problem.movie == index])
    trim = f", or score the longest window that it can follow, movie.frames = {list(window)}" if window else ""
    return (
        f"{refusal}\nCheck movie.source. Then allow stray events with model.stray_rate = 0.01{trim}. "
        f"`hpcmfp inspect` lists every problem.{SHRINKS * movie.shrinks}"
    )


class SipModels:
    """Models that are the same in effect are computed once, as the first of them: their *original*."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        replicates: Replicates,
        fields: Fields,
        state_budget: int,
        beam_width: int | None,
    ) -> None:
        self.candidates = [in_effect(candidate, fields) for candidate in candidates]
        self.originals = list(map(self.candidates.index, self.candidates))
        self._replicates = replicates
        self._fields = fields
        self._beam_width = beam_width
        self._timelines: dict[Rules, Timeline] = {}
        self._refusals: dict[Rules, ImpossibleMovie] = {}
        self.plans: dict[Rules, Plan] = {}
        for rules in dict.fromkeys(candidate.model.rules for candidate in self.candidates):
            try:
                self.plans[rules] = joint_plan(replicates, rules, state_budget)
            except ImpossibleMovie as refusal:
                self._refusals[rules] = refusal
        if not self.plans:
            closest = min(self._refusals.values(), key=lambda refusal: len(refusal.problems))
            raise InputError(_advice(closest, replicates))

        groups: dict[Any, list[int]] = {}
        self._inferred: list[int] = []  # each member of these has settings of its own
        for index in filter(self.can_follow, dict.fromkeys(self.originals)):
            model = self.candidates[index].model
            if self.candidates[index].ranges:
                self._inferred.append(index)
            else:
                groups.setdefault((model.rules, model.medium), []).append(index)
        self._scorers = [(group, self._scorer([self.candidates[i].model for i in group])) for group in groups.values()]
        self.member_seconds = sum(scorer.member_seconds for _, scorer in self._scorers)
        for index in self._inferred:
            self.member_seconds += LANES * self._scorer([self.candidates[index].model]).member_seconds + _SCORER_SECONDS

    def __len__(self) -> int:
        return len(self.candidates)

    def can_follow(self, model: int) -> bool:
        return self.candidates[model].model.rules in self.plans

    def plan(self, model: int) -> Plan:
        return self.plans[self.candidates[model].model.rules]

    def _scorer(self, models: list[Model]) -> Scorer:
        return Scorer(self.plans[models[0].rules], models, self._fields, self._beam_width)

    def _shared_scorer(self, model: int) -> tuple[Scorer, int]:
        """With the model's place in it."""
        original = self.originals[model]
        return next((scorer, group.index(original)) for group, scorer in self._scorers if original in group)

    def _scores(self, model: int, members: np.ndarray) -> np.ndarray:
        """Of the inferred settings, from their prior."""
        key = stream_key(self._fields.seed + 1, Stream.ORDERINGS)
        return ndtri(uniform_table(key, np.asarray(members, np.int64), len(self.candidates[model].ranges)))

    def _own_scorers(self, model: int, members: np.ndarray) -> list[tuple[Scorer, list[int]]]:
        models = map(self.candidates[model].at, self._scores(model, members))
        return [(self._scorer([own]), [member]) for own, member in zip(models, members, strict=True)]

    def is_exact(self, model: int) -> bool:
        if not self.can_follow(model) or self.candidates[model].ranges:
            return not self.can_follow(model)
        scorer, place = self._shared_scorer(model)
        return scorer.is_exact(place)

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        values = np.full((len(members), len(self)), -np.inf)
        for group, scorer in self._scorers:
            values[:, group] = scorer.log_likelihood(members)
        for model in self._inferred:
            for row in range(len(members)):
                ((scorer, member),) = self._own_scorers(model, members[row : row + 1])
                values[row, model] = scorer.log_likelihood(member)[0, 0]
        return values[:, self.originals]

    def parameters(self, model: int, members: np.ndarray) -> dict[str, np.ndarray]:
        return self.candidates[model].values(self._scores(model, members))

    def trace(self, model: int, members: np.ndarray) -> Trace:
        if not self.can_follow(model):
            terms = np.full((len(members), self._replicates.first_gaps[-1]), np.nan)
            for problem in self._refusals[self.candidates[model].model.rules].problems:
                movie = problem.movie or 0
                gap = problem.frame - self._replicates.movies[movie].frame_after(0)
                terms[:, self._replicates.first_gaps[movie] + gap] = -np.inf
            return Trace(terms, terms)
        if self.candidates[model].ranges:
            each = [scorer.by_gap(member) for scorer, member in self._own_scorers(model, members)]
            return Trace(*np.concatenate(each, axis=1)[..., 0])
        scorer, place = self._shared_scorer(model)
        return Trace(*(values[..., place] for values in scorer.by_gap(members)))

    def refinement(self, model: int, chains: int, marks: Marks) -> WindowRefinement | SettingsRefinement:
        plan = self.plan(model)
        candidate = self.candidates[model]
        if plan.rules not in self._timelines:
            self._timelines[plan.rules] = lay_out(plan)
        target = Target.of(plan, self._timelines[plan.rules], candidate.model, self._fields)
        if candidate.ranges:
            return SettingsRefinement(SettingsTasks(target, candidate, self._fields.seed, chains), marks)
        return WindowRefinement(target, self._fields.seed, chains, marks)

    def cause_of_zero(self, model: int) -> tuple[str, list[tuple[int, ...]] | None]:
        """With the blocks at fault, where they are known."""
        settings = self.candidates[model].model
        if refusal := self._refusals.get(settings.rules):
            return str(refusal.problems[0].cause), refusal.problems[0].blocks
        causes = ["with c = inf, only the block of lowest threshold can be invaded"] * (settings.c == np.inf)
        if settings.reinvasion and settings.rule_probability == 1:
            causes.append("with rule_probability = 1, water must follow the re-invasion rule")
        return ", and ".join(causes) or "no sampled ordering reached this frame; raise estimator.beam_width", None

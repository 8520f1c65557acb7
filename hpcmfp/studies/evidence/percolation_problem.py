"""SIP models against a movie: `study = "evidence"`."""

import json
import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Variable
from hpcmfp.config import AnyCase, Section, Seed, strict_json, validate
from hpcmfp.errors import InputError
from hpcmfp.evidence.trace import Trace
from hpcmfp.percolation import Fields, ImpossibleMovie, Model, Scorer, make_plan
from hpcmfp.percolation.chain.sampler import Target
from hpcmfp.percolation.chain.timeline import Timeline, lay_out
from hpcmfp.percolation.inspection import SHRINKS, longest_window
from hpcmfp.percolation.model import Rules
from hpcmfp.percolation.plan.plan import STATE_BUDGET, Plan
from hpcmfp.studies.evidence.fields_section import FieldsSection, digest, identity_of, stored_arrays
from hpcmfp.studies.evidence.movie_section import MovieSection
from hpcmfp.studies.evidence.percolation_config import expand_models
from hpcmfp.studies.evidence.problem import EstimatorSection
from hpcmfp.studies.evidence.window_refinement import USUAL_CHAINS, WindowRefinement

_PAPERS_VALUES_OF_C = [5, 15, 100]
_BLOCKS_SHOWN = 10
_CHANCE_BEAM_WIDTH = 32


class _EstimatorSection(EstimatorSection):
    state_budget: int = Field(default=STATE_BUDGET, ge=0, le=2**22)
    beam_width: int | None = Field(default=None, ge=2)


class EvidenceConfig(Section):
    study: Annotated[Literal["evidence"], AnyCase] = "evidence"
    seed: Seed = 0
    movie: MovieSection
    model: dict[str, Any] = Field(default_factory=dict)
    fields: FieldsSection = FieldsSection()
    estimator: _EstimatorSection = _EstimatorSection()


def _labels(models: list[Model]) -> list[dict[str, Any]]:
    varied = [key for key in Model.model_fields if key == "c" or len({getattr(model, key) for model in models}) > 1]
    labels = []
    for model in models:
        values = model.model_dump(include=set(varied)) | {"c": int(model.c) if model.c.is_integer() else model.c}
        text = ", ".join(f"{key} = {json.dumps(strict_json(value))}" for key, value in values.items())
        labels.append({"label": text.replace('"', ""), **values})
    return labels


class PercolationProblem:
    holds_gil = False
    usual_chains = USUAL_CHAINS

    def __init__(self, raw: dict[str, Any]) -> None:
        config = validate(EvidenceConfig, raw)
        listed = config.model if "c" in config.model else {"c": _PAPERS_VALUES_OF_C} | config.model
        self.models = expand_models(listed)
        self.fields = config.fields.fields(config.seed)
        read = config.movie.read()
        movie, self.lattice, self.notes = read.movie, read.lattice(self.fields), read.reader.notes
        self.is_certain = read.flicker.is_certain or config.movie.persistence is not None
        self.flicker: dict[str, Any] | None = read.flicker.summary() | {"is_certain": self.is_certain}
        for note in self.notes:
            say(note)
        self.movie = movie.on(self.lattice)
        self.estimator: EstimatorSection = config.estimator
        self.labels, self.events = _labels(self.models), np.diff(self.movie.starts)
        self.frames = self.movie.frame_after(0) + np.arange(self.movie.gaps)
        self.config = strict_json(config.model_dump() | {"model": Model().model_dump() | listed})
        field_settings, field_digest = identity_of(config.fields, self.fields)
        self.identity = strict_json(
            {
                "study": config.study,
                "seed": config.seed,
                "movie": {"first_frame": movie.first_frame, "block_mm": self.lattice.block_mm},
                "model": {key: [getattr(model, key) for model in self.models] for key in Model.model_fields},
                "fields": field_settings,
                "estimator": config.estimator.model_dump(include={"state_budget", "beam_width"}),
                "sha256": {
                    "movie": movie.digest(),
                    "source": digest(self.lattice.sources),
                    "solid": digest(np.flatnonzero(self.lattice.solid)),
                    "fields": field_digest,
                },
            }
        )
        self._make_scorers(config.estimator)

    def _make_scorers(self, estimator: _EstimatorSection) -> None:
        self._refusals: dict[Rules, ImpossibleMovie] = {}
        plans: dict[Rules, Plan] = {}
        for rules in dict.fromkeys(model.rules for model in self.models):
            try:
                plans[rules] = make_plan(self.movie, self.lattice, rules, estimator.state_budget)
            except ImpossibleMovie as refusal:
                self._refusals[rules] = refusal
        if not plans:
            closest = min(self._refusals.values(), key=lambda refusal: len(refusal.problems))
            window = longest_window(self.movie, closest.problems)
            trim = f", or score the longest window that it can follow, movie.frames = {list(window)}" if window else ""
            raise InputError(
                f"{closest}\nCheck movie.source. Then allow stray events with model.stray_rate = 0.01{trim}. "
                f"`hpcmfp inspect` lists every problem.{SHRINKS * self.movie.shrinks}"
            )
        groups: dict[Any, list[int]] = {}
        for index, model in enumerate(self.models):
            if model.rules in plans:
                groups.setdefault((model.rules, model.medium), []).append(index)
        self._scorers = [
            (indices, Scorer(plans[rules], [self.models[i] for i in indices], self.fields, estimator.beam_width))
            for (rules, _), indices in groups.items()
        ]
        self.member_seconds = sum(scorer.member_seconds for _, scorer in self._scorers)
        exact = all(map(self.is_exact, range(len(self.models))))
        self.usual_members = 1 if exact else 32 if self.fields.fixed else 1000
        # Chance alone moves a sum over events by the order of the root of their count. This is a sixth of that.
        self.usual_tolerance = round(max(math.sqrt(self.events.sum()) / 6, 0.5), 1)
        self.starts_plain = self.plain_may_suffice = self.fields.fixed and all(
            gap.is_easy for plan in plans.values() for gap in plan.sampled
        )
        self._timelines: dict[Rules, Timeline] = {}
        self._chance_scores: dict[Model, np.ndarray] = {}

    def scorer(self, model: int) -> tuple[Scorer, int] | None:
        """The model's scorer and its place in it, unless it cannot follow the movie."""
        return next(((scorer, indices.index(model)) for indices, scorer in self._scorers if model in indices), None)

    def is_exact(self, model: int) -> bool:
        found = self.scorer(model)
        return found is None or found[0].is_exact(found[1])

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        values = np.full((len(members), len(self.models)), -np.inf)
        for indices, scorer in self._scorers:
            values[:, indices] = scorer.log_likelihood(members)
        return values

    def trace(self, model: int, members: np.ndarray) -> Trace:
        if found := self.scorer(model):
            return Trace(*(values[..., found[1]] for values in found[0].by_gap(members)))
        zero = np.isin(self.frames, [problem.frame for problem in self._refusals[self.models[model].rules].problems])
        return Trace(*(np.tile(np.where(zero, -np.inf, np.nan), (2, len(members), 1))))

    def _plan(self, model: int) -> Plan:
        found = self.scorer(model)
        assert found is not None
        return found[0].plan

    def refinement(self, model: int) -> WindowRefinement:
        plan = self._plan(model)
        if plan.rules not in self._timelines:
            self._timelines[plan.rules] = lay_out(plan)
        target = Target.of(plan, self._timelines[plan.rules], self.models[model], self.fields)
        return WindowRefinement(target, self.fields.seed, self.estimator.chains or self.usual_chains)

    def chance_scores(self, model: int) -> np.ndarray:
        """Those of uniform growth: with equal thresholds and c = 1, every frontier block is as likely."""
        kept = self.models[model].model_dump(include={"neighbours", "reinvasion", "stray_rate", "mobility"})
        uniform = Model(c=1, gravity=0, **kept)
        if uniform not in self._chance_scores:
            scorer = Scorer(self._plan(model), [uniform], Fields(np.ones(self.lattice.shape)), _CHANCE_BEAM_WIDTH)
            self._chance_scores[uniform] = scorer.by_gap([0])[0][0, :, 0]
        return self._chance_scores[uniform]

    def field_variables(self, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[str, Variable]:
        if not posteriors:
            return {}
        moments = np.full((2, len(self.models), *self.lattice.shape), np.nan, np.float32)
        for model, learned in posteriors.items():
            moments[:, model] = self.fields.moments(self.models[model].medium, self.lattice)
            known = np.isfinite(learned[0])
            moments[:, model].reshape(2, -1)[:, self._plan(model).blocks[known]] = np.array(learned)[:, known]
        axes = ("model", "row", "column", "layer")[: moments.ndim - 1]
        return {
            f"entry_pressure_{name}": Variable(axes, values, f"posterior {name} of P_e, in cm of water")
            for name, values in zip(("mean", "sd"), moments, strict=True)
        }

    def observations(self) -> tuple[dict[str, Variable], dict[str, Any]]:
        movie, lattice = self.movie, self.lattice
        axes = ("row", "column", "layer")[: len(lattice.shape)]
        arrays = {
            "initial": Variable(("initial_block",), movie.initial, "flat indices of the first frame's gas"),
            "starts": Variable(("picture",), movie.starts, "count of events up to each frame"),
            "blocks": Variable(("event",), movie.blocks, "flat index of the block that changes"),
            "invades": Variable(("event",), movie.invades, "False where the block is lost"),
            "sources": Variable(("source",), lattice.sources, "flat indices"),
        }
        if lattice.solid.any():
            arrays["solid"] = Variable(axes, lattice.solid, "True where no fluid can go")
        return arrays | stored_arrays(self.fields), {"shape": list(lattice.shape), "notes": self.notes}

    def log_orderings(self, model: int) -> float | None:
        found = self.scorer(model)
        return found[0].plan.log_orderings if found else None

    def describe_gap(self, gap: int) -> dict[str, Any]:
        return {
            "invaded": self.lattice.positions(self.movie.changed(gap, True)[:_BLOCKS_SHOWN]),
            "lost": self.lattice.positions(self.movie.changed(gap, False)[:_BLOCKS_SHOWN]),
        }

    def explain_zero(self, model: int, gap: int) -> dict[str, Any]:
        settings = self.models[model]
        if refusal := self._refusals.get(settings.rules):
            first = refusal.problems[0]
            return {"frame": first.frame, "blocks": first.blocks[:_BLOCKS_SHOWN], "cause": str(first.cause)}
        causes = ["with c = inf, only the block of lowest threshold can be invaded"] * (settings.c == np.inf)
        if settings.reinvasion and settings.rule_probability == 1:
            causes.append("with rule_probability = 1, water must follow the re-invasion rule")
        blocks = self.describe_gap(gap)
        return {
            "frame": int(self.frames[gap]),
            "blocks": blocks["invaded"] + blocks["lost"],
            "cause": ", and ".join(causes) or "no sampled ordering reached this frame; raise estimator.beam_width",
        }

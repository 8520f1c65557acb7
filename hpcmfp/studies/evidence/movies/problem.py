"""SIP models and growth rules against one movie or several: `study = "evidence"`."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from hpcmfp.batch.progress import say
from hpcmfp.batch.store.store import Variable
from hpcmfp.config import strict_json
from hpcmfp.errors import InputError
from hpcmfp.evidence.trace import Trace
from hpcmfp.percolation import Model
from hpcmfp.percolation.chain.cuts import Marks
from hpcmfp.percolation.ranges import Candidate
from hpcmfp.studies.evidence.movies.recordings import BLOCKS_SHOWN, Recording, Recordings, lattice_axes, suffix
from hpcmfp.studies.evidence.movies.sip_models import SipModels
from hpcmfp.studies.evidence.problem import EstimatorSection
from hpcmfp.studies.evidence.refinement import Refinement
from hpcmfp.studies.evidence.rules.model import RuleModel
from hpcmfp.studies.evidence.sections.config import EvidenceConfig
from hpcmfp.studies.evidence.sections.fields import identity_of, stored_arrays
from hpcmfp.studies.evidence.sections.model import expand_candidates, labels_of, settings_of
from hpcmfp.studies.evidence.sections.rules import load_rules, rule_models
from hpcmfp.studies.evidence.windows.refinement import USUAL_CHAINS

_PAPERS_VALUES_OF_C = [5, 15, 100]
_HELD_OUT_SHARE = 0.1  # of the last movie's invasions


class PercolationProblem:
    """The SIP models come first, and then the rules."""

    holds_gil = False
    usual_chains = USUAL_CHAINS
    group = ""

    def __init__(self, raw: dict[str, Any]) -> None:
        self.sections = config = EvidenceConfig.of(raw)
        listed = config.model if "c" in config.model else {"c": _PAPERS_VALUES_OF_C} | config.model
        expand_candidates(listed)  # which refuses a faulty section before the movies are read
        self._rules, rule_files = load_rules(config.rules)
        self.fields = config.fields.fields(config.seed)
        recordings = Recordings(
            [Recording.of(movie.read(), self.fields) for movie in config.movie], config.fields.shared
        )
        for note in recordings.notes:
            say(note)
        self.estimator: EstimatorSection = config.estimator
        self._listed = listed
        self._lenders: list[Candidate] = []  # of their settings to the rules, in the side studies too
        self._take_up(recordings, bool(recordings.replicates.counts(False).any()))
        self.held_out_gaps = self._held_out_gaps()

        reinvasion = list(dict.fromkeys(candidate.model.reinvasion for candidate in self.candidates))
        defaults = Model().model_dump() | {"reinvasion": reinvasion if len(reinvasion) > 1 else reinvasion[0]}
        self.config = strict_json(config.recorded() | {"model": defaults | listed})
        self.identity = strict_json(self._identity(rule_files))

    def _take_up(self, recordings: Recordings, has_losses: bool) -> None:
        estimator = self.sections.estimator
        self.recordings = recordings
        self.has_losses = has_losses
        self.replicates = recordings.replicates
        self.frames = recordings.frames
        self.events = recordings.events
        self.flicker: dict[str, Any] | None = recordings.flicker
        self.is_certain = recordings.flicker["is_certain"]
        self.candidates = expand_candidates(self._listed, has_losses)
        self.sip = SipModels(
            self.candidates, self.replicates, self.fields, estimator.state_budget, estimator.beam_width
        )
        if self.infers_settings and not all(movie.invades.any() for movie in self.replicates.movies):
            raise InputError(
                "No block is invaded in a movie, so nothing can be inferred. Check it with `hpcmfp inspect`."
            )
        followers = [candidate for model, candidate in enumerate(self.candidates) if self.sip.can_follow(model)]
        self._lenders = self._lenders or followers
        self.rules = rule_models(self._rules, self._lenders, self.replicates, self.fields)
        self.labels = labels_of(self.candidates) + [{"label": label} for label in self.rules]
        self.originals = self.sip.originals + list(range(len(self.sip), len(self.labels)))
        self.member_seconds = self.sip.member_seconds + sum(rule.member_seconds for rule in self.rules.values())

        exact = all(map(self.is_exact, range(len(self.labels))))
        only_orderings = self.fields.fixed and not (self.rules or self.infers_settings)
        self.usual_members = 1 if exact else 32 if only_orderings else 1000
        # Chance alone moves a sum over events by the order of the root of their count. This is a sixth of that.
        self.usual_tolerance = round(max(math.sqrt(self.events.sum()) / 6, 0.5), 1)
        is_easy = all(gap.is_easy for plan in self.sip.plans.values() for gap in plan.sampled)
        self.starts_plain = self.plain_may_suffice = only_orderings and is_easy

    def _identity(self, rule_files: list[str | None]) -> dict[str, Any]:
        config = self.sections
        settings = list(map(settings_of, self.candidates))
        movie_settings, hashes = self.recordings.identity()
        field_settings, hashes["fields"] = identity_of(config.fields, self.fields)
        identity = {
            "study": config.study,
            "seed": config.seed,
            "movie": movie_settings,
            "model": {key: [own[key] for own in settings] for key in Model.model_fields},
            "fields": field_settings,
            "estimator": config.estimator.model_dump(include={"state_budget", "beam_width"}),
            "sha256": hashes,
        }
        if self.rules:
            identity["rules"] = list(self.rules)
            hashes |= {"rule_files": rule_files, "rule_behaviour": [rule.fingerprint for rule in self.rules.values()]}
        return identity

    def _held_out_gaps(self) -> int:
        movie = self.replicates.movies[-1]
        wanted = self.sections.prediction.frames
        if wanted and wanted > movie.gaps:
            raise InputError(f"prediction.frames = {wanted}, but only {movie.gaps} follow the first. Give no more.")
        from_the_end = np.cumsum(movie.counts(True)[::-1])
        return wanted or int(from_the_end.searchsorted(_HELD_OUT_SHARE * from_the_end[-1])) + 1

    @property
    def infers_settings(self) -> bool:
        return any(candidate.ranges for candidate in self.sip.candidates)

    @property
    def movies_are_independent(self) -> bool:
        """Under every model, so that the evidence of each movie is a part of the sum."""
        shares_a_field = self.replicates.one_field and not self.fields.fixed
        return not (shares_a_field or self.infers_settings or self.rules)

    def against(self, recordings: Recordings, group: str, has_losses: bool) -> Self:
        """The same models against other recordings, with rounds of their own under that group of the store."""
        other = copy(self)
        other.group = f"{group}/"
        other.held_out_gaps = 0
        other._take_up(recordings, has_losses)
        return other

    def rule(self, model: int) -> RuleModel | None:
        """None for a SIP model."""
        return self.rules.get(self.labels[model]["label"]) if model >= len(self.sip) else None

    def is_exact(self, model: int) -> bool:
        return rule.is_exact if (rule := self.rule(model)) else self.sip.is_exact(model)

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        of_rules = (rule.log_likelihood(members) for rule in self.rules.values())
        return np.column_stack([self.sip.log_likelihood(members), *of_rules])

    def parameters(self, model: int, members: np.ndarray) -> dict[str, np.ndarray]:
        return rule.parameters(members) if (rule := self.rule(model)) else self.sip.parameters(model, members)

    def trace(self, model: int, members: np.ndarray) -> Trace:
        return rule.trace(members) if (rule := self.rule(model)) else self.sip.trace(model, members)

    def refinement(self, model: int) -> Refinement:
        if rule := self.rule(model):
            return rule.refinement()
        held_out = len(self.frames) - self.held_out_gaps if self.held_out_gaps else 0
        marks = Marks(self.replicates.first_gaps[1:-1].tolist(), held_out)
        return self.sip.refinement(model, self.estimator.chains or self.usual_chains, marks)

    def _field_moments(self, movie: int, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        lattice = self.replicates.lattices[movie]
        moments = np.full((2, len(self.labels), *lattice.shape), np.nan, np.float32)
        for model, learned in posteriors.items():
            moments[:, model] = self.fields.moments(self.candidates[model].model.medium, lattice)
            blocks = self.sip.plan(model).blocks - self.replicates.first_blocks[movie]
            known = np.isfinite(learned[0]) & (blocks >= 0) & (blocks < lattice.solid.size)
            moments[:, model].reshape(2, -1)[:, blocks[known]] = np.array(learned)[:, known]
        return moments

    def _field_variables(self, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[str, Variable]]:
        for movie in range(1 if self.replicates.one_field else len(self.replicates)):
            axes = "model", *lattice_axes(self.replicates.lattices[movie], movie)
            for name, values in zip(("mean", "sd"), self._field_moments(movie, posteriors), strict=True):
                about = f"posterior {name} of P_e, in cm of water"
                yield f"entry_pressure_{name}{suffix(movie)}", Variable(axes, values, about)

    def field_variables(self, posteriors: dict[int, tuple[np.ndarray, np.ndarray]]) -> dict[str, Variable]:
        of_sip = {model: learned for model, learned in posteriors.items() if model < len(self.sip)}
        return dict(self._field_variables(of_sip)) if of_sip else {}

    def observations(self) -> tuple[dict[str, Variable], dict[str, Any]]:
        arrays, about = self.recordings.observations()
        return arrays | stored_arrays(self.fields), about

    def log_orderings(self, model: int) -> float | None:
        return self.sip.plan(model).log_orderings if model < len(self.sip) and self.sip.can_follow(model) else None

    def describe_gap(self, gap: int) -> dict[str, Any]:
        return self.recordings.describe_gap(gap)

    def explain_zero(self, model: int, gap: int) -> dict[str, Any]:
        cause, blocks = ("the rule forbids it", None) if self.rule(model) else self.sip.cause_of_zero(model)
        where = self.describe_gap(gap)
        changed = where.pop("invaded") + where.pop("lost")
        shown = changed if blocks is None else blocks[:BLOCKS_SHOWN]
        return where | {"frame": int(self.frames[gap]), "blocks": shown, "cause": cause}

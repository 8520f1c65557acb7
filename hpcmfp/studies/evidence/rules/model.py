"""A user's growth rule as one row of an evidence study."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from hpcmfp.errors import InputError
from hpcmfp.evidence.trace import Trace
from hpcmfp.numerics.counter_random import Stream, stream_key, uniform_table
from hpcmfp.numerics.lanes import LANES
from hpcmfp.percolation import Fields, Model, Movie
from hpcmfp.percolation.growth import GrowthRule
from hpcmfp.percolation.growth.block import THRESHOLD
from hpcmfp.percolation.growth.frontiers import MOST_ROWS
from hpcmfp.percolation.growth.layout import final_ages, lay_out
from hpcmfp.percolation.growth.scorer import RuleScorer
from hpcmfp.percolation.ranges import Range
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.refinement import Refinement
from hpcmfp.studies.evidence.rules.annealing import USUAL_CHAINS, AnnealedRule
from hpcmfp.studies.evidence.rules.refinement import USUAL_INTEGRALS, RuleRefinement

_PROBE_SCORES = np.array([0, -0.5, 0.5, -2, 2, 1, -4, 4])  # one for each of the LANES
_PROBED_BLOCKS = 32
_MEMBERS_AT_ONCE = 128
_MOVE_SECONDS = 1e-7


class RuleModel:
    """`model` gives `neighbours`, `stray_rate`, `mobility` and the medium. `ranges` are those that are inferred."""

    def __init__(
        self,
        rule: GrowthRule,
        label: str,
        replicates: Replicates,
        model: Model,
        fields: Fields,
        chains: int | None = None,
        ranges: Sequence[Range] = (),
    ) -> None:
        self.rule = rule
        self.label = label
        self.model = model
        self._chains = chains
        self._ranges = [limits for limits in ranges if limits.name in ("stray_rate", "mobility")]
        self._scorer = scorer = RuleScorer(rule, lay_out(replicates, model.rules), model, fields, self._ranges)
        try:
            self.fingerprint = self._try_out()
        except InputError as error:
            raise InputError(f"rules.{label}: {error}") from error
        self.reads_field = rule.reads_field
        self._is_sampled = scorer.is_sampled(scorer.usual_width)
        self.is_exact = not (scorer.priors or scorer.has_hidden_field or self._is_sampled)
        self.member_seconds = _MOVE_SECONDS * scorer.moves(scorer.usual_width, LANES if self._is_sampled else 1)

    def _try_out(self) -> str:
        """Weigh every block of the movies under a few sets of parameters. Returns a hash of what came out."""
        scorer = self._scorer
        rows = scorer.census.bulks.ages.sum()
        if scorer.has_hidden_field and rows > MOST_ROWS:
            raise InputError(
                f"It reads both age and threshold, so annealing would weigh {rows:,} pairs of "
                f"a block and a frame. The limit is {MOST_ROWS:,}. Score fewer frames, or leave one of the two out."
            )
        scores = np.array([np.roll(_PROBE_SCORES, 3 * index) for index in range(len(scorer.priors))])
        values = scorer.values(scores.reshape(-1, LANES).T)
        parameters = scorer.own_values(values, LANES)
        thresholds = scorer.thresholds(np.arange(LANES))
        singles = scorer.census.singles
        probed = slice(None, None, 1 + len(singles.ages) // _PROBED_BLOCKS)
        blocks = singles.blocks[probed].copy()
        if len(thresholds):
            blocks[:, THRESHOLD] = thresholds[singles.fields[probed], 0]
        self.rule.check(blocks, parameters)
        digest = hashlib.sha256(repr(list(values)).encode())
        tables = (kinds.log_weights(scorer.tabulator, parameters, thresholds) for kinds in scorer.census.all_kinds())
        for table in *values.values(), *(np.clip(table, -1e30, 1e30).sum(axis=0) for table in tables):
            digest.update(" ".join(f"{value:.7g}" for value in table).encode())
        return digest.hexdigest()

    def _scores(self, members: np.ndarray) -> np.ndarray:
        key = stream_key(self._scorer.fields.seed, Stream.DESIGNS)
        return ndtri(uniform_table(key, np.asarray(members, np.int64), len(self._scorer.priors)))

    def parameters(self, members: np.ndarray) -> dict[str, np.ndarray]:
        """Those members' draws from the prior."""
        return self._scorer.values(self._scores(members))

    def _key(self, member: int) -> int:
        return int(stream_key(self._scorer.fields.seed, Stream.ORDERINGS)) ^ member

    def _by_gap(self, members: np.ndarray) -> Iterator[np.ndarray]:
        """As (member, gap), a few members at a time. Each has a beam of its own, so that they err independently."""
        scorer = self._scorer
        step = 1 if self._is_sampled else _MEMBERS_AT_ONCE
        for first in range(0, len(members), step):
            some = np.asarray(members[first : first + step], np.int64)
            key = self._key(int(some[0]))
            yield scorer.by_gap(self._scores(some), scorer.thresholds(some), key, scorer.usual_width).T

    def log_likelihood(self, members: np.ndarray) -> np.ndarray:
        """ln P(movies) for each member, whose parameters and field come from the prior."""
        return np.concatenate([terms.sum(axis=1) for terms in self._by_gap(members)])

    def trace(self, members: np.ndarray) -> Trace:
        scorer = self._scorer
        strays = [
            scorer.strays(scores, scorer.thresholds(np.array([member])), self._key(int(member)), scorer.usual_width)
            for member, scores in zip(members, self._scores(members), strict=True)
        ]
        return Trace(np.concatenate(list(self._by_gap(members))), np.array(strays))

    def refinement(self) -> Refinement:
        if self._scorer.has_hidden_field:
            return AnnealedRule(self._scorer, self._chains or USUAL_CHAINS)
        return RuleRefinement(self._scorer, self._chains or USUAL_INTEGRALS)

    def simulate(
        self,
        movie_index: int,
        parameters: dict[str, float],
        steps: list[int],
        seed: int,
        initial: np.ndarray | None = None,
        entry_pressure: np.ndarray | None = None,
    ) -> Movie:
        """From that movie's first frame. An `initial` frame is taken to be its last, and ages go on from there."""
        scorer = self._scorer
        movie = scorer.layout.replicates.movies[movie_index]
        lattice = scorer.layout.replicates.lattices[movie_index]
        own = dict(parameters)
        model = scorer.model.model_copy(update={limits.name: own.pop(limits.name) for limits in self._ranges})
        if self.reads_field and entry_pressure is None:
            fields = replace(scorer.fields, seed=seed, stream=Stream.SIMULATED_FIELD)
            entry_pressure = fields.member(model.medium, lattice, 0)
        return self.rule.simulate(
            lattice,
            steps,
            own,
            seed=seed,
            model=model,
            initial=next(movie.frames()) if initial is None else initial,
            ages=None if initial is None else final_ages(movie, lattice, model.neighbours),
            entry_pressure=entry_pressure,
        )

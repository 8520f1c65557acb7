"""An evidence study of movies: the ranking, its side studies, and the checks of its leader."""

from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Variable
from hpcmfp.evidence.ranking import leader_of
from hpcmfp.studies.evidence.movies import checks, side_studies
from hpcmfp.studies.evidence.movies.cautions import cautions
from hpcmfp.studies.evidence.movies.problem import PercolationProblem
from hpcmfp.studies.evidence.refinement import Finding
from hpcmfp.studies.evidence.study import EvidenceStudy, estimate, outline
from hpcmfp.studies.evidence.summary import Addition, intervals, summarise

_PRIOR_DRAWS = 2048


def _outside_the_identity(config: dict[str, Any]) -> list[Any]:
    """The settings that change a result, but not the chunks that it rests on."""
    movies = config["movie"] if isinstance(config["movie"], list) else [config["movie"]]
    return [config.get("prediction"), *(movie.get("persistence") for movie in movies)]


class PercolationStudy(EvidenceStudy):
    def __init__(self, raw: dict[str, Any]) -> None:
        self.problem = PercolationProblem(raw)
        super().__init__(self.problem)
        self._side_studies = side_studies.side_studies(self.problem)

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        is_same = _outside_the_identity(stored_config) == _outside_the_identity(self.config)
        return is_same and super().is_answered_by(stored_config)

    def outline(self) -> list[Round]:
        return [work for problem in (self.problem, *self._side_studies.values()) for work in outline(problem)]

    def _with_idle_ranges(self, model: int, finding: Finding) -> Finding:
        """The posterior of a setting that has no effect is its prior."""
        problem = self.problem
        if problem.rule(model):
            return finding
        quantiles = (np.arange(_PRIOR_DRAWS) + 0.5) / _PRIOR_DRAWS
        in_effect = problem.sip.candidates[model].ranges
        idle = {own.name: own.ppf(quantiles) for own in problem.candidates[model].ranges if own not in in_effect}
        return finding._replace(parameters=(finding.parameters or {}) | idle)

    def _result(self, findings: list[Finding], engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        problem = self.problem
        found = {group: estimate(other, engine) for group, other in self._side_studies.items()}
        addition, chance = checks.check(problem, findings, engine)
        addition |= side_studies.compare(problem, findings, self._side_studies, found)
        findings = [self._with_idle_ranges(model, finding) for model, finding in enumerate(findings)]
        leader = leader_of([finding.estimate for finding in findings])
        posterior = intervals(findings[leader].parameters or {})
        is_sip = findings[leader].estimate.log_evidence > -np.inf and not problem.rule(leader)
        candidate = problem.candidates[leader] if is_sip else None
        addition |= Addition({"cautions": cautions(problem.candidates, problem.fields, candidate, posterior)}, {})
        return summarise(problem, findings, chance, addition)

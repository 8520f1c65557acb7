"""An evidence study: a set of models, their data and an estimator."""

from typing import Any

import numpy as np

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Variable
from hpcmfp.studies.evidence import annealed, plain
from hpcmfp.studies.evidence.markov.problem import MarkovProblem
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.refinement import Finding
from hpcmfp.studies.evidence.summary import Addition, summarise


def check_estimable(problem: EvidenceProblem) -> None:
    """Making a model's refinement refuses what cannot be annealed."""
    if problem.estimator.method == "annealed":
        for model in annealed.uncertain_models(problem):
            problem.refinement(model)


def outline(problem: EvidenceProblem) -> list[Round]:
    if problem.estimator.method == "plain":
        return [plain.scoring_round(problem, problem.estimator.members or problem.usual_members)]
    return annealed.outline(problem)


def estimate(problem: EvidenceProblem, engine: Engine) -> list[Finding]:
    if problem.estimator.method == "plain":
        return plain.estimate(problem, engine, problem.estimator.members or problem.usual_members)
    return annealed.estimate(problem, engine)


class EvidenceStudy:
    def __init__(self, problem: EvidenceProblem) -> None:
        estimator = problem.estimator
        if estimator.method == "plain":
            estimator.members = estimator.members or problem.usual_members
            fixed = {"method"}
        else:  # its tolerance and budget may change from run to run
            estimator.chains = estimator.chains or problem.usual_chains
            fixed = {"method", "chains"}
        check_estimable(problem)
        self._problem = problem
        self.holds_gil = problem.holds_gil
        self.identity = problem.identity | {
            "estimator": problem.identity.get("estimator", {}) | estimator.model_dump(include=fixed)
        }
        if estimator.method == "annealed":
            self.identity["computation"] = annealed.COMPUTATION
        self.config = problem.config | {"estimator": estimator.model_dump()}

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        effort = ("members",) if self._problem.estimator.method == "plain" else ("tolerance", "budget")
        return all(stored_config["estimator"][key] == self.config["estimator"][key] for key in effort)

    def outline(self) -> list[Round]:
        return outline(self._problem)

    def _result(self, findings: list[Finding], engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        return summarise(self._problem, findings, np.zeros(len(self._problem.frames)), Addition({}, {}))

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        problem = self._problem
        arrays, about = problem.observations()
        engine.store.keep("data", arrays, about | {"labels": [model["label"] for model in problem.labels]})
        return self._result(estimate(problem, engine), engine)


class MarkovStudy(EvidenceStudy):
    def __init__(self, raw: dict[str, Any]) -> None:
        super().__init__(MarkovProblem(raw))

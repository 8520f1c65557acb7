"""An evidence study: a set of models, their data and an estimator."""

from typing import Any

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Variable
from hpcmfp.studies.evidence import annealed, plain
from hpcmfp.studies.evidence.markov_problem import MarkovProblem
from hpcmfp.studies.evidence.percolation_problem import PercolationProblem
from hpcmfp.studies.evidence.problem import EvidenceProblem
from hpcmfp.studies.evidence.summary import summarise


class EvidenceStudy:
    def __init__(self, raw: dict[str, Any]) -> None:
        markov = str(raw.get("study")).lower() == "markov"
        problem: EvidenceProblem = MarkovProblem(raw) if markov else PercolationProblem(raw)
        estimator = problem.estimator
        if estimator.method == "plain":
            estimator.members = estimator.members or problem.usual_members
            fixed = {"method"}
        else:  # its tolerance and budget may change from run to run
            estimator.chains = estimator.chains or problem.usual_chains
            for model in annealed.uncertain_models(problem):
                problem.refinement(model)  # which refuses what cannot be annealed
            fixed = {"method", "chains"}
        self.problem, self.holds_gil = problem, problem.holds_gil
        self.identity = problem.identity | {
            "estimator": problem.identity.get("estimator", {}) | estimator.model_dump(include=fixed)
        }
        if estimator.method == "annealed":
            self.identity["computation"] = annealed.COMPUTATION
        self.config = problem.config | {"estimator": estimator.model_dump()}

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        effort = ("members",) if self.problem.estimator.method == "plain" else ("tolerance", "budget")
        chosen = [config.get("movie", {}).get("persistence") for config in (stored_config, self.config)]
        return chosen[0] == chosen[1] and all(
            stored_config["estimator"][key] == self.config["estimator"][key] for key in effort
        )

    def outline(self) -> list[Round]:
        problem, members = self.problem, self.problem.estimator.members
        if problem.estimator.method == "plain" and members:
            return [plain.scoring_round(problem, members)]
        return annealed.outline(problem)

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        problem, members = self.problem, self.problem.estimator.members
        arrays, about = problem.observations()
        engine.store.keep("data", arrays, about | {"labels": [model["label"] for model in problem.labels]})
        if problem.estimator.method == "plain" and members:
            return summarise(problem, plain.estimate(problem, engine, members))
        return summarise(problem, annealed.estimate(problem, engine))

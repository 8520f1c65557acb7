"""Run a study, or the rest of one, into its store."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from hpcmfp.batch.clusters import Connection, local_cluster
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store import Store
from hpcmfp.errors import InputError
from hpcmfp.studies import annealed, plain
from hpcmfp.studies.config import Config, load
from hpcmfp.studies.markov_problem import MarkovProblem
from hpcmfp.studies.percolation_problem import PercolationProblem
from hpcmfp.studies.problem import EvidenceProblem
from hpcmfp.studies.summary import summarise

_STUDIES: dict[str, Callable[[dict[str, Any]], EvidenceProblem]] = {
    "evidence": PercolationProblem,
    "markov": MarkovProblem,
}


def run(
    config: Config,
    out: Path | str,
    *,
    workers: int | None = None,
    cluster: Config | None = None,
    settings: Sequence[str] = (),
) -> dict[str, Any]:
    """Compute whatever the store `out` lacks, and return what `hpcmfp report --json` prints.

    `config` and `cluster` (a profile) are TOML files, or mappings of the same shape. `settings` are as for --set.
    """
    raw, out = load(config, settings), Path(out)
    study = str(raw.get("study", "evidence")).lower()
    if study not in _STUDIES:
        raise InputError(f"study = {study!r} is not known. Use {' or '.join(map(repr, _STUDIES))}.")
    if workers is not None and (workers < 1 or cluster is not None):
        raise InputError("Give either a number of local workers, 1 or more, or a cluster profile.")
    if cluster is not None:
        from hpcmfp.batch import slurm

        profile = load(cluster)
        slurm.check_profile(profile)
    problem = _STUDIES[study](raw)

    def start_cluster() -> AbstractContextManager[Connection]:
        if cluster is None:
            return local_cluster(workers, problem.holds_gil)
        return slurm.slurm_cluster(profile, out.resolve(), problem.holds_gil)

    estimator = problem.estimator
    if estimator.method == "plain":
        estimator.members = estimator.members or problem.usual_members
        method, fixed = partial(plain.estimate, members=estimator.members), {"method", "members"}
    else:  # its tolerance and budget may change from run to run
        annealed.prepare(problem)
        method, fixed = partial(annealed.estimate), {"method", "chains"}
    identity = problem.identity | {
        "estimator": problem.identity.get("estimator", {}) | estimator.model_dump(include=fixed)
    }
    resolved = problem.config | {"estimator": estimator.model_dump()}
    store = Store.existing(out, identity) or Store.create(out, identity, resolved)
    effort = [store.attributes["config"]["estimator"][key] for key in ("tolerance", "budget")]
    if effort != [estimator.tolerance, estimator.budget] or not store.progress()["complete"]:
        with Engine(store, start_cluster) as engine:
            store.finish(*summarise(problem, method(problem, engine)), resolved)
    return store.attributes["result"]

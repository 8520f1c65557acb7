"""Run a study, or the rest of one, into its store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hpcmfp.batch.clusters import Connection, local_cluster
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store import Store
from hpcmfp.errors import InputError
from hpcmfp.studies.config import Config, load
from hpcmfp.studies.study import Study

# Imported by name, so that a study pays only for its own kernels.
_STUDIES = {
    "evidence": "evidence:EvidenceStudy",
    "markov": "evidence:EvidenceStudy",
    "ensemble": "ensemble.study:EnsembleStudy",
    "history_match": "history.study:HistoryMatch",
}


def make_study(raw: dict[str, Any]) -> Study:
    kind = str(raw.get("study", "evidence")).lower()
    if kind not in _STUDIES:
        raise InputError(f"study = {kind!r} is not known. Use {' or '.join(map(repr, _STUDIES))}.")
    return resolve_name(f"hpcmfp.studies.{_STUDIES[kind]}")(raw)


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
    if workers is not None and (workers < 1 or cluster is not None):
        raise InputError("Give either a number of local workers, 1 or more, or a cluster profile.")
    if cluster is not None:
        from hpcmfp.batch import slurm

        profile = load(cluster)
        slurm.check_profile(profile)
    study = make_study(raw)

    def start_cluster() -> AbstractContextManager[Connection]:
        if cluster is None:
            return local_cluster(workers, study.holds_gil)
        return slurm.slurm_cluster(profile, out.resolve(), study.holds_gil)

    store = Store.existing(out, study.identity) or Store.create(out, study.identity, study.config)
    if not (study.is_answered_by(store.attributes["config"]) and store.progress()["complete"]):
        with Engine(store, start_cluster) as engine:
            store.finish(*study.compute(engine), study.config)
    return store.attributes["result"]

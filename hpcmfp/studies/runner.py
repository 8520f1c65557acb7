"""Run a study, or the rest of one, into its store."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from distributed import Client

from hpcmfp.batch import journal, status
from hpcmfp.batch.clusters import Pool
from hpcmfp.batch.engine import Engine
from hpcmfp.batch.local import local_pool
from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import OUTAGE_SECONDS, USERS_PATIENCE_SECONDS
from hpcmfp.batch.store.store import Store
from hpcmfp.batch.timing import DriverClock
from hpcmfp.config import Config, load
from hpcmfp.errors import InputError
from hpcmfp.studies.kinds import KINDS
from hpcmfp.studies.study import Growing, Study

if TYPE_CHECKING:
    from hpcmfp.batch.slurm.profile import Profile


def make_study(raw: dict[str, Any]) -> Study:
    choices = " or ".join(map(repr, KINDS))
    if "study" not in raw and "movie" not in raw:
        raise InputError(f"The config needs a [movie], or a first line such as study = {choices}.")
    kind = str(raw.get("study", "evidence")).lower()
    if kind not in KINDS:
        raise InputError(f"study = {kind!r} is not known. Use {choices}.")
    return resolve_name(KINDS[kind].study)(raw)


def check_place(workers: int | None, *others: object) -> None:
    if (workers is not None and workers < 1) or sum(place is not None for place in (workers, *others)) > 1:
        raise InputError("Give just one of a number of local workers (1 or more), a cluster profile and a Dask client.")


def existing_store(study: Study, out: Path) -> Store | None:
    """None if the path is free. A store that the study cannot go on from is refused."""
    store = Store.existing(out, study.identity)
    if store and isinstance(study, Growing):
        study.check_store(store)
    return store


def open_store(study: Study, out: Path) -> Store:
    return existing_store(study, out) or Store.create(out, study.identity, study.config)


def is_answered(study: Study, store: Store) -> bool:
    return study.is_answered_by(store.attributes["config"]) and store.progress()["complete"]


def refuse_if_queued(store: Store, patience: float = USERS_PATIENCE_SECONDS) -> None:
    jobs = status.live_jobs(store.path, journal.history(store.path), patience)
    if queued := [job for job in jobs if job.role == slurm.DRIVER and job.state != "COMPLETING"]:
        raise InputError(
            f"{store.path} is in use by job {queued[0].id}. See `hpcmfp status`, or stop it with `hpcmfp cancel`."
        )


def compute(
    study: Study,
    store: Store,
    ours: journal.Journal,
    start_pool: Callable[[], AbstractContextManager[Pool]],
    clock: DriverClock,
    cores: int | None = None,
) -> None:
    store.clear_drafts()
    with Engine(store, ours, start_pool, cores, clock) as engine:
        found = study.compute(engine)
        engine.verify()
        store.finish(*found, study.config)


def compute_on_slurm(study: Study, store: Store, ours: journal.Journal, profile: "Profile", clock: DriverClock) -> None:
    from hpcmfp.batch.slurm.remote import slurm_pool

    compute(study, store, ours, partial(slurm_pool, profile, ours), clock, profile.jobs * profile.cores)


def run(
    config: Config,
    out: Path | str,
    *,
    workers: int | None = None,
    cluster: Config | None = None,
    client: Client | None = None,
    settings: Sequence[str] = (),
    clock: DriverClock | None = None,
) -> dict[str, Any]:
    """As `hpcmfp.run`, which describes the arguments."""
    clock = clock or DriverClock()
    check_place(workers, cluster, client)
    if client is not None and not (isinstance(client, Client) and client.status == "running"):
        raise InputError("`client` must be a running dask.distributed.Client. For a cluster, give Client(cluster).")
    study = make_study(load(config, settings))
    out = Path(out)
    profile = None
    # Nobody waits at a job to repeat its command.
    patience = OUTAGE_SECONDS if "SLURM_JOB_ID" in os.environ else USERS_PATIENCE_SECONDS
    if cluster is not None:
        from hpcmfp.batch.slurm.profile import Profile

        profile = Profile(load(cluster), out.resolve(), study.holds_gil)
        profile.try_out(submitting=False, patience=patience)
    store = open_store(study, out)
    if is_answered(study, store):
        return store.attributes["result"]
    refuse_if_queued(store, OUTAGE_SECONDS if profile else patience)
    with journal.claim(store.path) as ours:
        if profile:
            compute_on_slurm(study, store, ours, profile, clock)
        elif client is not None:
            compute(study, store, ours, lambda: nullcontext(Pool(client)), clock)
        else:
            compute(study, store, ours, partial(local_pool, workers, study.holds_gil, ours), clock)
        return store.attributes["result"]

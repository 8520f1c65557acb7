"""A scheduler here, for workers on SLURM's nodes."""

import logging
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Scheduler, SpecCluster
from distributed.security import Security

from hpcmfp.batch.clusters import SCHEDULER_OPTIONS, Pool, connect
from hpcmfp.batch.journal import Journal
from hpcmfp.batch.slurm.allocation import Allocation
from hpcmfp.batch.slurm.elastic import Elastic
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.errors import InputError


def own_folder(folder: Path) -> Path:
    """Whoever owns the folder could swap the keys and configs in it."""
    folder.mkdir(0o755, parents=True, exist_ok=True)
    if folder.stat().st_uid not in (os.getuid(), 0):
        raise InputError(f"{folder} belongs to another user. Move it aside, or choose another place.")
    return folder


@contextmanager
def _keys(folder: Path) -> Iterator[Security]:
    """A fresh certificate, in files that workers can read on a shared file system."""
    own_folder(folder.parent)
    shutil.rmtree(folder, ignore_errors=True)  # a killed driver's
    folder.mkdir(0o700)
    try:
        made = Security.temporary()
        key = folder / "key.pem"
        certificate = folder / "cert.pem"
        for file, text in (key, made.tls_worker_key), (certificate, made.tls_worker_cert):
            file.touch(0o600)
            file.write_text(text)
        yield made
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _cluster(profile: Profile, security: Security) -> SpecCluster:
    theirs = profile["scheduler_options"] or {}
    place = {"interface": profile["interface"]} if profile["interface"] else {"host": socket.gethostname()}
    ours = {"protocol": "tls://", "security": security, "scheduler_file": str(profile.keys / "scheduler.json")}
    options = SCHEDULER_OPTIONS | ({} if {"host", "interface"} & theirs.keys() else place) | theirs | ours
    options["dashboard"] = False  # whatever the profile says, the pages are served only behind their token
    try:
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options}, security=security, silence_logs=logging.CRITICAL
        )
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The cluster profile cannot be used: {error}") from error


@contextmanager
def slurm_pool(profile: Profile, journal: Journal) -> Iterator[Pool]:
    profile.logs.mkdir(0o755, parents=True, exist_ok=True)
    journal.record.logs = str(profile.logs)
    journal.record.keys = str(profile.keys)
    journal.save()  # before there is anything for `cancel` to clear away
    with _keys(profile.keys) as security, connect(lambda: _cluster(profile, security)) as client:
        pool = (Elastic if profile.elastic else Allocation)(client, journal, profile)
        try:
            yield pool
        except BaseException as error:
            pool.close(handing_over=isinstance(error, KeyboardInterrupt))
            raise
        pool.close(handing_over=False)

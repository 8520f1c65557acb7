"""Where compiled kernels are kept."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding
import numba
import platformdirs


def _fingerprint(package: Path) -> str:
    """Of this source and CPU: numba notices neither a changed callee nor another node's writes."""
    host = llvmlite.binding.get_host_cpu_features().flatten()
    target = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.ENABLE_AVX
    digest = hashlib.sha256(repr((numba.__version__, host, target)).encode())
    numerics = Path(__file__).parent
    science = next((parent for parent in package.parents if parent.parent == numerics.parent), package)
    for source in sorted({*numerics.rglob("*.py"), *science.rglob("*.py")}):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _usual_base() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("hpcmfp"))


def _temporary_base() -> Path:
    """For nodes where home is read-only. The cache holds code, so no other user may be able to write to it."""
    base = Path(tempfile.gettempdir(), f"hpcmfp-kernels-{os.getuid()}")
    base.mkdir(0o700, exist_ok=True)
    found = base.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{base} is not private")
    return base


@cache
def cache_folder(package: Path) -> str | None:
    """None if no place can be written to. numba would then fall back on one that ignores the fingerprint."""
    name = _fingerprint(package)
    for base in _usual_base, _temporary_base:
        with suppress(OSError):
            folder = base() / name
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
    return None

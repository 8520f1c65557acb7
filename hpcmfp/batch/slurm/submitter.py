"""Submit worker jobs at a pace, and in numbers, that the site accepts."""

import time
from collections.abc import Iterator

from hpcmfp.batch.slurm import commands as slurm
from hpcmfp.batch.slurm.calls import NoAnswer
from hpcmfp.batch.slurm.profile import Profile
from hpcmfp.errors import RunError

_SMALLEST_ARRAY = 4  # fewer jobs are no burden on the controller
_LARGEST_ARRAY = 1000  # SLURM's default limit
_LONGEST_PAUSE_SECONDS = 300.0


class Submitter:
    def __init__(self, profile: Profile) -> None:
        self._store = profile.store
        self._script = profile.worker_job().job_script()
        self._array_script = profile.worker_job(array=True).job_script()
        self._pauses = 0
        self._ready_at = time.monotonic()

    @property
    def ready(self) -> bool:
        return time.monotonic() >= self._ready_at

    def pause(self) -> None:
        """For twice as long each time: a bad node or a full queue should not be tried again at once."""
        self._ready_at = time.monotonic() + min(2.0 ** min(self._pauses, 20), _LONGEST_PAUSE_SECONDS)
        self._pauses += 1

    def shorten_pauses(self) -> None:
        self._pauses = 0

    def submit(self, count: int) -> Iterator[str]:
        """The ids of that many new jobs. Raises RunError once SLURM takes no more."""
        size = _LARGEST_ARRAY
        while count > 0:
            size = min(size, count)
            if size < _SMALLEST_ARRAY:
                yield slurm.submit(self._store, self._script)
                count -= 1
                continue
            try:
                array = slurm.submit(self._store, self._array_script, [f"--array=1-{size}"])
            except NoAnswer:
                raise
            except RunError:  # an array is refused whole, if it passes the limit on arrays or on a user's jobs
                size //= 2
                continue
            yield from (f"{array}_{index}" for index in range(1, size + 1))
            count -= size

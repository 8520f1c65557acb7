"""What the runner needs from any kind of study."""

from typing import Any, Protocol, runtime_checkable

from hpcmfp.batch.engine import Engine
from hpcmfp.batch.store.store import Round, Store, Variable


class Study(Protocol):
    """Making one checks the config and reads the data, so that bad input costs no cluster time."""

    config: dict[str, Any]  # resolved, for the record
    identity: dict[str, Any]  # all that the stored chunks depend on
    holds_gil: bool

    def is_answered_by(self, stored_config: dict[str, Any]) -> bool:
        """Whether a result made under that config, of the same identity, is this study's result too."""

    def outline(self) -> list[Round]:
        """Rounds of the size and cost that the study expects. Their chunks can be timed without a store.

        Rounds share a stage if their groups have the same parent. The stages follow one another.
        """

    def compute(self, engine: Engine) -> tuple[dict[str, Any], dict[str, Variable]]:
        """Fill the store, and return the result as strict JSON and as arrays."""


@runtime_checkable
class MemoryHungry(Protocol):
    """A study that needs much more memory than its rounds show, as for emulators."""

    def memory(self) -> dict[str, int]:
        """`driver_bytes`; `worker_bytes`, held once by each worker process; and `task_bytes`, for each running task."""


@runtime_checkable
class Growing(Protocol):
    """A study that can be added to, so that its identity leaves out some of what its chunks depend on."""

    def check_store(self, store: Store) -> None:
        """Refuse a store of the same identity that this study cannot go on from."""

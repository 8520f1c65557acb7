"""The engine's own costs, on tasks that compute nothing. A fill has three rounds, each with four outputs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

FILLS, ROUNDS, CHUNKS, OUTPUTS = 10, 3, 30, 4


@contextmanager
def timed(what: str, count: int = 1) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{what}: {1000 * cpu / count:.2f} ms of CPU time, {1000 * wall / count:.2f} ms of wall time")


def main(folder: Path) -> None:
    with timed("imports"):
        from hpcmfp.batch import journal
        from hpcmfp.batch.engine import Engine
        from hpcmfp.batch.local import local_pool
        from hpcmfp.batch.store.store import Output, Round, Store, Variable

    outputs = {f"y{index}": Output(("row", "column"), (8,), "") for index in range(OUTPUTS)}
    variables = {name: Variable(("row",), np.arange(9.0), "") for name in outputs}

    def rounds(stage: str, chunks: int) -> list[Round]:
        def compute(rows: range, checkpoint: object) -> dict[str, np.ndarray]:
            return {name: np.ones((len(rows), 8)) for name in outputs}

        return [Round(f"{stage}/round{index}", chunks, 1, outputs, compute) for index in range(ROUNDS)]

    with ExitStack() as stack:
        with timed("start"):
            store = Store.create(folder / "store", {}, {})
            ours = stack.enter_context(journal.claim(store.path))
            engine = stack.enter_context(Engine(store, ours, partial(local_pool, 2, False, ours)))
            engine.map("first", abs, [0])
        with timed("a fill of one chunk for each round", FILLS):
            for fill in range(FILLS):
                engine.fill("small", rounds(f"small{fill}", 1))
        with timed("a chunk", FILLS * ROUNDS * CHUNKS):
            for fill in range(FILLS):
                engine.fill("large", rounds(f"large{fill}", CHUNKS))
        with timed("reading a chunk of one output", ROUNDS * CHUNKS):
            for work in rounds("large0", CHUNKS):
                store.read(work.group, "y0")
        with timed("keeping four arrays"):
            store.keep("kept", variables, {})
        with timed("finishing"):
            engine.verify()
            store.finish({}, variables, {})
        with timed("shutting down"):
            stack.close()
    with timed("checking the store"):
        store.result()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

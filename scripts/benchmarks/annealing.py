"""The default estimator through the command line, on one worker.

python -m scripts.benchmarks.annealing references   two movies of ../shared/reference/sip, beside the literal algorithm
python -m scripts.benchmarks.annealing pinned       those of its folder `pinned`, beside their bounds
python -m scripts.benchmarks.annealing scaling      600 and 6,000 events: CPU time, and the critical path
python -m scripts.benchmarks.annealing messy        the first tenth of a messy movie, and the plan for all of it
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from hpcmfp.percolation import Lattice, Model, Movie, Simulator
from hpcmfp.readers.movies import read_movie
from hpcmfp.studies.evidence.movies.simulation import write_movie
from scripts.benchmarks.kernel import literal_seconds
from scripts.benchmarks.literal import Literal
from scripts.benchmarks.movies import CELL, models, simulated, true_field
from scripts.benchmarks.processes import hpcmfp, json_of
from scripts.benchmarks.whole_movie import MESSY, messy_movie

REFERENCES = Path("../shared/reference/sip").resolve()
TALL_CELL = Lattice((1200, 250), [1185, 125])  # whose top the gas does not reach


def write_config(folder: Path, movie: Path | Movie, model: dict[str, Any], lattice: Lattice = CELL) -> Path:
    if isinstance(movie, Movie):
        write_movie(folder / "movie.npz", movie)
    path = str(movie) if isinstance(movie, Path) else "movie.npz"
    config = {"seed": 1, "movie": {"path": path, "source": list(lattice.position(lattice.sources[0]))}, "model": model}
    (folder / "study.toml").write_text(tomli_w.dumps(config))
    return folder / "study.toml"


def run(name: str, movie: Path | Movie, lattice: Lattice = CELL, **model: Any) -> float:
    """Returns the CPU seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch) / "store"
        usage = hpcmfp("run", write_config(Path(scratch), movie, model, lattice), "--out", store, "--workers", 1)
        result, status = json_of("report", store), json_of("status", store)
    print(f"{name}, {result['events']:,} events: {usage}; critical path {status['critical_path_seconds']:.1f} s")
    for found in result["models"]:
        value = f"{found['log_evidence']:.1f} +/- {found['uncertainty']:.1f}"
        print(f"  {found['label']}: {value}, converged {found['converged']}, {found['sweeps']:,} sweeps", flush=True)
    return usage.cpu_seconds


def references() -> None:
    for path in sorted(REFERENCES.glob("annealed-*.npz"), reverse=True):
        literal = Literal(read_movie(path), CELL, models(reinvasion=False))
        before = literal_seconds(literal)
        ours = run(path.stem, path, reinvasion=False)
        theirs = 7000 * (before + literal_seconds(literal)) / 2
        print(f"  reference {np.load(path)['log_evidence']}; literal {theirs:.0f} CPU s, x {theirs / ours:.1f}")


def pinned() -> None:
    for path in sorted(REFERENCES.glob("pinned/*.npz")):
        case = np.load(path)
        run(path.stem, path, c=15, stray_rate=float(case["stray_rate"]), mobility=float(case["mobility"]))
        print(f"  bounds {case['lower']} to {case['upper']}")


def scaling() -> None:
    for name, lattice in ("growth in a tall cell", TALL_CELL), ("growth in the paper's cell", CELL):
        simulator = Simulator(lattice, Model(reinvasion=False), true_field(1, lattice))
        for events in 600, 6000:
            run(name, simulator.run([1] * events, 1), lattice, reinvasion=False)


def messy() -> None:
    whole = messy_movie()
    with tempfile.TemporaryDirectory() as scratch:
        plan = json_of("plan", write_config(Path(scratch), whole, MESSY))
    print(f"The whole is predicted at {plan['core_hours']:.1f} core hours, with a critical path of", end=" ")
    print(f"{plan['critical_path_seconds']:.0f} s", flush=True)
    run("its first tenth", Movie.from_frames(islice(whole.frames(), 1001)), **MESSY)


if __name__ == "__main__":
    run("to compile", simulated([2] * 5, 1), c=15)
    for name in sys.argv[1:]:
        {"references": references, "pinned": pinned, "scaling": scaling, "messy": messy}[name]()

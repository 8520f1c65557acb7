"""CPU time for an hourly year of FUSE at Pontbren, beside cfuse: `pip install --no-deps cfuse` first."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcmfp import fuse
from hpcmfp.config import load, validate
from hpcmfp.forcing.series import ForcingSection, load_forcing
from scripts.benchmarks.kernel import best_time
from scripts.benchmarks.processes import hpcmfp, python

STUDY = Path(__file__).parents[2] / "configs/pontbren-ensemble.toml"
SETS, HOURS = 1000, 8760

# cfuse's switches for structure 17, and its columns for the parameters. The rest are unused, apart from the last,
# which is its default smoothing.
_CFUSE_SWITCHES = {"upper_arch": 1, "lower_arch": 1, "baseflow": 2, "percolation": 1, "surface_runoff": 1}
_CFUSE_SWITCHES |= {"evaporation": 0, "interflow": 0, "enable_snow": False}
_CFUSE_COLUMNS = {"maxwatr_1": 0, "maxwatr_2": 1, "fracten": 2, "percrte": 6, "percexp": 7, "baserte": 12}
_CFUSE_COLUMNS |= {"qb_powr": 13, "axv_bexp": 18, "timedelay": 21}


def draw(structure: int, sets: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(structure)
    return {name: random.uniform(*bounds, sets) for name, bounds in fuse.ranges(structure).items()}


def cfuse_run(parameters: dict[str, np.ndarray], rain: np.ndarray, pet: np.ndarray) -> Callable[[], np.ndarray]:
    import cfuse_core

    table = np.full((SETS, cfuse_core.NUM_PARAMETERS), 0.5, np.float32)
    table[:, -1] = 0.01
    for name, column in _CFUSE_COLUMNS.items():
        table[:, column] = parameters[name]
    upper, share = parameters["maxwatr_1"], parameters["fracten"]
    start = np.zeros((SETS, cfuse_core.get_num_active_states(_CFUSE_SWITCHES)), np.float32)
    start[:, :3] = np.column_stack([share * upper, (1 - share) * upper, parameters["maxwatr_2"]]) / 4
    forcing = np.column_stack([rain, pet, np.full(HOURS, 10.0)]).astype(np.float32)
    return lambda: cfuse_core.run_fuse_batch(start, forcing, table, _CFUSE_SWITCHES, 1 / 24)[1].T


def quantiles(values: np.ndarray) -> str:
    return "median {:.2g}, 99% {:.2g}, worst {:.2g}".format(*np.quantile(values, [0.5, 0.99, 1]))


def against_cfuse(weather: dict) -> None:
    parameters = draw(17, SETS)
    peer = cfuse_run(parameters, weather["rain"], weather["pet"])
    pairs = [(best_time(lambda: fuse.simulate(17, parameters, **weather), 1), best_time(peer, 1)) for _ in range(3)]
    ours, theirs = np.min(pairs, axis=0) * 1e3 / SETS
    print(f"Structure 17: hpcmfp {ours:.3f} ms, cfuse {theirs:.3f} ms, ratio {theirs / ours:.2f}")
    unrouted = {"q_tdh": "no_routing"}
    exact = fuse.simulate(unrouted, parameters, **weather, tolerance=1e-7)["discharge"].values
    for name, flow in ("hpcmfp", fuse.simulate(unrouted, parameters, **weather)["discharge"].values), ("cfuse", peer()):
        print(f"  {name}, unrouted, rms error over sd: {quantiles((flow - exact).std(axis=1) / exact.std(axis=1))}")
    one = {name: values[0] for name, values in parameters.items()}
    print(f"  one run: {best_time(lambda: fuse.simulate(17, one, **weather), 20) * 1e3:.2f} ms")


def every_structure(weather: dict) -> None:
    """Even ids repeat the odd ones."""
    sets, ids = 16, range(1, 1249, 2)
    draws = {structure: draw(structure, sets) for structure in ids}
    times = np.array([best_time(lambda i=i: fuse.simulate(i, draws[i], **weather), 1) for i in ids]) * 1e3 / sets
    print(f"Every structure, in ms: 17 {times[ids.index(17)]:.2f}, {quantiles(times)} (id {ids[times.argmax()]})")


def errors(weather: dict) -> None:
    daily = {name: weather[name].reshape(-1, 24).mean(axis=1) for name in ("rain", "pet")} | {"step_days": 1.0}
    for name, forcing in ("hourly", weather), ("daily", daily):
        found = []
        for structure in range(1, 1249, 10):
            runs = (fuse.simulate(structure, draw(structure, 8), **forcing, tolerance=t) for t in (1e-3, 1e-6))
            usual, exact = (run["discharge"].values for run in runs)
            found.extend(np.abs(usual - exact).max(axis=1) / exact.max(axis=1))
        print(f"Largest error over the peak, {name}, {len(found)} runs: {quantiles(np.array(found))}")


def commands() -> None:
    with tempfile.TemporaryDirectory() as folder:
        print("The talk's experiment:", hpcmfp("run", STUDY, "--out", f"{folder}/all", "--workers", 2))
        alone = "--set", "perturbations.count_alone=0"
        print("  without sources' shares:", hpcmfp("run", STUDY, "--out", f"{folder}/few", "--workers", 2, *alone))
        os.environ["NUMBA_CACHE_DIR"] = f"{folder}/cache"
        values = {name: high for name, (_, high) in fuse.ranges(17).items()}
        script = f"import hpcmfp; hpcmfp.fuse.simulate(17, {values}, rain=[1], pet=[1], step_days=1)"
        print("A first run from Python:", python("-c", script), "- and the next:", python("-c", script))


if __name__ == "__main__":
    year = load_forcing(validate(ForcingSection, load(STUDY)["forcing"]))
    pontbren = {"rain": year.rain[:HOURS], "pet": year.pet[:HOURS], "step_days": year.step_days}
    if "commands" in sys.argv or len(sys.argv) == 1:
        commands()  # first, as a child's peak memory is at least its parent's
    for part in against_cfuse, every_structure, errors:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(pontbren)

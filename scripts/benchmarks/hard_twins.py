"""Twin experiments with simulators that are noisy or that fail, at default settings.

python -m scripts.benchmarks.hard_twins [COUNT [epidemic | table | corner ...]]

Each twin draws its truth from where the simulator works. The system is one more run, and is observed with error.
An input truly matches if the simulator's exact mean and variance there put every observation within 3 sd.
"""

import contextlib
import io
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import numpy as np
import pandas
from distributed import Client

import hpcmfp
from hpcmfp.bayes_linear import latin_hypercube

PROBES, PEOPLE = 3000, 1000


def outbreak(contact, recovery, waning, rng):
    """A chain binomial SIRS epidemic in daily steps, from ten cases. Some die out at once."""
    infected = np.full(np.shape(contact), 10)
    susceptible = PEOPLE - infected
    cases = {}
    for day in range(1, 41):
        caught = rng.binomial(susceptible, -np.expm1(-contact * infected / PEOPLE))
        lapsed = rng.binomial(PEOPLE - susceptible - infected, -np.expm1(-waning))
        infected = infected + caught - rng.binomial(infected, -np.expm1(-recovery))
        susceptible = susceptible - caught + lapsed
        cases[day] = infected
    return {"early": cases[10], "late": cases[25], "next": cases[40]}


def epidemic(contact, recovery, waning, seed):
    return outbreak(contact, recovery, waning, np.random.default_rng(seed))


def noisy(a, b, c, rng):
    """Its noise grows fivefold across the box."""
    sd = 0.03 + 0.12 * a
    means = {
        "early": np.sin(5 * a) + b**2 + 0.3 * c,
        "late": np.cos(4 * b) * (1 + c) / 2 + a,
        "next": a * b + np.sin(3 * c),
    }
    return {name: rng.normal(mean, sd) for name, mean in means.items()}


def corner(a, b, c, rng=None):
    """It fails in a sixth of the box, and `next` steepens towards there."""
    outputs = {"early": a + b + 0.3 * np.sin(4 * c), "late": a * c + np.exp(-2 * b), "next": np.exp(2 * a * b) + c}
    return {name: np.where((a > 0.6) & (b > 0.6), np.nan, values) for name, values in outputs.items()}


UNIT = dict.fromkeys("abc", (0, 1))
# The simulator, its inputs, the measurement sd, and the runs that give its moments.
CASES = {
    "epidemic": (outbreak, {"contact": (0.15, 0.6), "recovery": (0.05, 0.2), "waning": (0, 0.05)}, 5.0, 400),
    "table": (noisy, UNIT, 0.05, 2000),
    "corner": (corner, UNIT, 0.03, 1),
}


@cache
def moments(case):
    """Points of the box, and the outputs' mean and variance there by brute force."""
    simulate, inputs, _, repeats = CASES[case]
    rng = np.random.default_rng(0)
    points = rng.uniform(*np.transpose([*inputs.values()]), (PROBES * (100 if repeats == 1 else 1), len(inputs)))
    found = simulate(*np.repeat(points.T[:, :, None], repeats, axis=2), rng)
    runs = np.array([found["early"], found["late"]])
    return points, runs.mean(axis=2).T, runs.var(axis=2).T


def _simulator(case, folder, rng):
    if case != "table":
        return {"function": epidemic if case == "epidemic" else corner, "vectorised": True}
    x = np.repeat(latin_hypercube(100, 3, rng), 5, axis=0)
    pandas.DataFrame(dict(zip(UNIT, x.T, strict=True)) | noisy(*x.T, rng)).to_csv(folder / "runs.csv", index=False)
    return {"path": folder / "runs.csv"}


def twin(case, number, client):
    """Whether the truth survives, the shares of the true matches lost and of the box left, and the error in sd."""
    simulate, inputs, error, _ = CASES[case]
    rng = np.random.default_rng([number, 2**31])
    system = {"next": np.nan}
    while np.isnan(system["next"]):
        truth = rng.uniform(*np.transpose([*inputs.values()]))
        system = simulate(*truth, rng)
    observed = rng.normal([system["early"], system["late"]], error)
    outputs = {
        name: {"observed": z, "measurement_sd": error} for name, z in zip(system, observed.tolist(), strict=False)
    }
    with TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        config = {"study": "history_match", "seed": number, "simulator": _simulator(case, Path(name), rng)}
        config |= {"inputs": inputs, "outputs": outputs | {"next": {"forecast": True}}}
        result = hpcmfp.run(config, Path(name) / "out.zarr", client=client)
        region = hpcmfp.load_region(result.store)
    points, mean, variance = moments(case)
    matching = ((observed - mean) ** 2 <= 9 * (variance + error**2)).all(axis=1)
    lost = np.sum(~region.contains(points[matching])) / max(matching.sum(), 1)
    forecast = result["forecast"]["next"]
    miss = (system["next"] - forecast["expectation"]) / forecast["sd"] if forecast["sd"] else np.inf
    return region.contains(truth)[0], lost, result["waves"][-1]["volume"], matching.mean(), miss


@contextlib.contextmanager
def one_thread():
    """A client that many studies can share. Dask's profiler is off, as it can hang Python 3.11."""
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "protocol": "tcp://", "host": "127.0.0.1"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        Client(set_as_default=False, **options, **addresses) as client,
    ):
        yield client


def main(count=50, *cases):
    print("| simulator | truth survives | true matches lost | at worst | share left | truly matching | within 2 sd |")
    with one_thread() as client:
        for case in cases or CASES:
            survives, lost, left, matching, miss = np.transpose([twin(case, one, client) for one in range(int(count))])
            print(
                f"| {case} | {survives.sum():.0f} | {lost.mean():.2%} | {lost.max():.1%} | {left.mean():.3f} "
                f"| {matching.mean():.3f} | {np.sum(np.abs(miss) <= 2)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

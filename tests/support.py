import contextlib
import io
import json
import os
import re
import shlex
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
import psutil
import pytest

from hpcmfp import fuse
from hpcmfp.cli import main
from hpcmfp.numerics.counter_random import Stream
from hpcmfp.percolation import Fields, Lattice, Model, Movie, Scorer, Simulator, make_plan

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def require(available, reason):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def hpcmfp(*arguments):
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main(list(map(str, arguments)))
    signal.signal(signal.SIGTERM, handler)
    return Outcome(code, out.getvalue(), err.getvalue())


def succeed(*arguments):
    outcome = hpcmfp(*arguments)
    assert outcome.code == 0, outcome.err
    return outcome.out


def as_json(*arguments):
    return json.loads(succeed(*arguments, "--json"), parse_constant=pytest.fail)


def refusal(*arguments):
    outcome = hpcmfp(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    return outcome.err


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_commands(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        succeed(*shlex.split(line, comments=True)[1:])


def true_field(lattice, seed=0):
    return Fields(seed=seed, stream=Stream.SIMULATED_FIELD).member(Model().medium, lattice, 0)


def simulated(model, steps, seed=0, shape=(30, 21), block_mm=2.0):
    """A lattice, its field and a movie."""
    lattice = Lattice(shape, [shape[0] - 3, *(size // 2 for size in shape[1:])], block_mm=block_mm)
    field = true_field(lattice, seed)
    return lattice, field, Simulator(lattice, model, field).run(steps, seed)


def last_gap(movie):
    return Movie.from_frames(movie.to_array()[-2:])


def score(movie, lattice, model, field, state_budget=2**18, beam_width=None, members=1):
    plan = make_plan(movie, lattice, model.rules, state_budget)
    values = Scorer(plan, [model], Fields(field), beam_width).log_likelihood(range(members))[:, 0]
    return values if members > 1 else values[0]


def write_study(steps=(2,) * 10, estimator='method = "plain"\nmembers = 64', **settings):
    """study.toml, movie.npy and field.npy in the working directory."""
    lattice, field, movie = simulated(Model(**settings), list(steps), block_mm=1.0)
    np.save("movie.npy", movie.to_array())
    np.save("field.npy", field)
    model = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    Path("study.toml").write_text(
        f'study = "evidence"\nseed = 1\n[movie]\npath = "movie.npy"\nsource = [27, 10]\n'
        f"[model]\nc = [5, 15, 100]\n{model}[estimator]\n{estimator}\n"
    )
    return lattice, field, movie


def write_ensemble(perturbed=True):
    """study.toml and forcing.csv in the working directory. The flow has a gap of two days."""
    rain, pet = fuse.generate_weather(480, 0.25)
    data = pandas.DataFrame({"rain": rain, "pet": pet}, pandas.date_range("2001-01-01", periods=480, freq="6h")).round(
        3
    )
    data["flow"] = (0.3 + data["rain"].ewm(halflife=4).mean() / 2).round(3)
    data.loc["2001-03-10":"2001-03-11", "flow"] = np.nan
    data.to_csv("forcing.csv", index_label="time")
    series = "".join(f'{name} = {{column = "{name}", units = "mm/day"}}\n' for name in data)
    Path("study.toml").write_text(f"""
        study = "ensemble"
        seed = 2
        design.sets = 5
        {"perturbations = {count = 12, count_alone = 6}" * perturbed}
        [forcing]
        path = "forcing.csv"
        {series}
        [fuse]
        structure = [17, 426]
        parameters = {{maxwatr_1 = [40, 90], timedelay = 0.7}}
        [outputs]
        peak = {{statistic = "log_max", start = 2001-03-01, end = 2001-03-31}}
        total = {{statistic = "total", start = 2001-03-01, end = 2001-03-31}}
        nse.statistic = "nse"
        kge.statistic = "KGE"
    """)
    return data


KNOWN_FIELD = "fields.kind=fixed", "fields.path=field.npy"


def listening_addresses(processes):
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {
                socket.laddr.ip for socket in process.net_connections() if socket.status == psutil.CONN_LISTEN
            }
    return addresses

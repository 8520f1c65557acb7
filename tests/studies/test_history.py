"""History matches of users' own simulators, through the command line."""

import shutil
import sys
from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import hpcmfp
from hpcmfp.batch.store.store import Store
from hpcmfp.bayes_linear import Emulator, latin_hypercube
from hpcmfp.config import load
from hpcmfp.studies.history.finished import _holes
from hpcmfp.studies.history.function import Function
from hpcmfp.studies.history.host import RunFailed
from hpcmfp.studies.history.program import read_outputs
from hpcmfp.studies.history.saved import load_region
from hpcmfp.studies.history.targets import _internal_sd
from hpcmfp.studies.runner import make_study
from tests.support import as_json, refusal, succeed

MODEL = """
import math, random

def simulate(a, b, perturbation=None, magnitude=1.0):
    if a > 0.9:
        raise ArithmeticError("the solver diverged")
    noise = 0 if perturbation is None else 0.02 * (1 + a) * magnitude * random.Random(perturbation).gauss(0, 1)
    return {"ring": a**2 + b**2 + noise, "wave": math.sin(3 * a) - b, "flat": 7, "next": a + b + 2 * noise}

def coarse(a, b):
    return {name: 0.9 * value + 0.05 * a for name, value in simulate(a, b).items()}
"""
OUTPUTS = """
[inputs]
a = [0, 1]
b = [0, 1]
[outputs]
ring = { observed = 0.52, measurement_sd = 0.01 }
wave = { observed = 0.33, measurement_sd = "10%" }
flat = { observed = 9, measurement_sd = 0.1 }
next = { forecast = true, observed = 1.0, external_sd = 0.01 }
"""
TRUTH = np.array([[0.4, 0.6]])


def write(simulator, rest="", outputs=OUTPUTS):
    Path("study").mkdir(exist_ok=True)
    Path("study/model.py").write_text(MODEL)
    Path("study/match.toml").write_text(f'study = "history_match"\n[simulator]\n{simulator}\n{outputs}\n{rest}')


def run(*settings, out="out.zarr"):
    succeed("run", "study/match.toml", "--out", out, "--workers", 1, "--set", "match.sample=20000", *settings)
    return as_json("report", out)


def refused(*settings):
    return refusal("run", "study/match.toml", "--out", "out.zarr", "--set", "match.sample=20000", *settings)


def outputs(x):
    a, b = x.T
    return {"ring": a**2 + b**2, "wave": np.sin(3 * a) - b, "flat": 7 + 0 * a, "next": a + b}


def write_table(x, rest="", **changed):
    write('path = "runs.csv"', rest)
    columns = {"a": x[:, 0], "b": x[:, 1]} | outputs(x) | changed
    np.savetxt(
        "study/runs.csv", np.transpose([*columns.values()]), delimiter=",", header=",".join(columns), comments=""
    )


def exact_share(ring_sd=0.01, wave_sd=np.inf):
    found = outputs(np.random.default_rng(0).random((400_000, 2)))
    return np.mean((np.abs(found["ring"] - 0.52) <= 3 * ring_sd) & (np.abs(found["wave"] - 0.33) <= 3 * wave_sd))


def design(count=60):
    return latin_hypercube(count, 2, np.random.default_rng(0))


def test_a_function_with_failures_experiments_and_a_forecast(browser):
    waves = """
[[waves]]
outputs = ["ring", "flat"]
experiments = 8
[[waves]]
outputs = ["ring", "wave"]
runs = 12
fast_runs = 40
experiments = 12
magnitude = [0.5, 1.5]
"""
    write('function = "model.py:simulate"\nfast = "model.py:coarse"\nperturbations = 60', waves)
    result = run()
    first, second = result["waves"]
    assert first["failed_runs"] == 5 and "the solver diverged" in first["failure"]
    assert first["outputs"]["flat"]["status"] == "constant" and second["outputs"]["ring"]["linked"]
    variances = first["outputs"]["ring"]["variances"]
    assert variances["internal"] ** 0.5 == pytest.approx(0.037, rel=0.25)
    assert first["non_implausible_fraction"] == pytest.approx(exact_share(variances["total"] ** 0.5), rel=0.05)
    assert 0 < second["non_implausible_fraction"] < first["non_implausible_fraction"] / 3

    region = load_region("out.zarr")
    assert region.contains(np.array([[0.4, 0.6, 1.0], [0.4, 0.7, 1.4], [0.4, 0.7, 0.5]])).tolist() == [
        True,
        False,
        False,
    ]
    internal = region.cuts[1].targets["ring"].discrepancy(np.array([[0.4, 0.6, 0.6], [0.4, 0.6, 1.4]]))[0]
    assert (internal[1] / internal[0]) ** 0.5 == pytest.approx(1.4 / 0.6, rel=0.15)
    runs = xarray.open_zarr("out.zarr", group="wave2/runs")
    assert region.cuts[0].keeps(runs["x"].values).all()
    assert region.contains(hpcmfp.load("out.zarr").to_xarray()["next_design"].values).all()
    xarray.open_datatree("out.zarr", engine="zarr").to_netcdf("out.nc")
    with xarray.open_datatree("out.nc") as tree:
        assert tree["wave2/experiments"]["x"].shape == (720, 3)
    forecast = result["forecast"]["next"]
    assert forecast["covered"] and forecast["adjusted_by"] == ["ring", "wave"] and forecast["sd"] < 0.1

    printed = succeed("report", "out.zarr", "--html", "page.html", "--tables", "tables")
    assert "flat rules nothing out: it was 7 in every run, against 9 observed" in printed
    page = browser.new_page()
    page.goto(Path("page.html").resolve().as_uri())
    assert page.locator("img").count() >= 9 and len(Path("tables/next-design.csv").read_text().splitlines()) == 51


def test_one_odd_experiment_does_not_set_the_internal_sd_everywhere():
    x = design(40)
    sds = 0.05 + 0.1 * x[:, 0] + 1e-4 * np.sin(9 * x[:, 1])
    emulator = Emulator.fit(x, sds, [[0, 1]] * 2)
    odd = emulator.held_out.simulated + 0.1 * (np.arange(40) == 0)
    surprised = replace(emulator, held_out=emulator.held_out._replace(simulated=odd))
    kept = _internal_sd("y", sds, surprised)
    assert not kept.valid and kept.predict([0.5, 0.5])[0] == pytest.approx(0.1, abs=0.001)
    useless = replace(emulator, held_out=emulator.held_out._replace(simulated=odd + 1))
    assert _internal_sd("y", sds, useless) == sds.max()


def test_a_command_gives_what_the_function_would():
    program = "import sys\nfrom model import simulate\nprint(simulate(*map(float, sys.argv[1:])))"
    write(f'command = ["{sys.executable}", "-S", "program.py", "{{a}}", "{{b}}"]', "[[waves]]\nruns = 20")
    Path("study/program.py").write_text(program)
    wave = run()["waves"][0]
    runs = xarray.open_zarr("out.zarr", group="wave1/runs")
    x, y = runs["x"].values, runs["y"].values
    np.testing.assert_allclose(y, np.where(x[:, :1] > 0.9, np.nan, np.transpose([*outputs(x).values()])))
    assert "the solver diverged" in wave["failure"] and load_region("out.zarr").contains(TRUTH)


def test_only_a_history_match_has_a_region():
    Store.create(Path("other.zarr"), {"study": "ensemble"}, {})
    with pytest.raises(hpcmfp.InputError, match="no history match"):
        load_region("other.zarr")


def identity(simulator=None):
    if simulator:
        write(simulator)
    return make_study(load("study/match.toml")).identity


def test_another_function_of_the_same_file_is_another_study():
    assert identity('function = "model.py:simulate"') == identity() != identity('function = "model.py:coarse"')


@pytest.mark.parametrize("word", ["model.py", "{folder}/model.py", "--model={folder}/model.py"])
def test_a_change_to_a_file_that_a_command_names_is_another_study(word):
    before = identity(f'command = "echo {word} /dev/stdin /dev/zero {"x" * 300}"')
    assert identity() == before
    Path("study/model.py").write_text("changed")
    assert identity() != before


def test_when_every_run_fails_they_are_run_again_once_it_is_mended(monkeypatch):
    script = 'test -n "$LICENCE" || { echo no licence >&2; exit 3; }\ncase $1 in 0.9*) sleep 60;; esac\necho $1'
    one = "[inputs]\na = [0, 1]\n[outputs]\ny = { observed = 0.5, measurement_sd = 0.05 }\n[[waves]]\nruns = 10"
    write('command = "sh run.sh {a}"\ntimeout_seconds = 1', outputs=one)
    Path("study/run.sh").write_text(script)
    assert "exited with code 3: no licence" in refused()
    monkeypatch.setenv("LICENCE", "1")
    wave = run()["waves"][0]
    assert wave["failed_runs"] == 1 and "timeout_seconds" in wave["failure"]
    assert wave["non_implausible_fraction"] == pytest.approx(0.3, abs=0.01)
    succeed("report", "out.zarr")


@given(
    st.floats(allow_nan=False),
    st.sampled_from(['{{"y": {}, "z":2}}', "y = 0\ny = {}\nz: 2\nxy=4", "hello\n{}, 2", "{}\t2\r\n"]),
)
def test_printed_outputs_are_read_exactly(value, form):
    assert read_outputs(form.format(value), ["y", "z"]) == [value, 2]


@pytest.mark.parametrize("text", ["y = 1,5", "1,5", "", "y = ****", "y = 2\ny = 1.0-100", "y = 2\ny = ****"])
def test_doubtful_print_is_a_failure(text):
    assert read_outputs("y = 1.5D+01", ["y"]) == [15]
    with pytest.raises(RunFailed):
        read_outputs(text, ["y"])


def test_a_table_with_gaps_repeats_and_a_missing_observation():
    x = np.vstack([design(), design()[:9], [[5.0, 5.0]]])
    write_table(x, ring=np.where(np.arange(len(x)) % 9, outputs(x)["ring"], np.nan))
    result = run("outputs.wave.observed=nan")
    assert result["waves"][0]["outputs"]["wave"]["status"] == "not observed"
    assert result["waves"][0]["non_implausible_fraction"] == pytest.approx(exact_share(), rel=0.1)
    assert "used 69 of the table's 70 rows" in succeed("report", "out.zarr", "--no-html")
    blind = run("outputs.wave.observed=nan", "outputs.next.observed=50", out="other.zarr")["forecast"]["next"]
    assert blind["expectation"] == result["forecast"]["next"]["expectation"] and not blind["covered"]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (design() * [1, 0] + [0, 0.5], "b never changes"),
        (np.where(np.arange(20)[:, None] % 2 == [0, 1], design(20), 0.7), "a and b never change together"),
        (design() * [0.5, 1] + [0.5, 0], "none has a low a"),
        (design(99)[:, :1] + design(99) / 10, "none has both a low a and a high b"),
    ],
)
def test_a_table_that_leaves_part_of_the_box_without_runs_is_refused(x, message):
    write_table(x)
    assert message in refused()


@given(st.integers(8, 300), st.integers(1, 12), st.integers(0, 999))
def test_spread_designs_have_no_hole(runs, inputs, seed):
    assert not list(_holes(latin_hypercube(runs, inputs, np.random.default_rng(seed)), list("abcdefghijkl")[:inputs]))


def test_grids_have_no_hole():
    for levels in 3, 5:
        assert not list(_holes(np.indices([levels] * 3).reshape(3, -1).T / (levels - 1), list("abc")))


def test_outputs_are_matched_by_their_whole_names():
    printed = "flow = 1\ngauge 2 flow = 7\npeak flow = 50\nmean  flow = 9"
    assert read_outputs(printed, ["flow", "peak flow", "gauge 2 flow"]) == [1, 50, 7]
    backwards = Function(lambda a: namedtuple("Outputs", "z y")(z=2, y=1), ["y", "z"], together=False)
    assert backwards({"a": 0.0}) == [[1, 2]]


def test_a_precise_forecast_is_printed_with_the_digits_of_its_sd():
    write_table(design(), next=101_325 + outputs(design())["next"])
    forecast = run("outputs.wave.observed=nan", "outputs.ring.measurement_sd=0.1")["forecast"]["next"]
    row = next(line for line in succeed("report", "out.zarr", "--no-html").splitlines() if line.startswith("next"))
    assert float(row.split()[1]) == pytest.approx(forecast["expectation"], abs=forecast["sd"] / 20)


@pytest.mark.slow
def test_an_empty_region_is_a_finding_and_the_last_cut_can_be_made_again():
    write_table(design())
    result = run("outputs.ring.observed=2.5")
    assert result["waves"][0]["non_implausible_fraction"] == 0 and result["forecast"]["next"]["sd"] is None
    assert result["empty"]["output"] == "ring" and result["empty"]["implausibility"] == pytest.approx(50, rel=0.1)
    assert "no input matches ring" in succeed("report", "out.zarr")
    assert run()["waves"][0]["volume"] == pytest.approx(exact_share(wave_sd=0.033), rel=0.15)
    assert run("match.multivariate=true")["waves"][0]["volume"] == pytest.approx(
        np.pi * 11.83 / 36 * exact_share(wave_sd=0.033), rel=0.15
    )


@pytest.mark.slow
def test_waves_can_be_added_and_resumed_but_not_rewritten():
    waves = '[[waves]]\noutputs = "ring"\ncutoff = 20\n', '[[waves]]\noutputs = "wave"\n'
    write_table(design(100), waves[0])
    run()
    write_table(design(100), "".join(waves))
    added = run()
    assert added == run(out="at-once.zarr")
    assert "outputs.ring.measurement_sd = 0.01, not 0.5" in refused("outputs.ring.measurement_sd=0.5")
    shutil.rmtree("out.zarr/wave2/cut")
    assert "Waves so far" in succeed("report", "out.zarr")
    with pytest.raises(hpcmfp.InputError):
        load_region("out.zarr")
    assert run() == added
    write_table(design(100), waves[0])
    assert "more than the config's 1 waves" in refused()
    arguments = "study/match.toml", "--out", "out.zarr", "--set", "match.sample=20000"
    assert "more than the config's 1 waves" in refusal("plan", *arguments)


@pytest.mark.parametrize(
    ("simulator", "settings", "message"),
    [
        ('function = "model.py:simulat"', [], "simulator.function"),
        ('function = "model.py:coarse"', ["simulator.perturbations=9"], "perturbation=None"),
        ('function = "model.py:coarse"', ["inputs.c=[0,1]"], "must take (a, b, c)"),
        ('function = "model.py:coarse"', ["inputs.a=[1,0]"], "lower < upper"),
        ('function = "model.py:coarse"', ["inputs.a=1"], "[lower, upper]"),
        ('path = "data\\runs.csv"', [], "forward slashes"),
        ('function = "model.py:coarse"', ["match.outputs=rings"], "Did you mean 'ring'?"),
        ('function = "model.py:coarse"', ["match.outputs=next"], "its own outcome"),
        ('function = "model.py:coarse"', ["match.experiments=9"], "no perturbations"),
        ('function = "model.py:coarse"', ["match.fast_runs=90"], "no fast version"),
        ('function = "model.py:coarse"', ["match.runs=1000000"], "5000"),
        ('function = "model.py:coarse"', ["outputs.new.observed=1"], "needs measurement_sd"),
        ('function = "model.py:coarse"', ["outputs.ring.observed=inf"], "finite"),
        ('function = "model.py:coarse"', ["outputs.ring.observed=[2,1]"], "outputs.ring.observed"),
        ('function = "model.py:coarse"', ["simulator.loss=next"], "nothing to choose"),
        ('function = "model.py:coarse"', ["decisions.a=[0,1]"], "both [inputs] and [decisions]"),
        ('function = "model.py:coarse"', ["outputs.ring.external_sd=-1"], "5%"),
        ('function = "model.py:coarse"\ncommand = "true"', [], "give one of"),
        ('command = "true {A}"', [], "Did you mean 'a'?"),
        ('command = "model.py {a}"', [], "no program"),
    ],
)
def test_bad_input_is_refused_before_any_run(simulator, settings, message):
    write(simulator)
    assert message in refused(*settings)
    assert not Path("out.zarr").exists()

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import expit, gammainc

from hpcmfp import InputError, fuse
from hpcmfp.fuse import members

RAIN, PET = fuse.generate_weather(120, 1.0, seed=1)
DATES = pandas.date_range("2001-01-01", periods=len(RAIN))
DAILY = {"rain": RAIN, "pet": PET, "step_days": 1.0}
ALL_SOURCES = fuse.Perturbations(*[fuse.Noise(0.3, 8.0)] * 5)


def draw(structure, sets, seed=0):
    """Half from anywhere in the ranges, and half from their corners."""
    random = np.random.default_rng([structure, seed])
    return {
        name: np.where(np.arange(sets) % 2, random.choice(bounds, sets), random.uniform(*bounds, sets))
        for name, bounds in fuse.ranges(structure).items()
    }


def test_the_structure_table(shared):
    table = pandas.read_csv(shared / "reference/fuse/structures.csv")
    assert [(found.id, *found) for found in fuse.structures()] == list(table.itertuples(index=False, name=None))
    assert list(table.columns[1:]) == list(fuse.SWITCHES)


def test_structures_by_name():
    topmodel = {"rferr": "multiplc_e", "arch1": "ONESTATE_1", "arch2": 34, "qsurf": "tmdl_param"}
    assert fuse.structure(topmodel).id == 60
    assert all(fuse.structure(found.names) == found for found in fuse.structures())


@pytest.mark.parametrize("name", ["daily", "hourly"])
@pytest.mark.parametrize(("options", "bound"), [({}, 5e-3), ({"tolerance": 1e-7}, 5e-5)])
def test_reference_runs(shared, name, options, bound):
    known = dict(np.load(shared / f"reference/fuse/{name}.npz"))
    forcing = {"rain": known["P"], "pet": known["E"], "step_days": float(known["dt"])}
    for row, case in enumerate(pandas.read_csv(shared / "reference/fuse/cases.csv").to_dict("records")):
        run = fuse.simulate(case["mid"], case, **forcing, details=True, **options)
        for ours, theirs in ("discharge", "Q_mean"), ("upper_store", "S1"), ("lower_store", "S2"):
            assert np.abs(run[ours].values[0] - known[theirs][row]).max() < bound * known[theirs][row].max(), (
                row,
                ours,
            )


@pytest.mark.parametrize("changes", [{}, {"percrte": 0.01, "axv_bexp": 0.3}], ids=["drained", "saturated"])
def test_against_scipy_on_the_written_out_equations(changes):
    x = {"maxwatr_1": 30, "maxwatr_2": 60, "fracten": 0.3, "percrte": 900, "percexp": 2, "baserte": 3, "qb_powr": 4}
    x |= {"axv_bexp": 1.5} | changes
    tension, free, lower = x["fracten"] * x["maxwatr_1"], (1 - x["fracten"]) * x["maxwatr_1"], x["maxwatr_2"]

    def rates(_, y, rain, pet):
        soaked = rain * max(1 - (y[0] + y[1]) / x["maxwatr_1"], 0) ** x["axv_bexp"]
        passed, down = soaked * expit(100 * y[0] / tension - 95), x["percrte"] * max(y[1] / free, 0) ** x["percexp"]
        over, under = passed * expit(100 * y[1] / free - 95), down * expit(100 * y[2] / lower - 95)
        dried, base = pet * y[0] / tension, x["baserte"] * (y[2] / lower) ** x["qb_powr"]
        deep = (pet - dried) * min(y[2] / (x["fracten"] * lower), 1)
        runoff = rain - soaked + over + under + base
        return soaked - dried - passed, passed - down - over, down - deep - base - under, runoff

    states = [np.array([tension, free, lower, 0]) / 4]
    for forcing in zip(RAIN[:40], PET[:40], strict=True):
        states.append(solve_ivp(rates, (0, 1), states[-1], "LSODA", args=forcing, rtol=1e-8, atol=1e-8).y[:, -1])
    expected = np.diff(np.array(states)[:, 3])
    found = fuse.simulate({"q_tdh": "no_routing"}, x, rain=RAIN[:40], pet=PET[:40], step_days=1.0)["discharge"][0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 * expected.max())


def test_single_precision_powers_move_the_flow_far_less_than_the_tolerance():
    for structure in 17, 60, 342, 426:
        runs = (fuse.simulate(structure, draw(structure, 8), **DAILY, tolerance=t) for t in (1e-5, 0.99999e-5))
        single, double = (run["discharge"].values for run in runs)
        assert 0 < (np.abs(single - double).max(axis=1) / double.max(axis=1)).max() < 1e-5


def imbalance(run, initial):
    losses = run["discharge"] + run["upper_evaporation"] + run["lower_evaporation"]
    gained = (run["rain"] + run["state_perturbation"] - losses).sum(axis=1)
    return sum(run[name][:, -1] for name in ("upper_store", "lower_store", "in_transit")) - initial - gained


def test_every_structure_closes_its_water_balance():
    for structure in range(1, 1249):
        x = draw(structure, 8) | {"rferr_add": np.linspace(-1, 1, 8), "rferr_mlt": np.linspace(0.5, 2, 8)}
        chosen, noise = fuse.structure(structure), ALL_SOURCES if structure % 5 else None
        found = members.run(chosen, members.parameter_table(chosen, x), **DAILY, details=True, perturbations=noise)
        run = found.details | {"discharge": found.discharge}
        assert np.abs(imbalance(run, (x["maxwatr_1"] + x["maxwatr_2"]) / 4)).max() < 1e-8, structure
        outflows = ["surface_runoff", "upper_overflow", "interflow", "lower_overflow", "baseflow"]
        assert np.abs(sum(run[name] for name in outflows) - run["runoff"]).max() < 1e-9
        positive = [name for name in run if name.startswith("store_")] + outflows + ["percolation", "discharge"]
        assert min(run[name].min() for name in positive) > -1e-10, structure


@given(st.integers(1, 1248), st.integers(0, 99), st.booleans(), st.lists(st.integers(0, 18), min_size=1, max_size=12))
@settings(max_examples=60)
def test_a_member_does_not_depend_on_its_batch(structure, seed, perturbed, rows):
    x = draw(structure, 19, seed) | {"rferr_add": np.where(np.arange(19) == 3, 0.5, 0.0)}
    options = DAILY | {"perturbations": ALL_SOURCES if perturbed else None}
    whole = fuse.simulate(structure, x, **options, draw=np.arange(19))["discharge"].values
    part = fuse.simulate(structure, {name: x[name][rows] for name in x}, **options, draw=rows, details=True)
    np.testing.assert_array_equal(part["discharge"], whole[rows])


@pytest.mark.parametrize(("step_days", "delay"), [(1.0, 0.01), (1.0, 3.0), (1 / 24, 0.2), (1 / 96, 5.0), (30.0, 5.0)])
def test_routing_is_the_whole_gamma_kernel(step_days, delay):
    rain, pet = fuse.generate_weather(3000, step_days)
    x = draw(17, 1) | {"timedelay": delay}
    run = fuse.simulate(17, x, rain=rain, pet=pet, step_days=step_days, details=True)
    kernel = np.diff(gammainc(2.5, 2.5 * np.arange(3001) * step_days / delay))
    expected = np.convolve(run["runoff"][0], kernel)[:3000]
    np.testing.assert_allclose(run["discharge"][0], expected, rtol=0, atol=3e-6 * expected.max())


@pytest.mark.parametrize("structure", [17, 72, 230, 1248])
def test_no_result_depends_on_what_the_scratch_memory_held(structure, monkeypatch):
    runs = []
    for rubbish in 0.0, np.nan:
        monkeypatch.setattr("hpcmfp.fuse.runs.aligned_empty", lambda *shape, value=rubbish: np.full(shape, value))
        runs.append(fuse.simulate(structure, draw(structure, 3), **DAILY, details=True, perturbations=ALL_SOURCES))
    assert runs[0].equals(runs[1])


def test_failed_runs_are_marked_and_move_no_other():
    x = draw(17, 10)
    good = fuse.simulate(17, x, **DAILY)["discharge"].values
    x["maxwatr_1"][2], x["fracten"][5], x["percrte"][8] = np.nan, 1.5, -1
    run = fuse.simulate(17, x, **DAILY, details=True)
    assert np.flatnonzero(run["failed"]).tolist() == [2, 5, 8]
    good[[2, 5, 8]] = np.nan
    np.testing.assert_array_equal(run["discharge"], good)
    assert np.isnan(run["baseflow"][2]).all()


def test_a_full_layer_that_sheds_rain_abruptly_does_not_fail():
    x = draw(17, 64) | {"maxwatr_1": 40.0, "percrte": 0.02, "axv_bexp": np.geomspace(0.001, 0.03, 64)}
    noise = fuse.Perturbations(parameters=fuse.Noise(0.05, 30.0))
    assert not fuse.simulate(17, x, **DAILY, perturbations=noise, draw=range(64))["failed"].any()


def test_the_solver_gives_up_on_a_hopeless_member_alone():
    x = {name: np.repeat(values, 2) for name, values in draw(18, 1).items()}
    run = fuse.simulate(18, x | {"rferr_mlt": [1e300, 1]}, **DAILY)
    assert run["failed"].values.tolist() == [True, False]
    np.testing.assert_array_equal(run["discharge"][1], fuse.simulate(18, x, **DAILY)["discharge"][1])


def test_tables_and_dated_series_are_taken_as_they_are():
    x = draw(17, 3)
    run = fuse.simulate(17, pandas.DataFrame(x).assign(note="a"), **DAILY | {"rain": pandas.Series(RAIN, DATES)})
    np.testing.assert_array_equal(run["time"], DATES)
    one = fuse.simulate(17, pandas.DataFrame(x).iloc[1], **DAILY)
    np.testing.assert_array_equal(one["discharge"][0], run["discharge"][1])
    np.testing.assert_array_equal(run["discharge"], fuse.simulate(17, x, **DAILY | {"rain": list(RAIN)})["discharge"])


@pytest.mark.parametrize(
    ("structure", "parameters", "options", "message"),
    [
        (0, {}, {}, "1 to 1248"),
        ({"arch1": "tension2_1", "arch2": "tens2pll_2"}, {}, {}, "cannot go with"),
        ({"qsurf": "vic"}, {}, {}, "arno_x_vic"),
        (60, {}, {}, "loglamb, tishape"),
        (18, {"rferr_mult": 2}, {}, "Did you mean 'rferr_mlt'"),
        (17, {"fracten": [0.1, 0.2, 0.3]}, {}, "one length"),
        (17, {}, {"rain": np.where(np.arange(120) == 7, -999, RAIN)}, "rain is -999.0 at step 7"),
        (17, {}, {"pet": np.ma.masked_equal(PET, PET[4])}, "pet is nan at step 4"),
        (17, {}, {"pet": PET[1:]}, "one length"),
        (17, {}, {"step_days": 3600}, "step_days"),
        (17, {}, {"rain": pandas.Series(RAIN, DATES), "step_days": 1 / 24}, "2001-01-01 00:00:00 is followed by"),
        (17, {}, {"rain": pandas.Series(RAIN, DATES[::-1])}, "sort the series"),
        (17, {}, {"rain": pandas.Series(RAIN, DATES), "pet": pandas.Series(PET, DATES.shift(9))}, "different dates"),
        (17, {}, {"step_days": pandas.Timedelta("1D")}, "number of days"),
        (17, {}, {"draw": [1, 2, 3]}, "each member"),
    ],
)
def test_bad_input(structure, parameters, options, message):
    with pytest.raises(InputError, match=message):
        fuse.simulate(structure, draw(17, 2) | parameters, **DAILY | options)

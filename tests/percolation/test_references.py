import numpy as np
import pytest

from hpcmfp.percolation import Fields, Lattice, Model, Movie, Scorer, Simulator, make_plan

EXACT_CASES = "atomic three-step six-step reinvasion-atomic reinvasion-five-step strays mobility strays-and-mobility"
ORDERS = "2d_gravity 2d_gravity_8conn 2d_nogravity 2d_gravity_obstacles 3d_gravity 2d_gravity_250"


@pytest.mark.parametrize("name", EXACT_CASES.split())
def test_exact_evidence(shared, name):
    case = np.load(shared / "reference/sip" / f"{name}.npz")
    settings = {key: case[key].item() for key in ("reinvasion", "stray_rate", "mobility")}
    models = [Model(c=c, **settings) for c in case["c"]]
    lattice = Lattice(case["movie"].shape[1:], case["source"], block_mm=case["block_mm"])
    plan = make_plan(Movie.from_frames(case["movie"]), lattice, models[0].rules)
    found = Scorer(plan, models, Fields(case["entry_pressure"])).log_likelihood([0])[0]
    np.testing.assert_allclose(found, case["log_evidence"], rtol=0, atol=1e-9)
    if "log_evidence_mean_ordering" in case:
        np.testing.assert_allclose(found - plan.log_orderings, case["log_evidence_mean_ordering"], rtol=0, atol=1e-9)
    else:
        assert plan.log_orderings is None


@pytest.mark.parametrize("name", ORDERS.split())
def test_infinite_c_invades_in_porespys_order(shared, name):
    case = np.load(shared / "reference/invasion-order" / f"ip{name}.npz")
    order = case["order"]
    lattice = Lattice(order.shape, case["injection"], np.isinf(case["thresholds"]), 1000 * case["block_size"])
    model = Model(c=np.inf, reinvasion=False, neighbours=case["neighbours"].item(), gravity=case["gravity"].item())
    movie = Simulator(lattice, model, case["entry_pressure"] / 98.2).run([1] * order.size)
    np.testing.assert_array_equal(order.flat[movie.blocks], np.arange(1, order.max() + 1))

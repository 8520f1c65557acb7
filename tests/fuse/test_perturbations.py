import numpy as np
import pytest

from hpcmfp import fuse
from hpcmfp.fuse import Noise, Perturbations

X = {name: (low + high) / 2 for name, (low, high) in fuse.ranges(17).items()}
STEADY = {"rain": np.full(400, 4.0), "pet": 2.0, "step_days": 0.5, "details": True}


def perturbed(perturbations, x=X, draw=range(1000), **options):
    return fuse.simulate(17, x, **STEADY | options, perturbations=perturbations, draw=draw)


@pytest.mark.parametrize(("source", "level"), [("rain", 4.0), ("pet", 2.0)])
@pytest.mark.parametrize("days", [1.0, 10.0])
def test_forcing_keeps_its_mean_and_has_the_sd_and_time_scale_asked_for(source, level, days):
    factors = perturbed(Perturbations(**{source: Noise(0.4, days)}))[source].values / level
    logs, lag = np.log(factors), round(days / 0.5)
    assert factors.mean() == pytest.approx(1, abs=0.015)
    assert logs.std() == pytest.approx(0.4, abs=0.01)
    assert logs[:, 0].std() == pytest.approx(0.4, abs=0.03)
    assert np.corrcoef(logs[:, lag:].ravel(), logs[:, :-lag].ravel())[0, 1] == pytest.approx(np.exp(-1), abs=0.03)


def test_the_start_keeps_its_mean():
    added = perturbed(Perturbations(initial=Noise(0.2)))["state_perturbation"].values * 0.5
    stores = np.array([X["maxwatr_1"] / 2, X["maxwatr_1"] / 2, X["maxwatr_2"]]) / 4
    sd = np.linalg.norm(stores) * np.sqrt(np.expm1(0.2**2))
    assert not added[:, 1:].any()
    assert added[:, 0].std() == pytest.approx(sd, rel=0.1)
    assert abs(added[:, 0].mean()) < 3 * sd / np.sqrt(1000)


def test_steps_of_the_state_add_up_to_its_sd_in_its_time():
    sealed = X | {"percrte": 0.0, "baserte": 0.0}
    run = perturbed(Perturbations(state=Noise(0.1, 20.0)), sealed, rain=np.zeros(41), pet=0.0)
    factors = run["lower_store"].values[:, -1] / (X["maxwatr_2"] / 4)
    assert (factors.mean(), factors.std()) == pytest.approx((1, 0.1), abs=0.01)


def test_parameters_vary_about_their_values():
    linear = X | {"percrte": 0.0, "baserte": 1e-3, "qb_powr": 1.0}
    flow = perturbed(Perturbations(parameters=Noise(0.05, 10.0)), linear, pet=0.0)["baseflow"].values / (1e-3 / 4)
    assert flow.mean() == pytest.approx(1, abs=0.01)
    assert flow.std(axis=1).mean() == pytest.approx(0.05 * np.sqrt(2), rel=0.15)  # baserte over maxwatr_2


def test_a_draw_is_the_same_for_every_set_and_beside_any_other_source():
    together = Perturbations(Noise(0.2, 1.0), Noise(0.2, 1.0), Noise(0.1), Noise(0.1, 5.0), Noise(0.1, 5.0), seed=4)
    rain = perturbed(together, draw=[3, 4])["rain"]
    np.testing.assert_array_equal(perturbed(together.only("rain"), X | {"fracten": 0.2}, [3, 4])["rain"], rain)
    assert (rain[0] != rain[1]).all()
    assert (perturbed(Perturbations(Noise(0.2, 1.0), seed=5), draw=3)["rain"][0] != rain[0]).all()


def test_magnitude_scales_every_sd():
    small, large = (Perturbations(*[Noise(sd, 4.0)] * 5) for sd in (0.1, 0.2))
    scaled = perturbed(small, draw=7, magnitude=[0, 2])["discharge"]
    np.testing.assert_allclose(scaled[0], perturbed(None, draw=0)["discharge"][0], rtol=1e-9)
    np.testing.assert_allclose(scaled[1], perturbed(large, draw=7)["discharge"][0], rtol=1e-9)

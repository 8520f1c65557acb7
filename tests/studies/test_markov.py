from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import hpcmfp
from hpcmfp.config import read_toml
from hpcmfp.evidence.markov import MarkovScorer
from scripts.benchmarks.markov import narrow_mode, several_modes, ten_parameters
from tests.support import as_json, refusal, succeed


def flip(before, after, pi):
    return pi if after != before else 1 - pi


def test_the_papers_coin():
    succeed("example", "coin")
    result = as_json("report", "results/coin/study.zarr")
    fair, unknown = result["models"]
    assert (result["best"], fair["uncertainty"]) == ("fair", 0)
    assert np.exp(fair["log_evidence"]) == pytest.approx(1 / 8, rel=1e-14)
    assert abs(unknown["log_evidence"] - np.log(1 / 12)) < unknown["uncertainty"] < 0.4


def test_reaction_counts_match_quadrature():
    succeed("example", "reactions", "--out", "here")
    counts, result = (
        np.array(read_toml(Path("here/study.toml"))["data"]["states"]),
        as_json("report", "here/study.zarr"),
    )
    log_rates = np.linspace(np.log(0.001), 0, 4000)
    likelihood = stats.binom.pmf(counts[1:], counts[:-1], np.exp(-np.exp(log_rates))[:, None]).prod(axis=1)
    expected = np.log(integrate.trapezoid(likelihood, log_rates) / np.log(1000))
    assert abs(result["models"][0]["log_evidence"] - expected) < result["models"][0]["uncertainty"] < 1
    assert result["best"] == "autocatalytic"
    with Path("here/models.py").open("a") as source:
        source.write("MOLECULES = 300\n")
    assert "another study" in refusal("run", "here/study.toml", "--out", "here/study.zarr")
    assert "differs from the example's" in refusal("example", "reactions", "--out", "here")


@pytest.mark.parametrize("method", ["plain", "annealed"])
def test_a_python_model_matches_its_closed_form(method):
    states = np.cumsum(np.random.default_rng(0).random(500) < 0.3) % 2
    switches = np.count_nonzero(np.diff(states))
    models = {"beta": hpcmfp.MarkovModel(flip, {"pi": stats.beta(2, 3)}), "stuck": hpcmfp.MarkovModel(np.equal)}
    config = {"study": "markov", "data": {"states": states}, "models": models, "estimator": {"method": method}}
    beta, stuck = hpcmfp.run(config, "store", workers=1)["models"]
    expected = special.betaln(2 + switches, 3 + 499 - switches) - special.betaln(2, 3)
    assert abs(beta["log_evidence"] - expected) < beta["uncertainty"] < 1
    assert stuck["zero"]["frame"] == np.flatnonzero(np.diff(states))[0] + 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hpcmfp.MarkovModel(lambda before, after: -0.7), "log=True"),
        (hpcmfp.MarkovModel(lambda before, after: np.nan), "no probability"),
        (hpcmfp.MarkovModel(flip), "missing 1 required positional argument"),
        (flip, "Wrap it"),
        ("nowhere.py:model", "FileNotFoundError"),
    ],
)
def test_a_faulty_model_is_refused_before_anything_runs(model, message):
    with pytest.raises(hpcmfp.InputError, match=message):
        hpcmfp.run({"study": "markov", "data": {"states": [0, 1]}, "models": {"mine": model}}, "store")
    assert not Path("store").exists()


@pytest.mark.parametrize("prior", [stats.beta(1, 1), {"pi": stats.beta}, {"pi": stats.beta(-1, 1)}, {"pi": 0.5}])
def test_a_faulty_prior_is_named(prior):
    with pytest.raises(hpcmfp.InputError, match="prior"):
        hpcmfp.MarkovModel(flip, prior)


def test_a_model_may_change_its_arguments():
    def halving(before, after, pi):
        pi *= 0.5
        return flip(before, after, pi)

    scorer = MarkovScorer(hpcmfp.MarkovModel(halving, {"pi": stats.uniform()}), np.array([0, 1, 1, 0]))
    assert scorer.log_likelihood(np.array([[0.8]])) == pytest.approx(np.log(0.4 * 0.6 * 0.4))


@pytest.mark.parametrize("make", [narrow_mode, several_modes, ten_parameters])
@pytest.mark.slow
def test_hard_posteriors_give_their_known_evidence(make):
    case = make()
    config = {"study": "markov", "data": {"states": case.states}, "models": {"hard": case.model}}
    (found,) = hpcmfp.run(config, "store", workers=1)["models"]
    assert found["converged"] and found["log_evidence"] == pytest.approx(case.log_evidence, abs=0.7)


def test_a_parameters_posterior_and_the_evidence_by_frame_match_their_closed_forms():
    states = np.cumsum(np.random.default_rng(0).random(200) < 0.3) % 2
    switches = np.cumsum(np.diff(states) != 0)
    models = {"beta": hpcmfp.MarkovModel(flip, {"pi": stats.beta(2, 3)})}
    result = hpcmfp.run({"study": "markov", "data": {"states": states}, "models": models}, "store", workers=1)
    shapes = 2 + switches, 3 + np.arange(1, 200) - switches
    cumulative = result.to_xarray()["cumulative_log_evidence"].values[:, 0]
    np.testing.assert_allclose(cumulative, special.betaln(*shapes) - special.betaln(2, 3), atol=0.15)
    expected = stats.beta(shapes[0][-1], shapes[1][-1]).ppf([0.5, 0.025, 0.975])
    np.testing.assert_allclose(list(result["models"][0]["parameters"]["pi"].values()), expected, atol=0.01)
    assert "97.5%" in succeed("report", "store")


def test_a_plain_mean_is_kept_if_every_chain_starts_at_zero():
    model = hpcmfp.MarkovModel(lambda before, after, x: abs(after - before - x) < 0.5, {"x": stats.uniform(0, 20000)})
    config = {"study": "markov", "data": {"states": [0, 10]}, "models": {"narrow": model}, "estimator": {"chains": 64}}
    config["estimator"]["budget"] = 1
    (found,) = hpcmfp.run(config, "store", workers=1)["models"]
    assert not found["converged"] and found["log_evidence"] == pytest.approx(-np.log(20000), abs=2)

"""Three Markov models of known evidence, beside dynesty at its defaults (`pip install dynesty`).

dynesty gets each likelihood as one NumPy expression over the whole series, which is its best case.
"""

import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import hpcmfp
from hpcmfp.batch.status import status
from hpcmfp.batch.store.store import Store

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class Case(NamedTuple):
    states: np.ndarray
    model: hpcmfp.MarkovModel
    log_evidence: float
    log_likelihood: Callable[[np.ndarray], float]  # of the whole series


def _wave(before, after, height, rate):
    return -((after[1] - height * np.sin(rate * after[0])) ** 2) / 2 - _LOG_ROOT_TWO_PI


def _waves(times: np.ndarray, height: float, rate: float, highest_rate: float, seed: int) -> Case:
    """The integral over the height is a normal one, and that over the rate a fine sum."""
    values = height * np.sin(rate * times) + np.random.default_rng(seed).standard_normal(len(times))
    states = np.column_stack([times, values])
    shapes = np.sin(np.outer((np.arange(60_000) + 0.5) / 60_000 * highest_rate, times[1:]))
    power = (shapes**2).sum(axis=1)
    best, sd = shapes @ values[1:] / power, power**-0.5
    inside = np.maximum(stats.norm.cdf(3, best, sd) - stats.norm.cdf(0, best, sd), 1e-300)
    terms = best**2 * power / 2 + np.log(sd * inside / 3) + _LOG_ROOT_TWO_PI + stats.norm.logpdf(values[1:]).sum()
    model = hpcmfp.MarkovModel(_wave, {"height": stats.uniform(0, 3), "rate": stats.uniform(0, highest_rate)}, log=True)
    return Case(states, model, special.logsumexp(terms, b=1 / len(terms)), lambda x: _wave(0, states[1:].T, *x).sum())


def narrow_mode() -> Case:
    return _waves(np.arange(201.0), 0.9, 1.3, 3, seed=1)


def several_modes() -> Case:
    """Whole times cannot tell a rate from that plus a whole turn."""
    return _waves(np.arange(41.0), 1.5, 1.3, 8 * np.pi, seed=2)


def _stay(before, after, **stay):
    return stay[f"p{before}"] if after == before else 1 - stay[f"p{before}"]


def ten_parameters() -> Case:
    """Each state of a ring has its own chance of staying."""
    chances, states = np.linspace(0.1, 0.9, 10), [0]
    for draw in np.random.default_rng(0).random(6000):
        states.append((states[-1] + (draw > chances[states[-1]])) % 10)
    before, stayed = np.array(states[:-1]), np.diff(states) == 0
    stays, leaves = (np.bincount(before[kind]) for kind in (stayed, ~stayed))
    model = hpcmfp.MarkovModel(_stay, {f"p{state}": stats.uniform() for state in range(10)})
    log_evidence = special.betaln(1 + stays, 1 + leaves).sum()
    return Case(np.array(states), model, log_evidence, lambda x: stays @ np.log(x) + leaves @ np.log1p(-x))


def _nested(case: Case) -> tuple[float, float]:
    import dynesty

    widths = np.array([prior.support()[1] for prior in case.model.prior.values()])
    start = time.process_time()
    sampler = dynesty.NestedSampler(case.log_likelihood, widths.__mul__, len(widths), rstate=np.random.default_rng(0))
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1], time.process_time() - start


if __name__ == "__main__":
    for make in narrow_mode, several_modes, ten_parameters:
        case = make()
        with tempfile.TemporaryDirectory() as store:
            config = {"study": "markov", "data": {"states": case.states}, "models": {"model": case.model}}
            (found,) = hpcmfp.run(config, store, workers=1)["models"]
            seconds = status(Store(store))["cpu_seconds"]
        theirs, their_seconds = _nested(case)
        print(
            f"{make.__name__}: off by {found['log_evidence'] - case.log_evidence:+.2f} +/- {found['uncertainty']:.2f} "
            f"in {seconds:.1f} CPU s; dynesty by {theirs - case.log_evidence:+.2f} in {their_seconds:.1f} s",
            flush=True,
        )

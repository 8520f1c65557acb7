"""The work of one chain in one round, for a rule that reads a hidden field.

The parameters stay fixed during a pass. One up draws them from a proposal that is fitted to the posterior, and one down
takes them from the chain. Both weigh them by the prior over that proposal, so both estimate the whole evidence.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.evidence.brackets import STAGES
from hpcmfp.percolation.growth.field_chain import FieldChain, Pass, reference_thresholds
from hpcmfp.percolation.growth.integration import Logistic, log_prior
from hpcmfp.percolation.growth.scorer import RuleScorer

KEPT_DRAWS = 256  # of each chain

_WARM_UP_SHARE = 0.25  # of the sweeps at full strength, in which the strides adapt and no draws are kept
_ADAPTATION = 0.5


class Effort(NamedTuple):
    sweeps: int  # of each pass; a multiple of STAGES
    passes: int  # in each direction
    settling: int  # sweeps at full strength, in all
    width: int  # of the beam in the flat field


def _strengths(schedule: np.ndarray, sweeps: int) -> np.ndarray:
    return np.interp(np.linspace(0, STAGES, sweeps + 1), np.arange(STAGES + 1), schedule)


def _settle(chain: FieldChain, sweeps: int, adaptation: float = 0.0) -> list[np.ndarray]:
    """Returns the parameters' scores after each sweep."""
    draws = []
    for _ in range(sweeps):
        chain.sweep()
        chain.move_parameters(adaptation)
        draws.append(chain.parameters.scores)
    return draws


def _thinned(draws: list[np.ndarray]) -> np.ndarray:
    return np.array(draws)[np.arange(KEPT_DRAWS) * len(draws) // KEPT_DRAWS]


def _first_scores(chain: FieldChain, quantiles: np.ndarray) -> np.ndarray:
    """From the posterior in a flat field. Parameters that only a rough field can tell keep their prior there."""
    scorer = chain.scorer
    flat = reference_thresholds(scorer)
    draws = scorer.integral(flat, scorer.rough_width, 1, chain.random).draws
    own = len(scorer.rule.prior)
    chain.directions = np.diag(draws.std(axis=0))
    variances, axes = np.linalg.eigh(np.cov(draws.T).reshape(chain.directions.shape)[:own, :own])
    chain.directions[:own, :own] = (axes * np.sqrt(np.maximum(variances, 1e-24))).T
    return Logistic.of(draws).at(quantiles)


def pilot(
    scorer: RuleScorer, effort: Effort, schedule: np.ndarray, quantiles: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Find the posterior, from these quantiles of the parameters. `totals` has a rough ln evidence."""
    chain = FieldChain(scorer, random)
    scores = _first_scores(chain, quantiles) if scorer.priors else np.empty(0)
    found = chain.pass_up(scores, _strengths(schedule, effort.sweeps), STAGES, effort.width)
    _settle(chain, effort.settling // 2, _ADAPTATION)
    draws = _settle(chain, effort.settling // 2, _ADAPTATION / 4)
    return {"state": chain.state(), "draws": _thinned(draws), "totals": np.array([found.flat + found.gains.sum()])}


def bracket(
    scorer: RuleScorer,
    effort: Effort,
    schedule: np.ndarray,
    proposal: Logistic,
    state: np.ndarray,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """`totals` are the passes' log weights, as (pass, up or down), and `gains` their parts in each stage."""
    chain = FieldChain(scorer, random)
    strengths = _strengths(schedule, effort.sweeps)
    passes: list[Pass] = []
    points: list[np.ndarray] = []
    draws: list[np.ndarray] = []
    chain.resume(state)
    _settle(chain, round(_WARM_UP_SHARE * effort.settling), _ADAPTATION / 8)
    for _ in range(effort.passes):
        draws += _settle(chain, max(round((1 - _WARM_UP_SHARE) * effort.settling / effort.passes), 1))
        state = chain.state()
        points += [proposal.at(random.random(len(scorer.priors))), chain.parameters.scores]
        down = chain.pass_down(strengths, STAGES, effort.width)
        passes += [chain.pass_up(points[-2], strengths, STAGES, effort.width), down]
        chain.resume(state)
    gains = np.array([found.gains for found in passes])
    log_odds = log_prior(np.array(points)) - proposal.log_density(np.array(points))
    totals = gains.sum(axis=1) + [found.flat for found in passes] + log_odds
    sound = [found.by_gap for found in passes if np.abs(found.by_gap).max() < 1e100]
    return {
        "state": state,
        "draws": _thinned(draws),
        "totals": totals.reshape(-1, 2),
        "gains": gains.reshape(-1, 2, STAGES),
        "bias": np.array([np.mean([found.flat_bias for found in passes])]),
        "by_gap": np.mean(sound or [np.zeros(len(down.by_gap))], axis=0),
        "strays": chain.strays(effort.width),
    }

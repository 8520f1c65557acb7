"""An estimate that errs high, for a simulated movie.

The field and the ordering that made a movie are an exact draw from its posterior. Annealing away from them bounds the
evidence from above, whatever modes a search would miss (Grosse, Ghahramani and Adams 2015).
"""

import numpy as np

from hpcmfp.percolation.chain.base import Base, quantiles_of
from hpcmfp.percolation.chain.sampler import Sampler, Target
from hpcmfp.percolation.chain.state import INVADED, LOST, NONE
from hpcmfp.percolation.plan.plan import Plan

_DRAWS = 256


def true_state(target: Target, plan: Plan, entry_pressure: np.ndarray, ordering: np.ndarray) -> np.ndarray:
    """From the simulator's field, and its `ordering`: the block that each step invades, and that which it loses."""
    state = np.full(target.state_size, 0.5)
    quantiles, _, path = target.parts(state)
    if target.known is None:
        quantiles[:] = quantiles_of(target.prior, entry_pressure.flat[plan.blocks])
    event_blocks = plan.blocks[target.timeline.event_rows % target.blocks]
    for gap in target.timeline.gaps[:-1]:
        events = event_blocks[gap["event"] :][: gap["invasions"] + gap["losses"]]
        numbers = {block: event for event, block in enumerate(events.tolist())} | {NONE: NONE}
        for step in range(gap["step"], gap["step"] + gap["invasions"]):
            path[step] = numbers[ordering[step, INVADED]], numbers[ordering[step, LOST]]
    return state


def reverse_log_weights(target: Target, state: np.ndarray, sweeps: int, chains: int, random: np.ndarray) -> np.ndarray:
    """Of passes down through the whole movie at once. Each is above ln of the evidence on average."""
    blocks = np.arange(target.blocks)
    stay = max(sweeps // 2, _DRAWS)
    sampler = Sampler(target, state, random)
    draws = sampler.watch(0, target.gaps, stay, blocks, _DRAWS)
    base = Base.fit(target.blocks, blocks, draws.T)
    log_weights = []
    for _ in range(chains):
        sampler = Sampler(target, sampler.state, random, base)
        sampler.anneal(0, target.gaps, np.ones(stay // 2))  # so that the base has not seen the start
        downward = Sampler(target, sampler.state, random, base)
        log_weights.append(-downward.anneal(0, target.gaps, np.linspace(1, 0, sweeps + 1) ** 1.3).sum())
    return np.array(log_weights) + target.closing_terms.sum()

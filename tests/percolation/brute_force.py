"""The model's definition (docs/evidence/model.md), followed to the letter over sets of blocks."""

from collections import defaultdict
from itertools import combinations, product
from math import comb

import numpy as np


def next_frames(lattice, model, field, frame, steps):
    """{set of gas blocks: probability} after a gap of `steps` steps, and the probability of getting stuck."""
    blocks = [block for block in np.ndindex(lattice.shape) if not lattice.solid[block]]
    sources = frozenset(lattice.positions(lattice.sources))
    water = {
        block: model.water_density * model.gravity * (block[0] + 0.5) * lattice.block_mm / 98200 for block in blocks
    }
    entry = {block: field[block] + water[block] for block in blocks}
    terminal = {block: model.alpha * field[block] + water[block] for block in blocks}
    reach = {None: 1, 4: 1, 6: 1, 8: 2, 18: 2, 26: 3}[model.neighbours]
    moves = [move for move in product((-1, 0, 1), repeat=frame.ndim) if 0 < np.abs(move).sum() <= reach]
    around = {block: {tuple(np.add(block, move).tolist()) for move in moves} & set(blocks) for block in blocks}
    start = frozenset(map(tuple, np.argwhere(frame).tolist())) | sources
    s, u = model.stray_rate, model.mobility

    def cluster_of(block, gas):
        cluster = {block}
        while True:
            joined = {other for member in cluster for other in around[member] & gas} | cluster
            joined |= sources if joined & sources else set()
            if joined == cluster:
                return frozenset(cluster)
            cluster = joined

    def frontier(cluster, gas):
        return sorted(
            {other for block in cluster for other in around[block]} - gas - start, key=lambda b: (entry[b], b)
        )

    def losses(block, gas):
        cluster = cluster_of(block, gas)
        old = sorted(cluster & start - sources)
        if not (model.reinvasion and old):
            return [(gas, 1.0)]
        highest, edge = max(old, key=terminal.get), frontier(cluster, gas)
        rule = highest if not cluster & sources or (edge and terminal[highest] > entry[edge[0]]) else None
        other = (1 - model.rule_probability) / len(old)
        return [(gas - {lost}, model.rule_probability if lost == rule else other) for lost in [None, *old]]

    def cluster_step(cluster, gas):
        edge = frontier(cluster, gas)
        sums = np.cumsum([entry[block] for block in edge])
        for block, chance in zip(edge, np.diff((sums / sums[-1]) ** (1 / model.c), prepend=0), strict=True):
            yield from ((after, chance * loss) for after, loss in losses(block, gas | {block}))

    states, stuck = {start: 1.0}, 0.0
    for _ in range(steps):
        following = defaultdict(float)
        for gas, weight in states.items():
            clusters = [cluster for cluster in {cluster_of(block, gas) for block in gas} if frontier(cluster, gas)]
            detached, free = [cluster for cluster in clusters if not cluster & sources], set(blocks) - gas - start
            kinds = [(s / len(free), [(gas | {block}, 1.0)]) for block in free]
            for cluster in clusters:
                kinds.append(
                    ((1 - s) * (1 - u if cluster & sources else u / len(detached)), cluster_step(cluster, gas))
                )
            total = sum(share for share, _ in kinds)
            stuck += weight * (total == 0)
            for share, outcomes in kinds:
                for after, chance in outcomes if share else ():
                    following[after] += weight * share / total * chance
        states = following
    frames = defaultdict(float)
    for gas, weight in states.items():
        old = gas & start - sources
        for j in range(len(old) + 1 if s else 1):
            for gone in combinations(old, j):
                frames[gas - set(gone)] += weight * (s**j if j == len(old) else (1 - s) * s**j / comb(len(old), j))
    return frames, stuck

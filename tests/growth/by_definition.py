"""The definition of a growth rule (docs/evidence/rules.md), followed to the letter over sets of blocks."""

import math
from collections import defaultdict
from itertools import combinations, pairwise, product
from types import SimpleNamespace

import numpy as np


class Cell:
    def __init__(self, lattice, model, field=None):
        self.lattice = lattice
        self.model = model
        self.field = field
        self.blocks = {block for block in np.ndindex(lattice.shape) if not lattice.solid[block]}
        self.sources = frozenset(lattice.positions(lattice.sources))
        reach = {None: 1, 4: 1, 6: 1, 8: 2, 18: 2, 26: 3}[model.neighbours]
        moves = [move for move in product((-1, 0, 1), repeat=len(lattice.shape)) if 0 < np.abs(move).sum() <= reach]
        self.around = {
            block: {tuple(np.add(block, move).tolist()) for move in moves} & self.blocks for block in self.blocks
        }

    def gas(self, frame):
        return frozenset(map(tuple, np.argwhere(frame).tolist())) | self.sources

    def cluster_of(self, block, gas):
        cluster = {block}
        while True:
            joined = {other for member in cluster for other in self.around[member] & gas} | cluster
            joined |= self.sources if joined & self.sources else set()
            if joined == cluster:
                return frozenset(cluster)
            cluster = joined

    def view(self, block, gas, history):
        waited = 0
        while waited < len(history) and block not in history[~waited] and self.around[block] & history[~waited]:
            waited += 1
        depth = (block[0] + 0.5) * self.lattice.block_mm
        water_pressure = self.model.water_density * self.model.gravity * depth / 98200
        return SimpleNamespace(
            age=max(waited - 1, 0),
            gas_neighbours=len(self.around[block] & gas),
            row=block[0],
            column=block[1],
            layer=(*block, 0)[2],
            depth=depth,
            distance=min(math.dist(block, source) for source in self.sources) * self.lattice.block_mm,
            threshold=None if self.field is None else self.field[block] + water_pressure,
        )

    def next_frames(self, weight, loss, history, steps, target=None):
        """{gas: probability} after a gap, from the frames so far as sets. Only paths to a `target` are followed."""
        start = history[-1]
        s, u = self.model.stray_rate, self.model.mobility

        def frontier(cluster, gas):
            return sorted({other for block in cluster for other in self.around[block]} - gas - start)

        def cluster_step(cluster, gas):
            edge = frontier(cluster, gas)
            logs = np.array([weight(self.view(block, gas, history)) for block in edge])
            for block, chance in zip(edge, np.exp(logs - np.logaddexp.reduce(logs, axis=0)), strict=True):
                old = self.cluster_of(block, gas | {block}) & start - self.sources
                yield gas | {block}, chance * (1 - loss if old else 1)
                yield from ((gas - {lost} | {block}, chance * loss / len(old)) for lost in old if np.any(loss))

        states = {start: 1.0}
        for _ in range(steps):
            following = defaultdict(float)
            for gas, mass in states.items():
                clusters = [each for each in {self.cluster_of(block, gas) for block in gas} if frontier(each, gas)]
                detached = [cluster for cluster in clusters if not cluster & self.sources]
                free = self.blocks - gas - start
                kinds = [(s / len(free), [(gas | {block}, 1.0)]) for block in free]
                for cluster in clusters:
                    share = (1 - s) * (1 - u if cluster & self.sources else u / len(detached))
                    kinds.append((share, cluster_step(cluster, gas)))
                total = sum(share for share, _ in kinds)
                for share, outcomes in kinds:
                    for after, chance in outcomes if share else ():
                        if target is None or after ^ start <= target ^ start:
                            following[after] += mass * share / total * chance
            states = following
        frames = defaultdict(float)
        for gas, mass in states.items():
            old = gas & start - self.sources
            going = old if target is None else old - target
            for j in range(len(going) + 1 if s else 1):
                for gone in combinations(going, j):
                    frames[gas - set(gone)] += mass * s**j * (1 if j == len(old) else (1 - s) / math.comb(len(old), j))
        return frames

    def by_gap(self, weight, loss, movie):
        """ln P of each gap. The weights and `loss` may be arrays of one shape."""
        frames = [self.gas(frame) for frame in movie.frames()]
        chances = [
            self.next_frames(weight, loss, frames[: gap + 1], len(after - before), after)[after]
            for gap, (before, after) in enumerate(pairwise(frames))
        ]
        with np.errstate(divide="ignore"):
            return np.log(np.broadcast_arrays(*chances))

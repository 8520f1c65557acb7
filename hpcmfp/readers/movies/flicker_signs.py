"""Whether a movie's brief changes are flicker.

Re-invasion makes brief changes too: a block is lost, and invaded again in the next frame. So a blip alone is no sign.
The limits below keep simulated movies unchanged; `scripts/benchmarks/flicker.py` checks that.
"""

from typing import NamedTuple

import numpy as np

from hpcmfp.readers.movies.changes import Changes

PERSISTENCES = 2, 3, 4, 5  # those that are tried
FEW = 0.1  # as a share: what flicker that runs into a true change can account for
CHANCE = 0.01  # below it, extra invasions are put down to flicker

_LEAST_GAPS = 10  # to show a pace
_USUAL = 0.25  # the least share of gaps that have just that many invasions
_LEAST_IMPOSSIBLE = 3
_HARDLY_ANY = 0.05


class Pace(NamedTuple):
    """How well the gaps keep to one number of invasions, if blips briefer than `persistence` may be left out."""

    persistence: int
    extra: np.ndarray  # the invasions that each gap has beyond that number
    misfits: float  # gaps that cannot keep to it
    chance: float  # that so many gaps with extra invasions have as many blips by accident


def _pace(seen: np.ndarray, brief: np.ndarray, usual: int, persistence: int) -> Pace:
    from scipy.special import bdtrc

    extra = seen - usual
    shifts = 0
    for gap in np.flatnonzero(extra == -1):  # flicker that runs into an invasion moves it to the next gap or the last
        beside = [other for other in (gap - 1, gap + 1) if 0 <= other < len(seen) and extra[other] > 0]
        if beside:
            extra[max(beside, key=lambda other: extra[other] - brief[other])] -= 1
            extra[gap] = 0
            shifts += 1
    misfits = np.count_nonzero((extra < 0) | (extra > brief)) + shifts / 2
    is_over = extra > 0
    if not is_over.any():
        return Pace(persistence, extra, misfits, 1.0)
    share = (brief[~is_over].sum() + 0.5) / (seen[~is_over].sum() + 1)  # of true invasions that are brief
    if share > 0.5 and persistence > 2:  # then nearly any pace would fit
        return Pace(persistence, extra, np.inf, 1.0)
    by_accident = bdtrc(extra[is_over] - 1, seen[is_over], share).mean()
    explained = np.count_nonzero(is_over & (brief >= extra))
    chance = bdtrc(explained - 1, np.count_nonzero(is_over), by_accident)
    # Where brief re-invasions abound, they crowd into the larger gaps, and only a near-perfect match counts.
    if share > 0.4:
        chance = chance**0.5 if explained >= (1 - _HARDLY_ANY) * np.count_nonzero(is_over) else 1.0
    return Pace(persistence, extra, misfits, chance)


def steady_pace(changes: Changes) -> Pace | None:
    """Flicker adds one invasion for each blip. Re-invasion does not, since its invasions are among the steps."""
    seen = changes.counts(changes.gains)
    usual = [count for count in np.flatnonzero(np.bincount(seen) >= _USUAL * len(seen)).tolist() if count]
    if len(seen) < _LEAST_GAPS or not usual:
        return None
    paces = []
    for persistence in PERSISTENCES:
        brief = changes.counts(np.unique(changes.blips(persistence).gain))
        paces.append(min((_pace(seen, brief, count, persistence) for count in usual), key=lambda pace: pace.misfits))
    # A longer persistence always fits a little better.
    fewest = min(pace.misfits for pace in paces)
    pace = next(pace for pace in paces if pace.misfits <= 1.5 * fewest + 2)
    is_steady = pace.chance < CHANCE or np.count_nonzero(pace.extra) <= FEW * len(seen)
    return pace if is_steady and pace.misfits <= FEW * len(seen) else None


def _lasting_losses(changes: Changes, persistence: int) -> int:
    """Those of the first and last gaps are not counted, as they may be halves of blips."""
    is_inner = (changes.gaps > 0) & (changes.gaps < changes.filmed.gaps - 1)
    return int(np.count_nonzero(changes.lasting(persistence) & ~changes.gains & is_inner))


def shortest_without_losses(changes: Changes) -> int | None:
    """The persistence that leaves the fewest losses, if hardly any of those that were filmed are left."""
    left = [_lasting_losses(changes, persistence) for persistence in PERSISTENCES]
    is_growth = min(left) <= _HARDLY_ANY * np.count_nonzero(~changes.gains)
    return PERSISTENCES[np.argmin(left)] if is_growth else None


def only_grows(changes: Changes, persistence: int) -> bool:
    """Whether so few losses last that the brief ones are not re-invasions either."""
    return bool(_lasting_losses(changes, persistence) <= _HARDLY_ANY * np.count_nonzero(~changes.gains))


def has_scattered_blips(changes: Changes) -> bool:
    """Re-invasion returns to a few blocks again and again, and leaves some of them in water for good."""
    losses = int(np.count_nonzero(~changes.gains))
    lost, times = np.unique(changes.blocks[~changes.gains], return_counts=True)
    blips = changes.blips(2)
    is_one_off = np.isin(changes.blocks[blips.loss], lost[times == 1])
    one_offs = len(np.unique(blips.loss[is_one_off]))
    of_gas = len(np.setdiff1d(blips.loss[is_one_off], blips.loss[~blips.is_gas]))  # which re-invasion seldom makes
    # Any of these lies beyond what simulated re-invasion gives.
    return bool(
        (one_offs >= losses / 2 and one_offs + of_gas >= 12 and _lasting_losses(changes, 2) <= _HARDLY_ANY * losses)
        or of_gas >= max(15, losses / 4)
        or (of_gas >= 8 and one_offs >= max(20, 0.12 * np.count_nonzero(changes.gains)))
        or (len(lost) >= 40 and _lasting_losses(changes, PERSISTENCES[-1]) <= 0.01 * losses)
    )


def _is_alone(changes: Changes) -> np.ndarray:
    """Whether no other block beside each row's has held gas, up to the frame after. Corners count."""
    from scipy import ndimage

    shape = changes.filmed.shape
    never = changes.filmed.gaps + 1
    arrival = np.full(np.prod(shape), never, np.int32)
    np.minimum.at(arrival, changes.blocks, changes.gaps.astype(np.int32))
    arrival[changes.initial] = -1
    around = np.ones([3] * len(shape), bool)
    around.flat[around.size // 2] = False
    nearest = ndimage.minimum_filter(arrival.reshape(shape), footprint=around, mode="constant", cval=never)
    return nearest.flat[changes.blocks] > changes.gaps + 1


def has_impossible_blips(changes: Changes) -> bool:
    """Gas that comes and goes far from any other, or more lost than invaded for a moment.

    The model's stray events do both by accident, but far more often they leave lone gas that stays.
    """
    blips = changes.blips(2)
    lasting = changes.lasting(2)
    if len(blips.gain) < _LEAST_IMPOSSIBLE:
        return False
    is_alone = _is_alone(changes) & changes.gains
    net_losses = (changes.counts(~changes.gains) - changes.counts(changes.gains)).clip(0)
    brief_net_losses = np.minimum(net_losses, changes.counts(np.unique(blips.loss))).sum()
    impossible = np.count_nonzero(is_alone[blips.gain[blips.is_gas]]) + brief_net_losses
    return bool(impossible >= _LEAST_IMPOSSIBLE + 2 * np.count_nonzero(is_alone & lasting))

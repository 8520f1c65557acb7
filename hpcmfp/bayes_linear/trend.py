"""An emulator's global part: transformed inputs, and a quadratic in them whose terms are chosen from the runs."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import qr, solve_triangular

from hpcmfp.bayes_linear.box import Box

_WARPS = 0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 4.5, -4.5, 6.0, -6.0, 8.0
_RUNS_PER_TERM = 5  # so that the trend leaves enough runs to estimate the residual
_MOST_TERMS = 120  # every prediction pays for each term
_EXACT = 1e-20  # a share of the sum of squares that is only rounding


def transform(unit: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """From [0, 1] to [-1, 1]. On the way, a warp a turns u into ln(1 + (e^a - 1) u) / a.

    So 0 is linear, ln(upper / lower) is the logarithm, and a negative warp stretches the upper end.
    """
    scaled = 2 * unit - 1
    if not (bent := warps != 0).any():
        return scaled
    inside = np.clip(unit[:, bent], 0, 1)  # past the bounds it goes on linearly
    scaled[:, bent] += 2 * (np.log1p(np.expm1(warps[bent]) * inside) / warps[bent] - inside)
    return scaled


def factors(powers: np.ndarray) -> np.ndarray:
    """(factor, term): the inputs that each term multiplies. The index after the last input stands for 1."""
    reached = np.cumsum(powers, axis=1)
    return np.array([(reached <= factor).sum(axis=1) for factor in range(reached.max(initial=1))])


def products(scaled: np.ndarray, factors: np.ndarray) -> np.ndarray:
    columns = np.vstack([scaled.T, np.ones(len(scaled))])
    terms = columns[factors[0]]
    for factor in factors[1:]:
        terms *= columns[factor]
    return terms.T


def basis(scaled: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """(point, term): the products of the inputs, each raised to its power in the term."""
    return products(scaled, factors(powers))


def quadratic_powers(active: np.ndarray) -> np.ndarray:
    """The constant, then every linear term, square and interaction of the active inputs."""
    factors = np.vstack([np.zeros(len(active), int), np.eye(len(active), dtype=int)[active]])
    return np.array([left + right for left, right in combinations_with_replacement(factors, 2)])


def _unexplained(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    directions = qr(terms, mode="economic", check_finite=False)[0]
    return values - directions @ (directions.T @ values)


def adjusted_r_squared(terms: np.ndarray, y: np.ndarray) -> float:
    spare = len(y) - terms.shape[1]
    if spare < 1 or np.ptp(y) == 0:
        return np.nan
    return float(1 - np.sum(_unexplained(terms, (y - y.mean()) / y.std(ddof=1)) ** 2) / spare)


def most_terms(runs: int) -> int:
    return min(max(runs // _RUNS_PER_TERM, 2), _MOST_TERMS)


def _select_terms(scaled: np.ndarray, y: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Forward selection, then backward deletion, by BIC with a further price for each candidate of the same degree."""
    runs = len(y)
    terms = basis(scaled, candidates)
    degree = candidates.sum(axis=1)
    price = np.log(runs) + np.log(np.bincount(degree)[degree])
    residual = y.copy()
    floor = _EXACT * (y @ y)
    sizes = np.einsum("ij,ij->j", terms, terms)  # of what the chosen terms leave of each candidate
    least_size = 1e-10 * sizes + 1e-300
    most = most_terms(runs)
    linear = np.flatnonzero(degree == 1)
    # Inside a thin region, terms cancel and none helps alone. So all the linear ones start in, if there is room.
    chosen = []
    best = 0
    starters = linear.tolist() if 1.5 * len(linear) < most else []
    spanned = np.empty((0, runs))
    while True:
        chosen.append(best)
        direction = terms[:, best]
        for _ in range(2):  # Gram-Schmidt keeps its accuracy if it is done twice
            direction = direction - (spanned @ direction) @ spanned
        direction /= np.linalg.norm(direction)
        spanned = np.vstack([spanned, direction])
        residual -= direction * (direction @ residual)
        sizes -= (direction @ terms) ** 2
        total = residual @ residual
        explained = (residual @ terms) ** 2 / np.where(sizes > least_size, sizes, np.inf)
        gain = (runs - len(chosen)) * np.log((total + floor) / (np.maximum(total - explained, 0) + floor)) - price
        starters = [term for term in starters if sizes[term] > least_size[term]]
        best = starters[0] if starters else int(np.argmax(gain))
        if not starters and (gain[best] <= 0 or len(chosen) >= most):
            break
    while len(chosen) > 1:
        directions, triangle = qr(terms[:, chosen], mode="economic")
        inverse = solve_triangular(triangle, np.eye(len(chosen)))
        fitted = directions.T @ y
        total = np.sum((y - directions @ fitted) ** 2) + floor
        lost = (inverse @ fitted) ** 2 / np.sum(inverse**2, axis=1)
        worth = ((runs - len(chosen)) * np.log1p(lost / total) - price[chosen])[1:]
        if worth.min() > 0:
            break
        del chosen[1 + int(np.argmin(worth))]
    return candidates[sorted(chosen)]


def _improve_warps(unit: np.ndarray, y: np.ndarray, box: Box, warps: np.ndarray, powers: np.ndarray) -> None:
    """Give each input in turn the warp with which these terms fit best. Any but the linear one pays BIC's price."""
    scaled = transform(unit, warps)
    for index in np.flatnonzero(powers.any(axis=0)):
        (lower, upper) = box.bounds[index]
        own = np.eye(len(box), dtype=int)[index]
        options = np.array([np.log(upper / lower), *_WARPS] if lower > 0 and not box.log[index] else _WARPS)
        # With the lower-order terms, the fit does not depend on where a warp puts the input's zero.
        with_input = powers[powers[:, index] > 0]
        terms = np.array(list({row.tobytes(): row for row in (*powers, *(with_input - own), own)}.values()))
        if terms.shape[0] > len(y) - 3:
            continue
        exponents = terms[:, index]
        fixed = qr(basis(scaled, terms[exponents == 0]), mode="economic", check_finite=False)[0]
        cofactors = basis(scaled, terms[exponents > 0] * (1 - own)).T
        columns = transform(unit[:, [index] * len(options)], options).T[:, None]
        moving = cofactors * np.where(exponents[exponents > 0, None] == 1, columns, columns**2)
        rows = np.concatenate([moving, np.broadcast_to(y, columns.shape)], axis=1)  # (option, term and y, run)
        flat = rows.reshape(-1, len(y))
        left = (flat - (flat @ fixed) @ fixed.T).reshape(rows.shape)
        totals = np.asarray(np.linalg.qr(left.transpose(0, 2, 1), mode="r"))[:, -1, -1] ** 2
        scores = (len(y) - len(terms)) * np.log(totals + _EXACT * (y @ y))
        best = np.argmin(scores + (np.log(len(y)) + 2) * (options != 0))
        warps[index] = options[best]
        scaled[:, index] = columns[best, 0]


def choose_trend(
    unit: np.ndarray, y: np.ndarray, box: Box, active: np.ndarray, transforms: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs' warps and the terms' powers, for a standardised y."""
    warps = np.zeros(len(box))
    candidates = quadratic_powers(active)
    powers = _select_terms(transform(unit, warps), y, candidates)
    for _ in range(3 * transforms):
        before = warps.copy()
        _improve_warps(unit, y, box, warps, powers)
        if (warps == before).all():
            break
        powers = _select_terms(transform(unit, warps), y, candidates)
    return warps, powers

"""What a reader of a ranking should be told about the settings: that one sits at an edge, or cannot be told."""

import math
from collections.abc import Iterator, Sequence

from hpcmfp.percolation import Fields
from hpcmfp.percolation.ranges import Candidate, Range
from hpcmfp.studies.evidence.sections.model import idle_settings, in_effect, settings_of

_UNTOLD_SHARE = 0.8  # of the prior, if a 95% interval covers more
_EDGE_SHARE = 0.1  # of the interval's width, if the range's end is nearer
_NATURAL_ENDS = {"c": math.inf, "stray_rate": 0, "mobility": 0, "rule_probability": 1, "alpha": 1, "gravity": 0}


def _idle(candidates: Sequence[Candidate], fields: Fields) -> Iterator[str]:
    settings = list(map(settings_of, candidates))
    for candidate, own in zip(candidates, settings, strict=True):
        for key, reason in idle_settings(candidate.model, fields).items():
            if isinstance(own[key], dict):
                yield f"{key} has no effect {reason}, so there its posterior is its prior."
            elif any(other[key] != own[key] for other in settings):
                yield f"{key} has no effect {reason}, so models that differ only in it are the same."


def _of_posterior(limits: Range, interval: dict[str, float]) -> Iterator[str]:
    lower = limits.cdf(interval["lower"])
    upper = limits.cdf(interval["upper"])
    if upper - lower > _UNTOLD_SHARE:
        yield f"The movie says little about {limits.name}: its interval covers most of the range."
        return
    for side, end, room in ("lower", limits.low, lower), ("upper", limits.high, 1 - upper):
        if room < _EDGE_SHARE * (upper - lower):
            advice = "" if end == _NATURAL_ENDS[limits.name] else " Widen the range, or report it as a bound."
            yield f"The posterior of {limits.name} reaches the {side} end of its range, {end:g}.{advice}"


def _of_list(candidates: Sequence[Candidate], leader: Candidate, fields: Fields) -> Iterator[str]:
    settings = list(map(settings_of, candidates))
    for key, value in settings_of(leader).items():
        if not isinstance(value, float) or key in idle_settings(leader.model, fields):
            continue
        listed = [own[key] for own in settings]
        if any(isinstance(other, dict) for other in listed) or len(set(listed)) < 2 or value == _NATURAL_ENDS.get(key):
            continue
        for side, end in ("lowest", min(listed)), ("highest", max(listed)):
            if value == end:
                yield f"The leader has the {side} {key} that is listed, {value:g}. A value beyond it may be better."


def cautions(
    candidates: Sequence[Candidate], fields: Fields, leader: Candidate | None, posterior: dict[str, dict[str, float]]
) -> list[str]:
    """`leader` is None if it is a rule. `posterior` has the intervals of its settings."""
    found = list(_idle(candidates, fields))
    if leader:
        for limits in in_effect(leader, fields).ranges:
            found += _of_posterior(limits, posterior[limits.name]) if limits.name in posterior else ()
        found += _of_list(candidates, leader, fields)
    return list(dict.fromkeys(found))

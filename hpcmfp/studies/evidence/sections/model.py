"""The [model] section of a config, to the candidates that are ranked."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from pydantic import field_validator

from hpcmfp.config import Section, strict_json, validate
from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields, Model
from hpcmfp.percolation.ranges import INFERABLE, Candidate, Range

MAX_MODELS = 1000


class _Between(Section):
    between: tuple[float, float]

    @field_validator("between")
    @classmethod
    def _check_order(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if not 0 < ends[0] < ends[1]:
            raise ValueError("give the lower end first, and make it above 0, since the prior is log-uniform")
        return ends


def _choice(key: str, value: Any) -> Any:
    if not isinstance(value, Mapping) or key not in Model.model_fields:
        return value
    if key not in INFERABLE:
        raise InputError(f"model.{key} cannot be inferred: only {', '.join(INFERABLE)} can. Give a value or a list.")
    return Range(key, *validate(_Between, value, f"model.{key}").between)


def _candidate(settings: dict[str, Any]) -> Candidate:
    ranges = tuple(settings[key] for key in INFERABLE if isinstance(settings.get(key), Range))
    validate(Model, settings | {limits.name: limits.low for limits in ranges}, "model")
    validate(Model, settings | {limits.name: limits.high for limits in ranges}, "model")
    medians = {limits.name: float(limits.ppf(np.array(0.5))) for limits in ranges}
    return Candidate(validate(Model, settings | medians, "model"), ranges)


def expand_candidates(section: dict[str, Any], has_losses: bool = True) -> list[Candidate]:
    """Every combination of the listed values, the last key varying fastest.

    Unless the section says otherwise, a movie without losses gets models without re-invasion.
    """
    choices = {}
    for key, given in section.items():
        choices[key] = [_choice(key, value) for value in (given if isinstance(given, list | tuple) else [given])]
        if not choices[key]:
            raise InputError(f"model.{key} is an empty list. Give at least one value.")
    if (count := math.prod(map(len, choices.values()))) > MAX_MODELS:
        raise InputError(f"[model] has {count:,} combinations, over the limit of {MAX_MODELS:,}. Shorten its lists.")
    combinations = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    if True in choices.get("reinvasion", []) and "mobility" in choices:
        combinations = [settings for settings in combinations if settings["reinvasion"] or not settings["mobility"]]
    for settings in combinations:
        settings.setdefault("reinvasion", has_losses or bool(settings.get("mobility")))
    return list(map(_candidate, combinations))


def expand_models(section: dict[str, Any]) -> list[Model]:
    """For a section in which nothing may be inferred."""
    candidates = expand_candidates(section)
    for limits in (limits for candidate in candidates for limits in candidate.ranges):
        raise InputError(f"model.{limits.name} needs a value here, and not a range.")
    return [candidate.model for candidate in candidates]


def settings_of(candidate: Candidate) -> dict[str, Any]:
    """As a config gives them."""
    ranges = {limits.name: {"between": [limits.low, limits.high]} for limits in candidate.ranges}
    return candidate.model.model_dump() | ranges


def idle_settings(model: Model, fields: Fields) -> dict[str, str]:
    """Those that have no effect on any movie's probability, each with the reason."""
    idle: dict[str, str] = {}
    if not model.reinvasion:
        idle |= dict.fromkeys(("alpha", "rule_probability"), "without re-invasion")
    if not model.gravity:
        idle["water_density"] = "without gravity"
    if fields.arrays:
        idle |= dict.fromkeys(("displacement_pressure", "pore_size_index"), "with a given field or layers")
    return idle


def in_effect(candidate: Candidate, fields: Fields) -> Candidate:
    """With its idle settings at their defaults, so that candidates which no movie can tell apart are equal."""
    idle = idle_settings(candidate.model, fields)
    model = candidate.model.model_copy(update={key: Model.model_fields[key].default for key in idle})
    return Candidate(model, tuple(limits for limits in candidate.ranges if limits.name not in idle))


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return "{} in [{:g}, {:g}]".format(key, *value["between"])
    return f"{key} = {json.dumps(strict_json(value))}".replace('"', "")


def labels_of(candidates: Sequence[Candidate]) -> list[dict[str, Any]]:
    """Each one's "label", with c and each setting that varies. An inferred one has no value yet."""
    settings = list(map(settings_of, candidates))
    inferred = {limits.name for candidate in candidates for limits in candidate.ranges}
    varied = [key for key in Model.model_fields if any(own[key] != settings[0][key] for own in settings)]
    labels = []
    for own in settings:
        shown = {key: value for key, value in own.items() if key in {"c", *inferred, *varied}}
        if isinstance(own["c"], float) and own["c"].is_integer():
            shown["c"] = int(own["c"])
        label = ", ".join(_as_text(key, value) for key, value in shown.items())
        labels.append(
            {"label": label} | {key: None if isinstance(value, dict) else value for key, value in shown.items()}
        )
    return labels

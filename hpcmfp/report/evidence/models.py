"""Choose among the models of an evidence result."""

import math
from typing import Any

Entry = dict[str, Any]  # one of the result's models

IN_DETAIL = 7  # as many as there are colours


def logarithms(models: list[Entry], key: str) -> list[float]:
    return [-math.inf if model[key] is None else model[key] for model in models]


def possible(models: list[Entry]) -> dict[int, Entry]:
    return {index: model for index, model in enumerate(models) if model["log_evidence"] is not None}


def leading(models: dict[int, Entry], count: int = IN_DETAIL) -> dict[int, Entry]:
    """By their indices, the best first."""
    values = dict(zip(models, logarithms(list(models.values()), "log_evidence"), strict=True))
    return {index: models[index] for index in sorted(models, key=lambda index: -values[index])[:count]}


def costliest(model: Entry) -> list[dict[str, Any]]:
    """Its three costliest gaps, of those that fall below chance by anything to speak of."""
    gaps = model["costliest_gaps"][:3]
    return [gap for gap in gaps if gap["log_probability"] - gap.get("chance_log_probability", 0) < -0.05]

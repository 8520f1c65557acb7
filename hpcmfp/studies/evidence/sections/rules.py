"""The [rules] section of a config, to the growth rules that are ranked."""

from collections.abc import Sequence
from typing import Any

from hpcmfp.errors import InputError
from hpcmfp.percolation import Fields, Model
from hpcmfp.percolation.growth import GrowthRule
from hpcmfp.percolation.ranges import Candidate
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.studies.evidence.rules.model import RuleModel
from hpcmfp.studies.evidence.sections.model import labels_of
from hpcmfp.studies.user_code import load_object

_OF_EVERY_RULE = "neighbours", "stray_rate", "mobility"  # settings that a rule takes from [model]
_OF_THE_FIELD = "water_density", "gravity", "displacement_pressure", "pore_size_index"


def load_rules(section: dict[str, Any]) -> tuple[dict[str, GrowthRule], list[str | None]]:
    """By label; and the hashes of their files."""
    rules = {}
    hashes = []
    for label, target in section.items():
        rules[label], file_hash = load_object(f"rules.{label}", target)
        hashes.append(file_hash)
        if not isinstance(rules[label], GrowthRule):
            kind = type(rules[label]).__name__
            raise InputError(f"rules.{label} is a {kind}. Wrap it: hpcmfp.GrowthRule(weight, prior).")
    return rules, hashes


def _distinct(candidates: Sequence[Candidate], keys: Sequence[str]) -> list[Candidate]:
    """In these settings. The others are at their defaults."""
    kept = (
        Candidate(
            Model(**candidate.model.model_dump(include=set(keys))),
            tuple(limits for limits in candidate.ranges if limits.name in keys),
        )
        for candidate in candidates
    )
    return list(dict.fromkeys(kept))


def rule_models(
    rules: dict[str, GrowthRule],
    candidates: Sequence[Candidate],
    replicates: Replicates,
    fields: Fields,
) -> dict[str, RuleModel]:
    """By label. A rule is ranked once for each combination of the candidates' settings that bears on it."""
    models = {}
    for name, rule in rules.items():
        variants = _distinct(candidates, _OF_EVERY_RULE + _OF_THE_FIELD * rule.reads_field)
        for variant, about in zip(variants, labels_of(variants), strict=True):
            settings = about["label"].partition(", ")[2]  # after c
            label = f"{name}, {settings}" if len(variants) > 1 else name
            models[label] = RuleModel(rule, label, replicates, variant.model, fields, ranges=variant.ranges)
    return models

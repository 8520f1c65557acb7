"""An evidence study's result, for the terminal."""

from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from hpcmfp.batch.store import Store
from hpcmfp.errors import name_blocks

_MILESTONES = 5
_DETAILED_MODELS = 6


def console() -> Console:
    """Users' text stays text, and a redirected table is not squeezed to 80 columns."""
    screen = Console(markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = 160
    return screen


def table(first: str, *others: str) -> Table:
    made = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in others:
        made.add_column(heading, justify="right", overflow="fold")
    return made


def _number(value: float | None, form: str, missing: str = "-") -> str:
    return missing if value is None else format(value, form)


def _ranking(models: list[dict[str, Any]]) -> Table:
    made = table("model", "ln evidence", "+/-", "ESS", "log10 BF", "against it", "P(model)")
    for model in models:
        made.add_row(
            model["label"],
            _number(model["log_evidence"], ".2f", "-inf"),
            _number(model["uncertainty"], ".2f", "?") + ("" if model["converged"] else "*"),
            f"{model['effective_sample_size']:.1f}",
            _number(model["log10_bayes_factor"], ".2f", "-inf"),
            model["jeffreys"] or "-",
            _number(model["posterior_probability"], ".3g"),
        )
    return made


def _verdict(result: dict[str, Any]) -> list[str]:
    lines = []
    if not result["converged"] and result["method"] == "plain":
        lines.append(
            "* Not converged: too few members carry the mean, so it may be far too low and rank the models wrongly. "
            'Use the default, method = "annealed".'
        )
    elif any(not model["converged"] and model["log_evidence"] is not None for model in result["models"]):
        lines.append(
            f"* Not converged: the budget ran out before the tolerance of {result['tolerance']:.2g} nats was met. "
            "Repeat the run with a larger estimator.budget to go on from here."
        )
    for model in result["models"]:
        if zero := model["zero"]:
            blocks = f", {name_blocks(zero['blocks'])}" if zero["blocks"] else ""
            claim = (
                "has probability zero"
                if model["converged"]
                else "may be possible, but every sample met a zero; the last"
            )
            lines.append(f"{model['label']} {claim} at frame {zero['frame']}{blocks}: {zero['cause']}.")
        if model["upper_bound"] is not None:
            lines.append(
                f"{model['label']} has ln evidence below {model['upper_bound']:.1f}, and is ranked by that bound."
            )
    if result["best_model"] is None:
        return [*lines, "No best model: these estimates cannot tell."]
    return [*lines, f"Best model: {result['models'][result['best_model']]['label']}"]


def running_scores(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """The frames, and the sum of the gap scores up to each, as (frame, model)."""
    frames, scores = (np.asarray(store.array("", name)[:]) for name in ("frame", "gap_log_probability"))
    return frames, np.cumsum(scores, axis=0)


def _build_up(store: Store, models: dict[int, dict[str, Any]]) -> Table:
    frames, running = running_scores(store)
    gaps = np.unique(np.ceil(np.linspace(0, len(frames), _MILESTONES + 1)[1:]).astype(int) - 1)
    made = table("up to frame", *map(str, frames[gaps]), "mean ordering", "strays")
    for index, model in models.items():
        strays = f"{model['stray_share']:.1%}" if model["stray_share"] else "-"
        mean_ordering = _number(model["log_evidence_mean_ordering"], ".2f")
        made.add_row(model["label"], *(f"{value:.1f}" for value in running[gaps, index]), mean_ordering, strays)
    return made


def _costliest(models: dict[int, dict[str, Any]]) -> Table:
    made = table("model", "frame", "events", "ln P")
    made.add_column("what happened")
    for model in models.values():
        for place, gap in enumerate(model["costliest_gaps"][:3]):
            changes = [f"{verb} {name_blocks(gap[verb])}" for verb in ("invaded", "lost") if gap.get(verb)]
            numbers = str(gap["frame"]), str(gap["events"]), f"{gap['log_probability']:.1f}"
            made.add_row("" if place else model["label"], *numbers, gap.get("transition") or "; ".join(changes))
    return made


def print_report(store: Store, result: dict[str, Any], details: bool) -> None:
    screen = console()
    first, last = result["frames"]
    screen.print(f"Frames {first} to {last}, {result['events']:,} events, method {result['method']}\n")
    screen.print(_ranking(result["models"]), "", *_verdict(result), sep="\n")
    possible = [(index, model) for index, model in enumerate(result["models"]) if model["log_evidence"] is not None]
    leaders = dict(sorted(possible, key=lambda pair: -pair[1]["log_evidence"])[:_DETAILED_MODELS])
    if details and leaders:
        exact = all(model["gap_scores"] == "log evidence" for model in leaders.values())
        meaning = "ln evidence" if exact else "posterior-mean log probability, which is not evidence"
        screen.print(f"\nScore by frame ({meaning})", _build_up(store, leaders))
        screen.print("\nCostliest gaps, by nats for each event", _costliest(leaders))

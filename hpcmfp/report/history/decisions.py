"""Forecasts and expected losses across the choices."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.report.history import text
from hpcmfp.report.render.parts import Plot, Section, Table, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED_CHOICES = 25  # a longer table is only on the page
_DRAWN_OUTPUTS = 5
_LOSS_HEADINGS = {
    "expected_loss": "expected loss",
    "expected_loss_sd": "emulator sd",
    "loss_sd": "sd of the loss",
    "chance_better": "beats the best",
    "tied": "best or tied",
}


def _table(choices: list[dict[str, Any]]) -> Table:
    made = [entry for entry in choices if entry["forecast"]]
    columns = {name: [entry["choice"][name] for entry in made] for name in made[0]["choice"]}
    for name in made[0]["forecast"]:
        columns[name] = [entry["forecast"][name]["expectation"] for entry in made]
        columns[f"{name} sd"] = [entry["forecast"][name]["sd"] for entry in made]
    caption = "The forecasts under each choice."
    if "expected_loss" in made[0]:
        columns |= {heading: [entry[key] for entry in made] for key, heading in _LOSS_HEADINGS.items()}
        caption += " More runs would reduce the emulator sd of the expected loss, but not the sd of the loss itself."
    caption += f" The simulator is likely to fail under {len(choices) - len(made)} more." * (len(made) < len(choices))
    return Table(
        "choices", caption, columns, {"beats the best": ".0%"}, "terminal" if len(made) <= _PRINTED_CHOICES else "page"
    )


def _draw(figure: "Figure", made: list[dict[str, Any]], centre: dict[str, float], outputs: list[str]) -> None:
    """Along each decision, with the others as in `centre`."""
    judged = "expected_loss" in made[0]
    grid = figure.subplots(judged + len(outputs), len(centre), sharex="col", sharey="row", squeeze=False)
    for column, name in zip(grid.T, centre, strict=True):
        line = [entry for entry in made if entry["choice"] | {name: centre[name]} == centre]
        line.sort(key=lambda entry: entry["choice"][name])
        x = np.array([entry["choice"][name] for entry in line])
        curves = [[(entry["expected_loss"], entry["expected_loss_sd"]) for entry in line]] if judged else []
        curves += [
            [(entry["forecast"][one]["expectation"], entry["forecast"][one]["sd"]) for entry in line] for one in outputs
        ]
        for axes, curve in zip(column, curves, strict=True):
            mean, sd = np.transpose(curve)
            axes.fill_between(x, mean - 2 * sd, mean + 2 * sd, color="C0", alpha=0.2, linewidth=0)
            axes.plot(x, mean, ".-", color="C0")
            if judged:
                tied = [entry["tied"] for entry in line]
                axes.plot(x[tied], mean[tied], "o", color="C1", fillstyle="none")
                axes.axvline(centre[name], color="C1", linewidth=0.8)
        column[-1].set_xlabel(literal(name))
    for axes, label in zip(grid[:, 0], ["expected loss"] * judged + outputs, strict=True):
        axes.set_ylabel(literal(label))


def section(decision: dict[str, Any]) -> Section:
    parts: list[str | Table | Plot] = [text.decision(decision)]
    if made := [entry for entry in decision["choices"] if entry["forecast"]]:
        centre = decision["best"] or made[len(made) // 2]["choice"]
        outputs = list(made[0]["forecast"])[:_DRAWN_OUTPUTS]
        caption = "Expectations with 2 sd under each choice."
        caption += " The line marks the best choice, and rings those that cannot be told from it." * bool(
            decision["best"]
        )
        caption += f" The other decisions are held at {text.describe(centre)}." * (len(centre) > 1)
        draw = partial(_draw, made=made, centre=centre, outputs=outputs)
        parts += [_table(decision["choices"]), Plot("choices", caption, draw, 0.4 + 1.5 * (1 + len(outputs)))]
    return Section("Decision", parts)

"""How the outputs depend on each input, and how they close on the observations."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.bayes_linear.box import Box
from hpcmfp.bayes_linear.emulator import Emulator
from hpcmfp.bayes_linear.implausibility import Target
from hpcmfp.report.render.parts import Plot, Section, literal
from hpcmfp.studies.history import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS = 6  # in one figure
_MOST_COLUMNS = 6
_MOST_PANELS = 12
_LEVELS = 25  # of an input, along the curve of its effect
_AVERAGED_POINTS = 100  # of the other inputs, at each level
_DRAWN_RUNS = 300  # of each wave


def main_effects(emulator: Emulator, points: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each active input: values across the points' range of it, and the mean expectation with it set to each."""
    box = Box(np.transpose([points.min(axis=0), points.max(axis=0)]), emulator.prior.log)
    levels = box.from_unit(np.tile(np.linspace(0, 1, _LEVELS)[:, None], len(box)))
    some = np.random.default_rng(0).permutation(points)[:_AVERAGED_POINTS]
    effects = {}
    for index in np.flatnonzero(emulator.prior.active):
        x = np.tile(some, (_LEVELS, 1))
        x[:, index] = np.repeat(levels[:, index], len(some))
        effects[int(index)] = levels[:, index], emulator.expectation(x).reshape(_LEVELS, -1).mean(axis=1)
    return effects


def _observation(axes: "Axes", target: Target) -> None:
    """With the band that its error and the external discrepancy allow."""
    if np.isfinite(target.observed):
        reach = target.half_width + 2 * np.hypot(target.measurement_sd, target.external_sd)
        axes.axhspan(target.observed - reach, target.observed + reach, color="C1", alpha=0.2, linewidth=0)
        axes.axhline(target.observed, color="C1", linewidth=0.8)


def _first_targets(kept: list[saved.Kept]) -> dict[str, Target]:
    """Each output's earliest informative emulator, which covers most of the box."""
    found: dict[str, Target] = {}
    for group in kept:
        found |= {
            name: one for name, one in saved.unpack(group).items() if name not in found and one.emulator.informative
        }
    return found


def _effects(figure: "Figure", targets: dict[str, Target], inputs: list[str]) -> None:
    effects = [main_effects(target.emulator, target.emulator.x) for target in targets.values()]
    sizes = np.array([[np.ptp(one[at][1]) if at in one else 0.0 for at in range(len(inputs))] for one in effects])
    weight = (sizes / np.maximum(sizes.max(axis=1, keepdims=True), 1e-300)).max(axis=0)
    shown = np.argsort(-weight, kind="stable")[: np.clip(np.count_nonzero(weight), 1, _MOST_COLUMNS)]
    grid = figure.subplots(len(targets), len(shown), sharex="col", sharey="row", squeeze=False)
    for row, (name, target), curves in zip(grid, targets.items(), effects, strict=True):
        row[0].set_ylabel(literal(name))
        for axes, index in zip(row, shown, strict=True):
            _observation(axes, target)
            if index in curves:
                axes.plot(*curves[index], color="C0")
                axes.set_xscale("log" if target.emulator.prior.log[index] else "linear")
    for axes, index in zip(grid[-1], shown, strict=True):
        axes.set_xlabel(literal(inputs[index]))


def _closing(figure: "Figure", match: saved.StoredMatch, kept: list[saved.Kept], names: list[str]) -> None:
    store = match.store
    order = store.attributes["identity"]["output_order"]
    waves = [saved.unpack(group) for group in kept]
    rounds = [f"{match.prefix}wave{number}/runs" for number in range(1, len(kept) + 1)]
    made = [store.read(group, "y") if group in store.attributes["rounds"] else None for group in rounds]
    columns = min(len(names), 3)
    panels = figure.subplots(-(-len(names) // columns), columns, squeeze=False).ravel()
    rng = np.random.default_rng(0)
    for axes, name in zip(panels, names, strict=False):
        for number, (targets, y) in enumerate(zip(waves, made, strict=True), 1):
            # A table has no rounds, so its runs are those that the wave emulated.
            from_table = targets[name].emulator.y if name in targets else np.empty(0)
            values = rng.permutation(from_table if y is None else y[:, order.index(name)])[:_DRAWN_RUNS]
            axes.plot(number + rng.uniform(-0.25, 0.25, len(values)), values, ".", color="C0", markersize=2, alpha=0.6)
        _observation(axes, [targets[name] for targets in waves if name in targets][-1])
        axes.set(xlabel="wave", ylabel=literal(name), xlim=(0.5, len(kept) + 0.5))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    for axes in panels[len(names) :]:
        axes.set_visible(False)


def section(match: saved.StoredMatch, kept: list[saved.Kept], result: dict[str, Any]) -> Section:
    parts = []
    band = "The orange band is the observation, with 2 sd of its error and the external discrepancy."
    matched = list(dict.fromkeys(target["name"] for _, attributes in kept for target in attributes["targets"]))
    for start in range(0, len(matched), _MOST_PANELS):
        names = matched[start : start + _MOST_PANELS]
        draw = partial(_closing, match=match, kept=kept, names=names)
        suffix = f"-{start // _MOST_PANELS + 1}" * bool(start)
        caption = f"The outputs of each wave's runs, as the waves close on the observations. {band}"
        parts.append(Plot(f"closing{suffix}", caption, draw, 0.2 + 1.9 * -(-len(names) // 3)))
    forecast = match.store.kept(f"{match.prefix}forecast") if result else None
    targets = list(_first_targets([*kept, *filter(None, [forecast])]).items())
    for start in range(0, min(len(targets), 4 * _MOST_ROWS), _MOST_ROWS):
        shown = dict(targets[start : start + _MOST_ROWS])
        caption = (
            "The effect of each input that matters most: the mean of an output's first emulator over that wave's runs, "
            f"with the input set to each value. A panel is empty if the input has no effect. An output that was "
            f"first emulated after wave 1 is reliable only near the region. {band}"
        )
        draw = partial(_effects, targets=shown, inputs=match.inputs)
        parts.append(
            Plot("effects" + f"-{start // _MOST_ROWS + 1}" * bool(start), caption, draw, 0.5 + 1.3 * len(shown))
        )
    return Section("Outputs", parts, terminal=False)

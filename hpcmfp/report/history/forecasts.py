"""The tables and figures of a history match's forecasts, and of the discrepancy that they have learnt."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.report.history.tables import resolving, table_of
from hpcmfp.report.history.text import some
from hpcmfp.report.render.parts import Plot, Section, Table, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Entries = Mapping[str, Mapping[str, Any]]  # by output

_ON_A_PAGE = 6  # forecasts in one figure
_FEWEST_IN_TIME = 4  # repeats of an output, for them to be drawn against time
_MOST_STRUCTURES_DRAWN = 12


def made(result: Mapping[str, Any]) -> Entries:
    return {name: entry for name, entry in result["forecast"].items() if entry["sd"] is not None}


def _by_emulators(entry: Mapping[str, Any]) -> bool:
    return "without_correlation" in entry and "hindcast" not in entry


def table(result: Mapping[str, Any], windows: Entries) -> Table:
    """`windows` describes a catchment's outputs."""
    entries = made(result)
    correlated = bool(result["discrepancy_correlation"]) and all(map(_by_emulators, entries.values()))
    rows = []
    for name, entry in entries.items():
        row = {"output": name, "units": windows.get(name, {}).get("units")}
        row |= {"expectation": entry["expectation"], "sd": entry["sd"]}
        row["sd between structures"] = entry.get("sd_between_structures")
        if correlated:
            row |= {f"uncorrelated {key}": value for key, value in entry["without_correlation"].items()}
        row |= {"observed": entry["observed"], "error in sd": entry["error_in_sd"], "within 2 sd": entry["covered"]}
        rows.append(row)
    both = ", with the discrepancy's correlation and without it" * correlated
    digits = resolving((entry["expectation"], entry["sd"]) for entry in entries.values())
    formats = dict.fromkeys(["expectation", "uncorrelated expectation", "observed"], digits)
    formats |= dict.fromkeys(["sd", "uncorrelated sd", "sd between structures"], ".3g") | {"error in sd": "+.2f"}
    return table_of("forecast", f"Forecasts{both}. They use no observation of these outputs.", rows, formats)


def hindcasts(result: Mapping[str, Any]) -> Entries:
    """Of the leading structure, if there are several."""
    own = next((one for one in result.get("structures", ()) if one["structure"] == result["structure"]), result)
    return {name: entry["hindcast"] for name, entry in own["forecast"].items() if "hindcast" in entry}


def record_notes(result: Mapping[str, Any]) -> Iterator[str]:
    learnt = hindcasts(result)
    if wrong := [name for name, found in learnt.items() if found["contradicts"]]:
        yield (
            f"The record contradicts external_sd for {len(wrong)} of the {len(learnt)} forecasts: {some(wrong)}. "
            "In like windows of the past, FUSE erred by over twice as much. The forecasts allow for that."
        )
    if result.get("hindcast") and (judged := [name for name in made(result) if name not in learnt]):
        yield (
            f"The forecast of {some(judged)} rests on your external_sd, as the record has too few like windows to "
            "check it. On real rivers such forecasts are often too sure. Give a longer record if you can."
        )


def _discrepancy_table(learnt: Entries) -> Table:
    rows = [
        {
            "output": name,
            "like windows": found["windows"],
            "scale": "log" if found["log_scale"] else "own units",
            "judged sd": found["judged_sd"],
            "learnt mean": found["discrepancy_mean"],
            "learnt sd": found["discrepancy_sd"],
            "contradicted": found["contradicts"],
        }
        for name, found in learnt.items()
    ]
    caption = (
        "The external discrepancy, as you judged it and as the record shows it. A positive mean says that the river "
        "tends to be above the runs. On the log scale, 0.1 is about 10%."
    )
    return table_of("hindcasts", caption, rows, {"judged sd": ".3g", "learnt mean": "+.3f", "learnt sd": ".3f"})


def _stages(name: str, result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """What leads up to a forecast, and then the forecast itself."""
    entry = result["forecast"][name]
    if structures := result.get("structures"):
        counted = [one for one in structures if one["counted"]][:_MOST_STRUCTURES_DRAWN]
        stages = {f"structure {one['structure']}": one["forecast"][name] for one in counted} | {"together": entry}
    elif "hindcast" in entry:
        stages = {
            "from the region alone": entry.get("unadjusted"),
            "with the discrepancy as judged": entry["hindcast"]["as_judged"],
            "with the discrepancy as learnt": entry,
        }
    elif result["discrepancy_correlation"]:
        stages = {
            "from the region alone": entry["unadjusted"],
            "adjusted, discrepancies uncorrelated": entry["without_correlation"],
            "adjusted, with their correlation": entry,
        }
    else:
        stages = {"from the region alone": entry["unadjusted"], "adjusted": entry}
    return {label: stage for label, stage in stages.items() if stage and stage["sd"] is not None}


def _one_by_one(figure: "Figure", result: Mapping[str, Any], labels: Mapping[str, str]) -> None:
    stages = {name: _stages(name, result) for name in labels}
    figure.set_figheight(0.3 + len(labels) * (0.6 + 0.2 * max(map(len, stages.values()))))
    for (name, rows), axes in zip(stages.items(), figure.subplots(len(labels), squeeze=False)[:, 0], strict=True):
        entry = result["forecast"][name]
        for place, row in enumerate(rows.values()):
            for width in 1, 2:
                style = {"color": "C0" if row is entry else "C6", "elinewidth": 2.6 / width**1.5}
                axes.errorbar(row["expectation"], place, xerr=width * row["sd"], fmt="o", **style)
        if (observed := entry["observed"]) is not None:
            error = 2 * (entry["measurement_sd"] or 0)
            axes.axvspan(observed - error, observed + error, color="C1", alpha=0.15, linewidth=0)
            axes.axvline(observed, color="C1")
        axes.set_yticks(range(len(rows)), rows)
        axes.set(xlabel=labels[name], ylim=(len(rows) - 0.5, -0.5))


def _in_time(figure: "Figure", entries: Entries, windows: Entries, label: str) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axes = figure.subplots()
    start, end = (np.array([windows[name][key] for name in entries], "M8[s]") for key in ("start", "end"))
    middle = start + (end - start) / 2
    expectation, sd, observed = (
        np.array([entry[key] for entry in entries.values()], float) for key in ("expectation", "sd", "observed")
    )
    axes.errorbar(middle, expectation, 2 * sd, fmt="none", color="C0", elinewidth=0.9)
    axes.errorbar(middle, expectation, sd, fmt="o", color="C0", elinewidth=2.6, label="forecast, with 1 and 2 sd")
    if np.isfinite(observed).any():
        axes.plot(middle, observed, "D", color="C1", markersize=4, zorder=3, label="observed")
    axes.set_ylabel(label)
    axes.xaxis.set_major_locator(locator := AutoDateLocator())
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    figure.legend(loc="outside upper center", ncols=2)


def _with_units(text: str, window: Mapping[str, Any]) -> str:
    return literal(text) + (f" ({window['units']})" if window.get("units") else "")


def _figures(result: Mapping[str, Any], windows: Entries) -> Iterator[tuple[str, Any]]:
    """Many forecasts of one statistic share a time axis. The others get a panel each."""
    entries = dict(made(result))
    alike = defaultdict(list)
    for name in (name for name in entries if name in windows):
        settings = (f", {key} {windows[name][key]}" for key in ("exceedance", "days") if key in windows[name])
        alike[windows[name]["statistic"] + "".join(settings)].append(name)
    for statistic, names in alike.items():
        if len({windows[name]["start"] for name in names}) == len(names) >= _FEWEST_IN_TIME:
            series = {name: entries.pop(name) for name in names}
            draw = partial(_in_time, entries=series, windows=windows, label=_with_units(statistic, windows[names[0]]))
            yield f"Forecasts of {statistic}, at the middle of each window. The observations had no part in them.", draw
    names = list(entries)
    for first in range(0, len(names), _ON_A_PAGE):
        labels = {name: _with_units(name, windows.get(name, {})) for name in names[first : first + _ON_A_PAGE]}
        caption = "Expectations with 1 and 2 sd."
        if any(entries[name]["observed"] is not None for name in labels):
            caption += " The observation, in orange with 2 sd of its error, had no part in them."
        yield caption, partial(_one_by_one, result=result, labels=labels)


def section(result: Mapping[str, Any], windows: Entries) -> Section:
    parts: list[Plot | Table] = [
        Plot("forecast" if number == 1 else f"forecast-{number}", caption, draw)
        for number, (caption, draw) in enumerate(_figures(result, windows), 1)
    ]
    if learnt := hindcasts(result):
        parts.append(_discrepancy_table(learnt))
    return Section("Forecast", parts)

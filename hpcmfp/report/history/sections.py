"""The report of a history match."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report import catchment_plots
from hpcmfp.report.history import decisions, outputs
from hpcmfp.report.history import plots as history_plots
from hpcmfp.report.history import text as history_text
from hpcmfp.report.history.plots import DRAWN_INPUTS, FAINT
from hpcmfp.report.render.parts import Plot, Section, Table
from hpcmfp.studies.history import saved
from hpcmfp.studies.history.sample import FixedSample

Entry = dict[str, Any]  # one of the result's waves

_DRAWN_OUTPUTS = 6


def _table(name: str, caption: str, rows: list[dict[str, Any]], formats: dict[str, str], **options: Any) -> Table:
    """Without the columns that hold no value."""
    columns = {heading: [row[heading] for row in rows] for heading in rows[0]}
    columns = {heading: cells for heading, cells in columns.items() if any(cell is not None for cell in cells)}
    return Table(name, caption, columns, formats, **options)


def _emulators(waves: list[Entry], forecasts: Entry) -> list[tuple[str, str, Entry]]:
    found = [(str(wave["wave"]), name, output) for wave in waves for name, output in wave["outputs"].items()]
    found += [("forecast", name, entry.get("emulator", {})) for name, entry in forecasts.items()]
    return [row for row in found if "variances" in row[2]]


def _waves_table(waves: list[Entry]) -> Table:
    rows = [
        {
            "wave": wave["wave"],
            "matched": history_text.some(list(wave["outputs"])),
            "runs": wave["runs"],
            "replicates": replicates if (replicates := wave.get("replicates")) != 1 else None,
            "failed": wave["failed_runs"] or None,
            "fast runs": wave["fast_runs"] or None,
            "experiments": wave["experiments"] or None,
            "share left": wave["non_implausible_fraction"],
            "by search": wave["volume"] if wave["volume"] != wave["non_implausible_fraction"] else None,
        }
        for wave in waves
    ]
    caption = "The share of the box of inputs that is not ruled out, counted on one fixed sample."
    caption += " Where few of its points are left, a search estimates the share too." * any(
        r["by search"] for r in rows
    )
    return _table("waves", caption, rows, {"share left": ".4g", "by search": ".3g"})


def _resolving(pairs: Iterable[tuple[float, float]]) -> str:
    """A format with digits enough to show each (value, spread)'s spread in its value."""
    ratio = max((abs(value) / spread for value, spread in pairs if spread), default=1.0)
    return f".{int(np.clip(np.log10(ratio + 1) + 3, 5, 15))}g"


def _forecast_table(made: Entry, correlated: bool) -> Table:
    rows = [
        {"output": name, "expectation": entry["expectation"], "sd": entry["sd"]}
        | {f"uncorrelated {key}": value for key, value in entry["without_correlation"].items() if correlated}
        | {"observed": entry["observed"], "error in sd": entry["error_in_sd"], "within 2 sd": entry["covered"]}
        for name, entry in made.items()
    ]
    both = ", with the discrepancy's correlation and without it" * correlated
    digits = _resolving((row["expectation"], row["sd"]) for row in rows)
    formats = dict.fromkeys(["expectation", "uncorrelated expectation", "observed"], digits)
    formats |= {"error in sd": "+.2f", "sd": ".3g", "uncorrelated sd": ".3g"}
    return _table("forecast", f"Forecasts{both}. They use no observation of these outputs.", rows, formats)


def _diagnostics(kept: list[saved.Kept], emulators: list[tuple[str, str, Entry]]) -> Section:
    rows = [
        {"wave": wave, "output": name, "status": entry["status"], "runs": entry["runs"], "trend R²": entry["r_squared"]}
        | {"held out": entry["held_out"]["runs"], "error": entry["held_out"]["rmse"]}
        | {f"in {sd} sd": entry["held_out"][f"within_{sd}_sd"] for sd in (2, 3)}
        | {"sd widened by": entry["widening"], "rules out": entry.get("rules_out_alone")}
        for wave, name, entry in emulators
    ]
    forms = [
        {"wave": wave, "output": name, "terms": entry["terms"], "active inputs": ", ".join(entry["active_inputs"])}
        | {"transformed (warp)": ", ".join(f"{key} ({warp:.2g})" for key, warp in entry["warps"].items()) or None}
        | {
            "correlation": entry.get("correlation"),
            "linked": entry["linked"] or None,
            "internal sd": entry["internal"],
            "its R²": entry["internal_r_squared"],
        }
        for wave, name, entry in emulators
    ]
    caption = (
        "Runs held out of the fit: their root mean square error, and the share within 2 and 3 sd before any widening. "
        "The last column is the share of the region before the wave that the output would rule out alone."
    )
    formats = {"trend R²": ".3f", "error": ".3g", "sd widened by": ".2f", "its R²": ".2f"}
    formats |= dict.fromkeys(["in 2 sd", "in 3 sd"], ".0%") | {"rules out": ".1%"}
    parts: list[Table | Plot] = [
        _table("emulators", caption, rows, formats),
        _table("emulator-forms", "What each emulator is made of.", forms, formats, reach="page"),
    ]
    for number, found in enumerate(kept, 1):
        if accounts := found[1]["summary"]["outputs"] if found[1]["targets"] else {}:
            names = [target["name"] for target in found[1]["targets"]]
            shown = sorted(names, key=lambda name: -float(accounts[name]["widening"]))[:_DRAWN_OUTPUTS]
            caption = (
                f"Wave {number}. Left: runs held out, with 2 sd before widening. Right: each run predicted from the "
                "others, in the sd that the cut uses. The orange line is the observation."
            ) + f" These are the {len(shown)} outputs that needed most widening." * (len(shown) < len(names))
            draw = partial(history_plots.diagnostics, found=found, names=[name for name in names if name in shown])
            parts.append(Plot(f"diagnostics-wave-{number}", caption, draw, 0.2 + 1.9 * len(shown)))
    return Section("Emulators", parts)


def _variances(emulators: list[tuple[str, str, Entry]]) -> Section:
    parts = max((entry["variances"] for *_, entry in emulators), key=len)
    variances = {(wave, name): dict.fromkeys(parts, 0.0) | entry["variances"] for wave, name, entry in emulators}
    rows = [
        {"wave": wave, "output": name}
        | {part: variance**0.5 if variance or part != "cross" else None for part, variance in row.items()}
        for (wave, name), row in variances.items()
    ]
    caption = "Each source of uncertainty as an sd: the root of its mean variance over the region before the wave."
    table = _table("variances", caption, rows, dict.fromkeys(list(rows[0])[2:], ".3g"))
    shares = {f"{wave}: {name}": row for (wave, name), row in list(variances.items())[-4 * _DRAWN_OUTPUTS :]}
    caption = "Each source's share of the variance. More runs can help only where the emulator's share is large."
    draw = partial(catchment_plots.variance_shares, variances=shares)
    return Section("Variances", [table, Plot("variance-shares", caption, draw)])


def _ranges_table(given: dict[str, list[float]], left: dict[str, list[float]]) -> Table:
    ends = "lower", "upper", "left from", "left to"
    names = sorted(left, key=lambda name: round(np.ptp(left[name]) / np.ptp(given[name]), 2))
    rows = [{"input": name} | dict(zip(ends, given[name] + left[name], strict=True)) for name in names]
    caption = "Each input's range, and how much of it the remaining sample spans. The most narrowed come first."
    digits = _resolving((low, high - low) for low, high in left.values())
    return _table("ranges", caption, rows, dict.fromkeys(ends, digits))


def _regions(store: Store, kept: list[saved.Kept], result: Entry) -> Section:
    identity = store.attributes["identity"]
    names = identity["inputs"]
    box = saved.stored_box(identity)
    fixed, parts = FixedSample(box, identity["seed"], identity["sample"]), list[Table | Plot]()
    left = [(arrays, attributes["summary"]) for arrays, attributes in kept if attributes["summary"]["volume"]]
    for arrays, wave in left:
        caption = (
            f"The implausible share after wave {wave['wave']}, with two inputs fixed and the others free. "
            "Curves give it for one input, from 0 to 1."
            + " If little is left in every map, both scales are stretched." * (wave["volume"] < FAINT)
            + f" These are the {DRAWN_INPUTS} most constrained inputs." * (len(names) > DRAWN_INPUTS)
        )
        draw = partial(
            history_plots.heat_maps, fixed=fixed, names=names, wave=arrays, volume=wave["volume"], last=left[-1][0]
        )
        parts.append(Plot(f"implausible-wave-{wave['wave']}", caption, draw))
    if left and left[-1][1]["volume"] < 0.02:
        draw = partial(history_plots.close_up, points=left[-1][0]["region"], names=names, box=box)
        parts.append(
            Plot("region", f"Points of the region after wave {left[-1][1]['wave']}, on axes of its own size.", draw)
        )
    if ranges := result.get("remaining_ranges"):
        parts.append(_ranges_table(dict(zip(names, box.bounds.tolist(), strict=True)), ranges))
        for name, caption in ("region", "A uniform sample of the region."), ("next_design", "Where to run next."):
            values = store.read("", name)
            parts.append(Table(name.replace("_", "-"), caption, dict(zip(names, values.T, strict=True)), reach="csv"))
    return Section("The region that is left", parts)


def _details(store: Store, kept: list[saved.Kept], result: Entry) -> Iterator[Section]:
    if emulators := _emulators([attributes["summary"] for _, attributes in kept], result.get("forecast", {})):
        yield _diagnostics(kept, emulators)
        yield _variances(emulators)
        yield outputs.section(store, kept, result)
    if (regions := _regions(store, kept, result)).parts:
        yield regions


def unfinished_sections(store: Store) -> Iterator[Section]:
    if kept := list(saved.finished_waves(store)):
        waves = [attributes["summary"] for _, attributes in kept]
        yield Section("Waves so far", [_waves_table(waves), *history_text.notes(waves, {})])
        yield from _details(store, kept, {})


def sections(store: Store, result: Entry) -> Iterator[Section]:
    waves, forecasts = result["waves"], result["forecast"]
    made = {name: entry for name, entry in forecasts.items() if entry["sd"] is not None}
    correlation = result["discrepancy_correlation"]
    tables = [_forecast_table(made, bool(correlation))] if made else []
    skipped = [*catchment_plots.skipped_steps(store.attributes["identity"].get("outputs", {}))]
    if share := result.get("failing_share"):
        skipped.append(
            f"The simulator is likely to fail in {share:.1%} of the region that is left. Forecasts and the next design "
            "leave that part out."
        )
    yield Section("History match", [_waves_table(waves), *history_text.notes(waves, forecasts), *skipped, *tables])
    if result.get("decision"):
        yield decisions.section(result["decision"])
    runs = "runs at the least implausible inputs" if result["empty"] else "runs in the region that is left"
    if hydrograph := list(catchment_plots.hydrograph(store, f"{runs}, with no discrepancy added")):
        yield Section("Rain and flow", hydrograph, terminal=False)
    yield from _details(store, list(saved.finished_waves(store)), result)
    if correlation and len(names := result["outputs"]) > 1:
        caption = "Correlation of the outputs' internal discrepancies, as a mean over the last experiments."
        yield Section("Internal discrepancy", list(catchment_plots.correlation(names, np.array(correlation), caption)))
    if shown := dict(list(made.items())[:_DRAWN_OUTPUTS]):
        caption = "Expectations with 1 and 2 sd."
        if any(entry["observed"] is not None for entry in shown.values()):
            caption += " The observation, in orange with 2 sd of its error, had no part in them."
        draw = partial(history_plots.forecasts, entries=shown, correlated=bool(correlation))
        yield Section("Forecast", [Plot("forecast", caption, draw, 0.3 + 1.2 * len(shown))])
    yield Section("Methods", [history_text.methods(result)], terminal=False)

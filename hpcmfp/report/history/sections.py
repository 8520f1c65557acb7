"""The report of a history match."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report import catchment_plots
from hpcmfp.report.history import decisions, forecasts, outputs
from hpcmfp.report.history import plots as history_plots
from hpcmfp.report.history import text as history_text
from hpcmfp.report.history.plots import DRAWN_INPUTS, FAINT
from hpcmfp.report.history.tables import resolving, table_of
from hpcmfp.report.hydrograph import hydrograph
from hpcmfp.report.render.parts import Plot, Section, Table
from hpcmfp.studies.history import saved
from hpcmfp.studies.history.sample import FixedSample

Entry = dict[str, Any]  # one of the result's waves

_DRAWN_OUTPUTS = 6


def _emulators(waves: list[Entry], future: Entry) -> list[tuple[str, str, Entry]]:
    found = [(str(wave["wave"]), name, output) for wave in waves for name, output in wave["outputs"].items()]
    found += [("forecast", name, entry.get("emulator", {})) for name, entry in future.items()]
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
    return table_of("waves", caption, rows, {"share left": ".4g", "by search": ".3g"})


def _structures(result: Entry) -> Iterator[str | Table]:
    rows = [
        {
            "structure": one["structure"],
            "standing": one["standing"],
            "waves": len(one["volumes"]),
            "share left": one["volumes"][-1],
            "cannot match": history_text.some(one["empty"]["outputs"]) if one["empty"] else None,
            "in the forecast": one["counted"] if result["forecast"] else None,
        }
        for one in sorted(result["structures"], key=lambda one: (not one["counted"], -one["volumes"][-1]))
    ]
    yield history_text.structures(result)
    yield table_of("structures", "Each structure's own match. A share is of its own box.", rows, {"share left": ".3g"})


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
        table_of("emulators", caption, rows, formats),
        table_of("emulator-forms", "What each emulator is made of.", forms, formats, reach="page"),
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
    table = table_of("variances", caption, rows, dict.fromkeys(list(rows[0])[2:], ".3g"))
    shares = {f"{wave}: {name}": row for (wave, name), row in list(variances.items())[-4 * _DRAWN_OUTPUTS :]}
    caption = "Each source's share of the variance. More runs can help only where the emulator's share is large."
    draw = partial(catchment_plots.variance_shares, variances=shares)
    return Section("Variances", [table, Plot("variance-shares", caption, draw)])


def _ranges_table(given: dict[str, list[float]], left: dict[str, list[float]]) -> Table:
    ends = "lower", "upper", "left from", "left to"
    names = sorted(left, key=lambda name: round(np.ptp(left[name]) / np.ptp(given[name]), 2))
    rows = [{"input": name} | dict(zip(ends, given[name] + left[name], strict=True)) for name in names]
    caption = "Each input's range, and how much of it the remaining sample spans. The most narrowed come first."
    digits = resolving((low, high - low) for low, high in left.values())
    return table_of("ranges", caption, rows, dict.fromkeys(ends, digits))


def _regions(match: saved.StoredMatch, kept: list[saved.Kept], result: Entry) -> Section:
    identity = match.store.attributes["identity"]
    names = match.inputs
    box = match.box
    fixed = FixedSample(box, identity["seed"], identity["sample"])
    parts = list[Table | Plot]()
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
            values = match.store.read(saved.region_group(match.structure), name)
            parts.append(Table(name.replace("_", "-"), caption, dict(zip(names, values.T, strict=True)), reach="csv"))
    return Section("The region that is left", parts)


def _details(match: saved.StoredMatch, kept: list[saved.Kept], result: Entry) -> Iterator[Section]:
    if emulators := _emulators([attributes["summary"] for _, attributes in kept], result.get("forecast", {})):
        yield _diagnostics(kept, emulators)
        yield _variances(emulators)
        yield outputs.section(match, kept, result)
    if (regions := _regions(match, kept, result)).parts:
        yield regions


def unfinished_sections(store: Store) -> Iterator[Section]:
    """Of several structures, the last that has finished a wave."""
    structures = [None, *map(int, store.attributes["identity"].get("structures", ()))]
    for match in (saved.StoredMatch(store, structure) for structure in reversed(structures)):
        if kept := list(match.finished_waves()):
            waves = [attributes["summary"] for _, attributes in kept]
            title = "Waves so far" if match.structure is None else f"Waves so far, of structure {match.structure}"
            yield Section(title, [_waves_table(waves), *history_text.notes(waves, {})])
            yield from _details(match, kept, {})
            return


def _overview(result: Entry, windows: Entry) -> Iterator[str | Table]:
    yield from result.get("warnings", ())
    if "structures" in result:
        yield from _structures(result)
    yield _waves_table(result["waves"])
    yield from history_text.notes(result["waves"], result["forecast"])
    yield from history_text.misfit(result, bool(forecasts.hindcasts(result)))
    yield from forecasts.record_notes(result)
    yield from catchment_plots.skipped_steps(windows)
    if share := result.get("failing_share"):
        yield (
            f"The simulator is likely to fail in {share:.1%} of the region that is left. Forecasts and the next design "
            "leave that part out."
        )
    if forecasts.made(result):
        yield forecasts.table(result, windows)


def sections(store: Store, result: Entry) -> Iterator[Section]:
    match = saved.StoredMatch(store, result.get("structure"))
    windows = store.attributes["identity"].get("outputs", {})
    correlation = result["discrepancy_correlation"]
    yield Section("History match", list(_overview(result, windows)))
    if result.get("decision"):
        yield decisions.section(result["decision"])
    runs = "runs at the least implausible inputs" if result["empty"] else "runs in the region that is left"
    marked = {
        "matched": [window for name, window in windows.items() if name not in result["forecast"]],
        "forecast": [window for name, window in windows.items() if name in result["forecast"]],
    }
    if drawn := list(hydrograph(store, runs, marked)):
        yield Section("Rain and flow", drawn, terminal=False)
    yield from _details(match, list(match.finished_waves()), result)
    if correlation and len(names := result["outputs"]) > 1:
        caption = "Correlation of the outputs' internal discrepancies, as a mean over the last experiments."
        yield Section("Internal discrepancy", list(catchment_plots.correlation(names, np.array(correlation), caption)))
    if forecasts.made(result):
        yield forecasts.section(result, windows)
    yield Section("Methods", [history_text.methods(result, bool(forecasts.hindcasts(result)))], terminal=False)

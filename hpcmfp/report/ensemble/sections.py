"""The report of an ensemble study."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report import catchment_plots
from hpcmfp.report.ensemble import designs
from hpcmfp.report.ensemble import plots as ensemble_plots
from hpcmfp.report.hydrograph import Windows, hydrograph
from hpcmfp.report.render.parts import Plot, Section, Table

_LEADERS = 10  # the best members, which are listed
_ROWS_OF_SCATTER = 6  # in one figure
_CLARK = (
    "Clark, M. P., Slater, A. G., Rupp, D. E., Woods, R. A., Vrugt, J. A., Gupta, H. V., Wagener, T. and Hay, L. E. "
    "(2008). Framework for Understanding Structural Errors (FUSE): a modular framework to diagnose differences between "
    "hydrological models. Water Resources Research, 44, W00B02."
)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _overview(result: dict[str, Any]) -> Section:
    outputs = result["outputs"].values()
    sets = "each at its optimum" if result.get("optimised") else _count(result["sets"], "parameter set")
    sizes = [_count(len(result["structures"]), "structure"), sets]
    sizes += [_count(result["perturbations"], "perturbation")] * bool(result["perturbations"])
    text = [f"{_count(result['runs'], 'run')} of FUSE: {', '.join(sizes)}. {result['failed_runs'] or 'None'} failed."]
    columns = {"output": list(result["outputs"]), "units": [output["units"] for output in outputs]}
    columns["observed"] = [output["observed"] if output["units"] else None for output in outputs]
    columns |= {key: [output[key] for output in outputs] for key in ("min", "median", "max")}
    if result["perturbations"]:
        columns |= {f"{key} sd": [output["discrepancy_sd"][key] for output in outputs] for key in ("median", "max")}
    caption = "Outputs of the unperturbed runs" + ", and the sd of internal discrepancy" * bool(result["perturbations"])
    text += catchment_plots.skipped_steps(result["outputs"])
    return Section(
        "Ensemble", [text[0], *result.get("warnings", ()), Table("outputs", f"{caption}.", columns), *text[1:]]
    )


def _members_table(store: Store, result: dict[str, Any]) -> Table:
    structures = result["structures"]
    sets = store.read("", "parameter_sets")
    count = result["sets"]
    columns = {"structure": np.repeat(structures, count), "set": np.tile(np.arange(count), len(structures))}
    for column, name in enumerate(store.read("", "parameter")):
        columns[name] = np.broadcast_to(sets[..., column], (len(structures), count)).ravel()
    for array, prefix in [("summary", "output"), ("discrepancy_sd", "sd")][: 1 + bool(result["perturbations"])]:
        values = store.read("", array).reshape(-1, len(result["outputs"])).T
        columns |= {f"{prefix} {name}": column for name, column in zip(result["outputs"], values, strict=True)}
    return Table("members", "Each member's parameters and outputs.", columns, reach="csv")


def _by_switch(structures: list[int], name: str, scores: np.ndarray) -> Iterator[Table]:
    from hpcmfp.fuse import SWITCHES, structure

    chosen = [structure(number).names for number in structures]
    best = np.fmax.reduce(scores, axis=1)
    rows = []
    for switch, options in SWITCHES.items():
        having = {option: best[[names[switch] == option for names in chosen]] for option in options}
        rows += [(switch, option, len(v), np.fmax.reduce(v)) for option, v in having.items() if 0 < len(v) < len(best)]
    if rows:
        columns = dict(zip(("switch", "option", "structures", f"best {name}"), zip(*rows, strict=True), strict=True))
        yield Table("switches", f"The highest {name} that each option reaches.", columns)


def _leaders(result: dict[str, Any], summary: np.ndarray) -> Iterator[Table]:
    scored = [(column, name) for column, (name, output) in enumerate(result["outputs"].items()) if "best" in output]
    if optimised := result.get("optimised"):
        scored.sort(key=lambda score: (score[1] != optimised, not score[1].startswith(optimised)))
    if scored:
        best = np.argsort(-summary[..., scored[0][0]], axis=None, kind="stable")[:_LEADERS]
        structures, sets = np.divmod(best, result["sets"])
        columns = {"structure": np.array(result["structures"])[structures], "set": sets}
        columns |= {f"{name} ": summary[structures, sets, column] for column, name in scored[:4]}
        yield Table("best", f"The members with the highest {scored[0][1]}. Sets count from 0.", columns)
        if len(result["structures"]) > 1:  # it imports numba
            yield from _by_switch(result["structures"], scored[0][1], summary[..., scored[0][0]])


def _outputs(store: Store, result: dict[str, Any], summary: np.ndarray) -> Iterator[Plot | Table]:
    outputs = result["outputs"]
    names = store.read("", "parameter").tolist()
    keys = "statistic", "start", "end", "steps", "skipped_steps"
    columns = {"output": list(outputs)} | {key.replace("_", " "): [o[key] for o in outputs.values()] for key in keys}
    yield Table("windows", "Each output's first and last step.", columns, reach="page")
    note = "Black lines mark the observed values. Efficiencies below -1 are drawn at -1."
    for name, some, part in ensemble_plots.pages("spread", outputs) if summary[..., 0].size > 1 else ():
        yield Plot(name, f"The members' outputs. {note}", partial(ensemble_plots.spread, some, summary[..., part]))
    if names and result["sets"] >= 8:
        inputs = names, result.get("log_scale", ()), store.read("", "parameter_sets")
        for name, some, part in ensemble_plots.pages("parameters", outputs, _ROWS_OF_SCATTER):
            draw = partial(ensemble_plots.against_parameters, some, summary[..., part], *inputs)
            yield Plot(name, "Outputs against the parameters that explain most of each.", draw)
    yield from _leaders(result, summary)
    yield _members_table(store, result)


def _discrepancy(store: Store, result: dict[str, Any], summary: np.ndarray) -> Iterator[Plot | Table]:
    outputs = result["outputs"]
    sd = store.read("", "discrepancy_sd")
    for name, some, part in ensemble_plots.pages("discrepancy", outputs):
        draw = partial(ensemble_plots.discrepancy, some, result["structures"], summary[..., part], sd[..., part])
        yield Plot(name, "Each member's sd over the perturbations, against its unperturbed output.", draw)
    if sources := next(iter(outputs.values())).get("source_share"):
        caption = "Each source's share of the variances that the sources cause alone, as a mean over members."
        columns = {"output": list(outputs)} | {
            key: [o["source_share"][key] for o in outputs.values()] for key in sources
        }
        shown = {
            name: output["source_share"] for name, output in list(outputs.items())[: 3 * ensemble_plots.MOST_PANELS]
        }
        yield Plot("shares", caption, partial(catchment_plots.variance_shares, variances=shown))
        yield Table("shares", caption, columns, dict.fromkeys(sources, ".1%"))
    if len(outputs) > 1:
        matrix = np.array([[o["discrepancy_correlation"][name] for name in outputs] for o in outputs.values()], float)
        caption = "Correlation of the outputs' internal discrepancies, as a mean over members."
        yield from catchment_plots.correlation(list(outputs), matrix, caption)


def _design(design: dict[str, Any], result: dict[str, Any]) -> str:
    if "optimise" in design:
        return f"the parameters of highest {design['optimise']} that a multi-start Levenberg-Marquardt search found"
    source = "a Latin hypercube" if "sets" in design else "a table"
    if "sobol" in design:
        source = "the design of Saltelli et al. (2010) on a scrambled Sobol sequence"
    return f"{_count(result['sets'], 'parameter set')} from {source}"


def _windows(config: dict[str, Any], result: dict[str, Any]) -> Windows:
    outputs = result["outputs"]
    if not (name := result.get("optimised")):
        return {"outputs": list(outputs.values())}
    validation = [outputs[f"{name}_validation"]] if "validation" in config["design"] else []
    return {"calibration": [outputs[name]], "validation": validation}


def _methods(store: Store, result: dict[str, Any]) -> Iterator[str]:
    config = store.attributes["config"]
    structures = result["structures"]
    named = ", ".join(map(str, structures)) if len(structures) <= _LEADERS else "listed in the config"
    yield (
        f"FUSE (Clark et al. 2008), structure{'s' * (len(structures) > 1)} {named}, was run at "
        f"{_design(config['design'], result)}, with an adaptive Rosenbrock solver (Shampine and "
        f"Reichelt 1997) at a tolerance of {config['fuse']['tolerance']:g}. Flows are routed means over each step. "
        f"The first {_count(int(store.read('', 'warming_up').sum()), 'step')} were a warm-up."
    )
    if logarithmic := result.get("log_scale"):
        yield f"These parameters were sampled evenly in the logarithm: {', '.join(logarithmic)}."
    if result.get("snow"):
        yield "Snow was modelled by a temperature index (Henn et al. 2015)."
    if result["perturbations"]:
        sources = {name: n for name, n in config["perturbations"].items() if isinstance(n, dict) and n["sd"]}
        listed = ", ".join(
            f"{name} (sd {n['sd']:g}" + (f", {n['days']:g} days)" if "days" in n else ")")
            for name, n in sources.items()
        )
        yield (
            f"Internal discrepancy was measured with the same {result['perturbations']:,} perturbations at every "
            f"parameter set. They are lognormal multipliers of mean 1, applied to: {listed}."
        )
    yield _CLARK


def sections(store: Store, result: dict[str, Any]) -> Iterator[Section]:
    yield _overview(result)
    summary = store.read("", "summary")
    config = store.attributes["config"]
    if result.get("optimised"):
        yield Section("Calibration", list(designs.calibration(store, result, summary)))
    if "sobol" in config["design"]:
        yield Section("Sensitivity", list(designs.sobol(store, result)))
    drawn = hydrograph(store, "a sample of the unperturbed runs", _windows(config, result))
    yield Section("Rain and flow", list(drawn), False)
    yield Section("Outputs", list(_outputs(store, result, summary)))
    if result["perturbations"]:
        yield Section("Internal discrepancy", list(_discrepancy(store, result, summary)))
    yield Section("Methods", list(_methods(store, result)), terminal=False)

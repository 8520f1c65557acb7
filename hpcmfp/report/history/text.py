"""What a history match's report says in words."""

from collections.abc import Iterator
from typing import Any

_WHY_UNUSED = {
    "failed validation": "its emulator failed validation. Give the wave more runs, or match a smoother output first",
    "too few runs": "too few runs gave a value. Add runs in the region that is left",
    "not observed": "it has no observation",
    "constant": "it was {simulated_range[0]:.6g} in every run, against {observed:.6g} observed",
}
_LISTED_CHOICES = 8


def some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"


def _empty(wave: dict[str, Any]) -> str:
    miss = wave["empty"]
    if miss["output"] is None:
        return f"The region is empty: in wave {wave['wave']}, the simulator failed all over what was left."
    score = f"{float(miss['implausibility']):.3g} sd"
    others = [name for name in miss["outputs"] if name != miss["output"]]
    return (
        f"The region is empty: in wave {wave['wave']}, no input matches {miss['output']}"
        + f" together with {some(others)}" * bool(others)
        + " and the earlier waves" * (wave["wave"] > 1)
        + f". The least implausible is at {score}, where {miss['output']} is expected to be {miss['expectation']:.6g} "
        f"against {miss['observed']:.6g} observed. Either the simulator cannot reproduce the observations within "
        "these ranges, or the discrepancy is larger than stated."
    )


def misfit(result: dict[str, Any], hindcast: bool) -> Iterator[str]:
    if sliver := result.get("sliver"):
        yield (
            f"The region survives only as a sliver: even its best input is {sliver['implausibility']:.2g} sd from the "
            f"observations, and it strains most to match {some(sliver['outputs'])}. That is a sign of misfit, so do "
            "not read the narrow ranges as precise estimates. Either the simulator cannot reproduce these outputs "
            "together, or the discrepancy is larger than stated."
        )
    if hindcast and (sliver or result["empty"]):
        yield "The forecasts also draw on inputs from before the misfit, and learn the discrepancy from the record."
    elif sliver and any(entry["sd"] for entry in result["forecast"].values()):
        yield f"The forecasts' sds are widened {sliver['widening']:.2g} times, and may still be too small."


def structures(result: dict[str, Any]) -> str:
    counted = [str(one["structure"]) for one in result["structures"] if one["counted"]]
    found = f"Of {len(result['structures'])} structures, these survive: {some(counted)}."
    if result["empty"] or result["sliver"]:
        found = f"None of the {len(result['structures'])} structures fits the observations with room to spare."
    return f"{found} The waves and the region below are those of structure {result['structure']}, which leads."


def _failing(number: int, failing: dict[str, Any]) -> str:
    ranges = [f"{name} is between {low:.3g} and {high:.3g}" for name, (low, high) in failing["ranges"].items()]
    where = f"where {' and '.join(ranges)}" if ranges else "in a part of the box that no one input marks out"
    text = f"By wave {number}, runs fail {where}. The part that surely fails is ruled out"
    text += f": {failing['rules_out']:.0%} of the region before the wave"
    if failing["share_of_matching"] is not None:
        text += f", and {failing['share_of_matching']:.0%} of what its outputs would leave"
    return text + ". If reality may lie there, mend the simulator or raise its timeout, and match again."


def describe(choice: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in choice.items())


def decision(found: dict[str, Any]) -> str:
    if not found["best"]:
        text = "The forecasts above are for a choice made at random."
        if found["loss_lacks"]:
            return (
                f"No choice is named, as the loss needs {some(found['loss_lacks'])}, which cannot be forecast. {text}"
            )
        if not any(entry["forecast"] for entry in found["choices"]):
            return f"No choice is named, as the simulator is likely to fail under each. {text}"
        return f"{text} Set simulator.loss to have the best choice named."
    text = f"The least expected loss is with {describe(found['best'])}, and the forecasts above are for that choice."
    if not (tied := found["tied"]):
        return f"{text} Every other choice that was tried is clearly worse."
    listed = "; ".join(map(describe, tied[:_LISTED_CHOICES])) + f"; and {len(tied) - _LISTED_CHOICES} more" * (
        len(tied) > _LISTED_CHOICES
    )
    return f"{text} These choices cannot be told from it without more runs: {listed}."


def notes(waves: list[dict[str, Any]], forecasts: dict[str, Any]) -> Iterator[str]:
    for wave in waves:
        if failed := wave["failed_runs"] + wave["failed_other_runs"]:
            first = f" The first: {wave['failure']}" if wave["failure"] else ""
            yield f"In wave {wave['wave']}, {failed:,} of the runs failed. Failed runs are left out.{first}"
        if (failing := wave.get("failing")) and (failed or failing["rules_out"]):
            yield _failing(wave["wave"], failing)
        if wave["wave"] == 1 and wave["runs"] < (wave["table_rows"] or 0):
            yield (
                f"Wave 1 used {wave['runs']:,} of the table's {wave['table_rows']:,} rows. "
                "The others are outside the inputs' ranges, or beyond the wave's `runs`."
            )
        for status, why in _WHY_UNUSED.items():
            if names := [name for name, output in wave["outputs"].items() if output["status"] == status]:
                reason = why.format(**wave["outputs"][names[0]])
                also = f" The same holds for {some(names[1:])}." * (len(names) > 1)
                yield f"In wave {wave['wave']}, {names[0]} rules nothing out: {reason}.{also}"
        if names := [name for name, output in wave["outputs"].items() if "failed" in str(output.get("internal"))]:
            yield f"In wave {wave['wave']}, the internal sd of {some(names)} is the maximum: its emulator failed."
        if wave["empty"]:
            yield _empty(wave)
    for name, entry in forecasts.items():
        if "simulated" in entry:
            yield (
                f"There is no forecast of {name}: it was {entry['simulated']:.6g} in every run, which says nothing of "
                "how far it strays between them."
            )
        elif entry["sd"] is None:
            yield f"There is no forecast of {name}: {entry['status']}."
        elif entry["status"] != "used":
            yield f'Do not rely on the forecast of {name}: its emulator\'s status is "{entry["status"]}".'
        elif "hindcast" not in entry and "failed" in str(entry.get("emulator", {}).get("internal")):
            yield f"The forecast of {name} may be too wide: its internal sd is the maximum, as that emulator failed."


def methods(result: dict[str, Any], hindcast: bool) -> str:
    waves = result["waves"]
    sentences = []
    for wave in waves:
        measure = {None: "multivariate", 1: "maximum"}.get(wave["nth"], f"n-th largest (n = {wave['nth']})")
        sentences.append(
            f"Wave {wave['wave']} emulated {some(list(wave['outputs']))} from {wave['runs']:,} runs"
            + f", in sets of {wave.get('replicates')} replicates" * ((wave.get("replicates") or 1) > 1)
            + f", with a prior from {wave['fast_runs']:,} runs of a fast version" * bool(wave["fast_runs"])
            + f", assessed internal discrepancy by perturbations at {wave['experiments']} inputs"
            * bool(wave["experiments"])
            + f", and ruled out inputs whose {measure} implausibility exceeded {wave['cutoff']:g} sd."
        )
    share = waves[-1]["non_implausible_fraction"]
    volume = waves[-1]["volume"]
    sentences.append(f"The share left of a fixed uniform sample of {result['sample']:,} inputs was {share:.3g}.")
    if volume != share:
        sentences.append(f"Subset simulation put the remaining region at {volume:.2g} of the box.")
    if "structures" in result:
        sentences.append(
            f"That was for structure {result['structure']}. Each of the {len(result['structures'])} structures was "
            "matched alike, and forecasts pool those of the best standing with equal weights."
        )
    if result.get("snow"):
        sentences.append("Snow was modelled by a temperature index (Henn et al. 2015).")
    if hindcast:
        sentences.append(
            "Forecasts are Bayes linear adjustments by the same statistic in like windows of the past, from which the "
            "mean and variance of the external discrepancy were learnt."
        )
    elif any(entry["sd"] for entry in result["forecast"].values()):
        sentences.append(
            "Forecasts are Bayes linear adjustments by the matched observations, with the best input uniform over "
            "the remaining region."
        )
    emulators = [output for wave in waves for output in wave["outputs"].values() if "variances" in output]
    if any("stochastic" in output["variances"] for output in emulators):
        sentences.append("The variance between replicates was emulated too, and counted in the implausibility.")
    if any(wave.get("failing") for wave in waves):
        sentences.append("Inputs whose nearest runs had all failed were ruled out.")
    correlation = "Gaussian" + " or Matérn 5/2" * any(output.get("correlation") == "matern" for output in emulators)
    return (
        "Inputs were history matched with Bayes linear emulators (Craig et al. 1997; Vernon et al. 2010). Each has a "
        f"quadratic trend with terms chosen by BIC, a residual with {correlation} correlation and a nugget, fitted by "
        "restricted maximum likelihood, and was validated on runs held out of the fit. "
    ) + " ".join(sentences)

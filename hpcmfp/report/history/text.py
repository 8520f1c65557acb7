"""What a history match's report says in words."""

from collections.abc import Iterator
from typing import Any

_WHY_UNUSED = {
    "failed validation": "its emulator failed validation. Give the wave more runs, or match a smoother output first",
    "too few runs": "too few runs gave a value. Add runs in the region that is left",
    "not observed": "it has no observation",
    "constant": "it was {simulated_range[0]:.6g} in every run, against {observed:.6g} observed",
}


def some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"


def _empty(wave: dict[str, Any]) -> str:
    miss = wave["empty"]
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


def notes(waves: list[dict[str, Any]], forecasts: dict[str, Any]) -> Iterator[str]:
    for wave in waves:
        if failed := wave["failed_runs"] + wave["failed_other_runs"]:
            first = f" The first: {wave['failure']}" if wave["failure"] else ""
            yield f"In wave {wave['wave']}, {failed:,} of the runs failed. Failed runs are left out.{first}"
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
        if entry["sd"] is None:
            yield f"There is no forecast of {name}: {entry['status']}."
        elif entry["status"] != "used":
            yield f'Do not rely on the forecast of {name}: its emulator\'s status is "{entry["status"]}".'
        elif "failed" in str(entry["emulator"]["internal"]):
            yield f"The forecast of {name} may be too wide: its internal sd is the maximum, as that emulator failed."


def methods(result: dict[str, Any]) -> str:
    waves, sentences = result["waves"], []
    for wave in waves:
        measure = {None: "multivariate", 1: "maximum"}.get(wave["nth"], f"n-th largest (n = {wave['nth']})")
        sentences.append(
            f"Wave {wave['wave']} emulated {some(list(wave['outputs']))} from {wave['runs']:,} runs"
            + f", with a prior from {wave['fast_runs']:,} runs of a fast version" * bool(wave["fast_runs"])
            + f", assessed internal discrepancy by perturbations at {wave['experiments']} inputs"
            * bool(wave["experiments"])
            + f", and ruled out inputs whose {measure} implausibility exceeded {wave['cutoff']:g} sd."
        )
    share, volume = waves[-1]["non_implausible_fraction"], waves[-1]["volume"]
    sentences.append(f"The share left of a fixed uniform sample of {result['sample']:,} inputs was {share:.3g}.")
    if volume != share:
        sentences.append(f"Subset simulation put the remaining region at {volume:.2g} of the box.")
    if any(entry["sd"] for entry in result["forecast"].values()):
        sentences.append(
            "Forecasts are Bayes linear adjustments by the matched observations, with the best input uniform over "
            "the remaining region."
        )
    return (
        "Inputs were history matched with Bayes linear emulators (Craig et al. 1997; Vernon et al. 2010). Each has a "
        "quadratic trend with terms chosen by BIC, a Gaussian-correlated residual and a nugget, fitted by restricted "
        "maximum likelihood, and was validated on runs held out of the fit. "
    ) + " ".join(sentences)

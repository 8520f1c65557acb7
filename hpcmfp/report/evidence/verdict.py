"""The first lines of an evidence result: which model is best, what its parameters are, and whether it fits."""

from collections.abc import Iterator
from typing import Any

from hpcmfp.errors import name_blocks
from hpcmfp.report.evidence.models import IN_DETAIL, Entry, leading, possible

Result = dict[str, Any]


def interval_text(name: str, interval: dict[str, float]) -> str:
    return f"{name} = {interval['median']:.3g} (95% interval {interval['lower']:.3g} to {interval['upper']:.3g})"


def _best(result: Result) -> str:
    if not (result.get("flicker") or {}).get("is_certain", True):
        return (
            "No best model: flicker was set aside, and brief re-invasions may have gone with it. "
            "Set movie.persistence yourself, once you have judged which they are."
        )
    if result["best_model"] is None:
        return "No best model: these estimates cannot tell."
    return f"Best model: {result['models'][result['best_model']]['label']}"


def _against_baselines(leader: Entry, baselines: list[Entry]) -> Iterator[str]:
    if leader["uncertainty"] is None:
        yield "Its evidence is too uncertain to be compared with the baselines."
        return
    best = max(baselines, key=lambda baseline: baseline["log_evidence"])
    uniform = baselines[0]
    lead = leader["log_evidence"] - best["log_evidence"]
    if any(baseline["beats_leader"] for baseline in baselines):
        yield f"A baseline, {best['label']}, is {-lead:,.1f} nats better."
    elif all(baseline["loses_to_leader"] for baseline in baselines):
        yield f"It is {lead:,.1f} nats better than the best baseline, {best['label']}."
    elif uniform["loses_to_leader"]:
        yield f"It is not clearly better than a baseline, {best['label']}."
    if not (uniform["loses_to_leader"] or (uniform is best and uniform["beats_leader"])):
        yield "It explains no more than uniform growth does."


def _against_runs(result: Result) -> str:
    fit = result["fit"]
    if fit is None:
        return "It was not simulated: its parameters are not known well enough, or the lattice is too large."
    worst = max(fit["statistics"], key=lambda statistic: abs(statistic["deviation"]))
    if not fit["is_extreme"]:
        return f"The movie is like its {fit['runs']} simulated runs (p = {fit['p_value']:.2f})."
    whose = f"Movie {worst['movie']}'s" if "movies" in result else "The movie's"
    return (
        f"{whose} {worst['name']} is {worst['observed']:.3g}, where 95% of its simulated runs have "
        f"{worst['lower']:.3g} to {worst['upper']:.3g}."
    )


def _fit(result: Result, leader: Entry) -> str:
    subject = "It" if result["best_model"] is not None else f"The leader, {leader['label']},"
    claim = {True: "fits the movie.", False: "does NOT fit the movie.", None: "could not be checked."}[result["fits"]]
    return " ".join([f"{subject} {claim}", *_against_baselines(leader, result["baselines"]), _against_runs(result)])


def _flicker(result: Result) -> Iterator[str]:
    flicker = result.get("flicker") or {}
    if not flicker.get("set_aside"):
        return
    count = f"{flicker['set_aside']:,} changes were set aside as flicker."
    if not (check := flicker.get("check")):
        yield f"{count} No model can follow the movie otherwise, so their effect was not checked."
        return
    other = "With them kept" if check["persistence"] == 1 else f"With movie.persistence = {check['persistence']}"
    leader = check["models"][check["leader"]]
    parameters = "".join(f", with {interval_text(*pair)}" for pair in leader["parameters"].items())
    yield {
        True: f"{count} The result depends on that. {other}, the leader is {leader['label']}{parameters}.",
        False: f"{count} {other}, the result is the same.",
        None: f"{count} {other}, a short run puts {leader['label']} ahead, but cannot tell for sure.",
    }[check["changes_the_result"]]


def _convergence(result: Result) -> Iterator[str]:
    if not result["converged"] and result["method"] == "plain":
        yield (
            "Not converged: too few members carry the mean, so it may be far too low and rank the models wrongly. "
            'Use the default, method = "annealed".'
        )
    elif labels := [model["label"] for model in possible(result["models"]).values() if not model["converged"]]:
        which = "; ".join(labels[:IN_DETAIL]) + " and others" * (len(labels) > IN_DETAIL)
        yield (
            f"Not converged for {which}: the budget ran out before the estimate was precise enough. "
            "Repeat the run with a larger estimator.budget to go on from here."
        )


def _zeros(models: list[Entry]) -> Iterator[str]:
    labels_by_zero: dict[str, list[str]] = {}
    for model in models:
        if zero := model["zero"]:
            movie = f" of movie {zero['movie']}" if "movie" in zero else ""
            blocks = f", {name_blocks(zero['blocks'])}" if zero["blocks"] else ""
            unsure = "may be possible, but every sample met a zero; the last"
            claim = "has probability zero" if model["converged"] else unsure
            where = f"{claim} at frame {zero['frame']}{movie}{blocks}: {zero['cause']}."
            labels_by_zero.setdefault(where, []).append(model["label"])
    for where, (label, *others) in labels_by_zero.items():
        yield f"{label}{f' (like {len(others)} more)' * bool(others)} {where}"
    for model in models:
        if model["upper_bound"] is not None:
            yield f"{model['label']} has ln evidence below {model['upper_bound']:.1f}, and is ranked by that bound."


def verdict(result: Result) -> Iterator[str]:
    yield _best(result)
    for leader in leading(possible(result["models"]), 1).values():
        parameters = list(leader.get("parameters", {}).items())
        yield from (interval_text(*pair) for pair in parameters[:IN_DETAIL])
        if not leader.get("is_settled", True):
            yield f"These rest on only {leader['effective_draws']} independent draws, so they may be too narrow."
        for mode in leader.get("other_modes", ()):
            place = ", ".join(f"{name} = {value:.3g}" for name, value in mode["centre"].items())
            if not mode["is_beaten"]:
                yield f"The posterior has another peak, at {place}. Its weight is as uncertain as the evidence."
        if "fits" in result:
            yield _fit(result, leader)
    yield from result.get("cautions", ())
    yield from _flicker(result)
    yield from _convergence(result)
    yield from _zeros(result["models"])

"""Tables and plots of how the leader fits and predicts: baselines, statistics of runs, and the frames held out."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.report.evidence.models import Entry, leading, possible
from hpcmfp.report.evidence.verdict import interval_text
from hpcmfp.report.render.parts import Part, Plot, Table, legend_below, literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNITS = {"width": "blocks", "height": "blocks", "rise": "blocks", "waiting time": "steps"}
_MOVIES_IN_A_PLOT = 6


def baselines_table(result: dict[str, Any]) -> Iterator[Table]:
    baselines = result.get("baselines")
    leaders = leading(possible(result["models"]), 1)
    if not (baselines and leaders):
        return
    (leader,) = leaders.values()
    columns = {
        "baseline": [baseline["label"] for baseline in baselines],
        "ln evidence": [baseline["log_evidence"] for baseline in baselines],
        "uncertainty": [baseline["uncertainty"] for baseline in baselines],
        "above the leader": [baseline["log_evidence"] - leader["log_evidence"] for baseline in baselines],
    }
    caption = "Simple rules that know no entry pressures, in nats. A model that explains the movie beats them."
    yield Table("baselines", caption, columns, dict.fromkeys(columns, "z.2f") | {"above the leader": "+z.1f"})


def _draw_statistics(statistics: list[Entry], simulated: np.ndarray, figure: "Figure") -> None:
    """A row for each movie. A statistic that never varies is left out."""
    movies, count = simulated.shape[1:]
    observed = np.reshape([statistic["observed"] for statistic in statistics], (-1, count))[:movies]
    varied = np.flatnonzero((simulated != observed).any(axis=(0, 1)))
    grid = figure.subplots(movies, max(len(varied), 1), squeeze=False)
    for movie, row in enumerate(grid):
        for axes, column in zip(row, varied, strict=False):
            name = statistics[column]["name"]
            axes.hist(simulated[:, movie, column], 12, color="0.65", label="simulated runs")
            axes.axvline(observed[movie, column], color="C1", linewidth=1.5, label="the movie")
            axes.set(xlabel=f"{name} ({_UNITS[name]})" if name in _UNITS else name, yticks=[])
            axes.spines["left"].set_visible(False)
            axes.margins(x=0.08)
            axes.locator_params(axis="x", nbins=3)
        row[0].set_ylabel(f"movie {movie + 1}" if movies > 1 else "runs")
    if len(varied):
        legend_below(grid[0, 0])


def statistics(store: Store, result: dict[str, Any], leader: Entry) -> Iterator[Part]:
    from hpcmfp.percolation.patterns import MEANINGS

    fit = result["fit"]
    rows = fit["statistics"]
    headings = {"statistic": "name", "the movie": "observed", "runs' median": "median", "2.5%": "lower"}
    headings = ({"movie": "movie"} if "movies" in result else {}) | headings | {"97.5%": "upper"}
    columns = {heading: [row[key] for row in rows] for heading, key in headings.items()}
    caption = (
        f"The movie against {fit['runs']} runs of {leader['label']}, each with a new field and parameters from the "
        f"posterior. A share p = {fit['p_value']:.2f} of them all is as extreme as the movie."
    )
    yield Table("fit", caption, columns, dict.fromkeys(("the movie", "runs' median", "2.5%", "97.5%"), ".3g"))
    simulated = store.read("", "run_statistics")[:, :_MOVIES_IN_A_PLOT]
    meanings = " ".join(f"{name.capitalize()} is {meaning}." for name, meaning in MEANINGS.items())
    draw = partial(_draw_statistics, rows, simulated)
    yield Plot(
        "fit", f"The movie among the runs of {leader['label']}. {meanings}", draw, 0.3 + 1.2 * simulated.shape[1]
    )


def held_out(result: dict[str, Any]) -> Table:
    prediction = result["prediction"]
    entries = [*leading(possible(result["models"])).values(), *result["baselines"]]
    scores = np.array([entry["held_out_log_probability"] for entry in entries], float)
    uniform = result["baselines"][0]["held_out_log_probability"]
    columns: dict[str, Any] = {
        "model": [entry["label"] for entry in entries],
        "ln P": scores,
        "gain for each event": (scores - uniform) / max(prediction["events"], 1),
    }
    first, last = prediction["frames"]
    caption = (
        f"The probability of frames {first} to {last}{' of the last movie' * ('movies' in result)}, which hold "
        f"{prediction['events']:,} events, given the earlier frames. The gain is in nats, over uniform growth."
    )
    return Table("held-out", caption, columns, {"ln P": "z.1f", "gain for each event": "+z.3f"})


def replicates_table(result: dict[str, Any]) -> Table:
    rows = []
    for index, model in leading(possible(result["models"])).items():
        alone = [movie["models"][index] for movie in result["movies"]]
        for number, (movie, entry) in enumerate(zip(result["movies"], alone, strict=True), 1):
            rows.append((model["label"], f"{number}: {movie['name']}", movie["events"], entry, None))
        values = [entry["log_evidence"] for entry in alone]
        gain = None if None in values else model["log_evidence"] - sum(values)
        rows.append((model["label"], "all", result["events"], model, gain))
    labels, movies, events, entries, gains = zip(*rows, strict=True)
    columns: dict[str, Any] = {
        "model": labels,
        "movie": movies,
        "events": events,
        "ln evidence": [entry["log_evidence"] for entry in entries],
        "uncertainty": [entry["uncertainty"] for entry in entries],
    }
    caption = "The evidence of each movie alone, and of all together."
    if any(abs(gain or 0) > 1e-6 for gain in gains):
        columns["gain"] = gains
        caption += (
            " The gain is that of all over the sum of each. Far below 0, they do not share what you said they do."
        )
    if any(entry["parameters"] for entry in entries):
        texts = (", ".join(interval_text(*pair) for pair in entry["parameters"].items()) for entry in entries)
        columns["parameters"] = [text.replace("95% interval ", "") for text in texts]
        caption += " Parameters have their 95% intervals."
    return Table("movies", caption, columns, {"ln evidence": "z.2f", "uncertainty": "z.2f", "gain": "+z.1f"})


def against_uniform(
    curves: dict[str, np.ndarray],
    baselines: dict[str, np.ndarray],
    frames: np.ndarray,
    ends: np.ndarray,
    figure: "Figure",
) -> None:
    """The first baseline is uniform growth. `ends` are the frames between movies."""
    axes = figure.subplots()
    uniform = next(iter(baselines.values()))
    frames = np.append(frames[0] - 1, frames)
    for number, (label, curve) in enumerate(curves.items()):
        axes.plot(frames, np.append(0, curve - uniform), f"C{number}", label=literal(label))
    for style, (label, curve) in zip(("-", "--", "-.", ":"), baselines.items(), strict=False):
        axes.plot(frames, np.append(0, curve - uniform), style, color="0.55", linewidth=0.9, label=label, zorder=1)
    for end in ends:
        axes.axvline(end, color="0.85", linewidth=0.8, zorder=0)
    axes.set(xlabel="frames of all the movies" if len(ends) else "frame", ylabel="gain over uniform growth (nats)")
    axes.locator_params(axis="x", integer=True)
    legend_below(axes)

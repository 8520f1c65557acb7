"""Maps of a percolation study: the movie beside simulations, the cost of its events, and the entry pressures."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.percolation import Fields, Model, Simulator
from hpcmfp.percolation.replicates import Replicates
from hpcmfp.report.evidence.models import IN_DETAIL, Entry, costliest
from hpcmfp.report.render.maps import View, from_front
from hpcmfp.report.render.parts import Part, Plot, Section, Table
from hpcmfp.studies.evidence.movies.recordings import stored_replicates, suffix
from hpcmfp.studies.evidence.sections.fields import stored_fields

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEAST_CHANCE = 0.01  # that a map of the next steps shows


def _titles(panels: list["Axes"], labels: list[str]) -> None:
    for axes, label in zip(panels, labels, strict=True):
        unbroken = label.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
        axes.set_title(textwrap.fill(unbroken, 26, break_long_words=False), fontsize="small" if "," in label else None)


def _warm_colours() -> Any:
    """Without the palest, which the page would hide."""
    from matplotlib import colormaps, colors

    return colors.ListedColormap(colormaps["YlOrRd"](np.linspace(0.15, 1, 256)))


def _ring(axes: "Axes", gaps: list[dict[str, Any]]) -> None:
    """Labels stand in a row at the top, in the order of their blocks, so that they cannot collide."""
    blocks = {gap["frame"]: np.array(gap["invaded"] + gap["lost"])[:, 1::-1] for gap in gaps}
    line = {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
    box = {"boxstyle": "round, pad=0.2", "facecolor": "white", "linewidth": 0.4}
    for place, frame in enumerate(sorted(blocks, key=lambda frame: blocks[frame][0, 0])):
        axes.plot(*blocks[frame].T, "ko", mfc="none", ms=6, mew=0.7)
        label_place = (place + 0.5) / len(blocks), 0.97
        style: dict[str, Any] = {"ha": "center", "va": "top", "size": "small", "arrowprops": line, "bbox": box}
        axes.annotate(str(frame), blocks[frame][0], label_place, textcoords="axes fraction", zorder=6, **style)


class MovieMaps:
    """Of one movie. They are made from the store alone, so the movie's file may have moved."""

    def __init__(self, store: Store, replicates: Replicates, index: int, fields: Fields, notes: list[str]) -> None:
        self.store = store
        self.identity = store.attributes["identity"]
        self.movie = replicates.movies[index]
        self.lattice = replicates.lattices[index]
        self.fields = fields
        self.notes = notes
        self._index = index
        self._shares_its_field = replicates.one_field
        self._gaps = slice(*replicates.first_gaps[index : index + 2])
        self._title = f"movie {index + 1}" if len(replicates) > 1 else "the movie"
        self._from_front = " The 3D lattice is seen from the front." * (len(self.lattice.shape) == 3)

    @classmethod
    def of_each(cls, store: Store, arrays: dict[str, np.ndarray], about: dict[str, Any]) -> list[Self]:
        identity = store.attributes["identity"]
        replicates = stored_replicates(identity, arrays, about)
        fields = stored_fields(identity, arrays)
        return [cls(store, replicates, index, fields, about["notes"]) for index in range(len(replicates))]

    @property
    def _has_chance(self) -> bool:
        return "gap_chance_log_probability" in self.store.result_arrays

    def _name(self, name: str) -> str:
        return name + suffix(self._index).replace("_", "-")

    def _model(self, index: int, entry: Entry) -> Model:
        """An inferred setting is at its posterior median, or else at the middle of its range."""
        settings = {key: values[index] for key, values in self.identity["model"].items()}
        ranges = {key: value["between"] for key, value in settings.items() if isinstance(value, dict)}
        middles = {key: entry[key] or math.sqrt(math.prod(ends)) for key, ends in ranges.items()}
        return Model.model_validate(settings | middles)

    def _draw_runs(self, runs: list[np.ndarray], titles: list[str], figure: "Figure") -> None:
        """From each run's `arrival_frames`."""
        maps = [from_front(arrival) + self.movie.first_frame for arrival in (self.movie.arrival_frames(), *runs)]
        view = View(self.lattice, np.isfinite(np.fmin.reduce(maps)))
        panels = view.panels(figure, len(maps))
        for axes, arrival in zip(panels, maps, strict=True):
            image = view.show(
                axes, arrival, vmin=self.movie.first_frame, vmax=self.movie.frame_after(self.movie.gaps - 1)
            )
        _titles(panels, [self._title, *titles])
        figure.colorbar(image, ax=panels, label="first frame with gas", aspect=30, pad=0.02)

    def _runs_caption(self, which: str) -> str:
        field = {"noisy": "new noise on the given field", "fixed": "the given field"}
        return (
            f"{self._title.capitalize()} beside {which}. A run starts from its first frame, has its count of "
            f"invasions in each gap, and has {field.get(self.identity['fields']['kind'], 'a new field from the prior')}"
            f". The source is marked.{self._from_front}"
        )

    def beside_its_runs(self, leader: Entry) -> Plot:
        def draw(figure: "Figure") -> None:
            runs = list(self.store.read("", "run_arrival" + suffix(self._index)))
            self._draw_runs(runs, [f"run {number + 1}" for number in range(len(runs))], figure)

        return Plot(self._name("runs"), self._runs_caption(f"single runs of {leader['label']}"), draw)

    def _simulate(self, model: Model) -> np.ndarray:
        simulator = Simulator(self.lattice, model, self.fields.member(model.medium, self.lattice, 0))
        seed = (self.fields.seed + 1) << 32  # not one that made a simulated movie
        return simulator.run(self.movie.counts(True).tolist(), seed, next(self.movie.frames())).arrival_frames()

    def beside_simulations(self, models: dict[int, Entry]) -> Plot:
        """One run of each of these SIP models."""
        listed = dict(sorted(models.items()))

        def draw(figure: "Figure") -> None:
            runs = [self._simulate(self._model(*pair)) for pair in listed.items()]
            self._draw_runs(runs, [model["label"] for model in listed.values()], figure)

        caption = f"The frame in which gas first reaches each block. The source is marked.{self._from_front}"
        if models:
            which = "each model" if len(models) < IN_DETAIL else f"each of the best {len(models)} models"
            caption = self._runs_caption(f"one simulated run of {which}") + " The runs share that field."
        return Plot(self._name("simulations"), caption, draw)

    def _draw_next_steps(self, figure: "Figure") -> None:
        from matplotlib.colors import LogNorm

        chance = from_front(self.store.read("", "invasion_probability"), np.fmax)
        gas = from_front(self.movie.last_frame(), np.logical_or)
        view = View(self.lattice, gas | (chance >= _LEAST_CHANCE))
        (axes,) = view.panels(figure, 1)
        view.show(axes, np.where(gas, 0.45, np.nan), cmap="Greys", vmin=0, vmax=1)
        shown = np.where(chance >= _LEAST_CHANCE, chance, np.nan)
        image = view.show(axes, shown, cmap=_warm_colours(), norm=LogNorm(_LEAST_CHANCE, 1))
        bar = figure.colorbar(image, ax=axes, label="probability of invasion", aspect=30, pad=0.03)
        bar.set_ticks([0.01, 0.03, 0.1, 0.3, 1], labels=["0.01", "0.03", "0.1", "0.3", "1"])

    def next_steps(self, prediction: dict[str, Any], leader: Entry) -> Iterator[Part]:
        if not prediction["runs"]:
            yield "There is no map of the next steps: that needs the posterior of the leader's entry pressures."
            return
        caption = (
            f"The probability that gas invades each block within {prediction['steps']:,} steps of the last frame, "
            f"from {prediction['runs']} runs of {leader['label']} with its posterior. The last frame's gas is grey, "
            f"and blocks below {_LEAST_CHANCE} are white.{self._from_front}"
        )
        yield Plot("next-steps", caption, self._draw_next_steps)

    def _draw_costs(self, models: dict[int, Entry], scores: np.ndarray, figure: "Figure") -> None:
        movie = self.movie
        view = View(self.lattice, np.isfinite(from_front(movie.arrival_frames())))
        costs = -scores[movie.event_gaps][:, list(models)].T / np.diff(movie.starts)[movie.event_gaps]
        panels = view.panels(figure, len(models))
        low, high = np.nanpercentile(np.where(np.isfinite(costs), costs, np.nan), [2, 99.5])
        style = {"cmap": _warm_colours(), "vmin": low, "vmax": max(high, low + 1)}
        if self._has_chance:
            style = {"cmap": "coolwarm", "vmin": -max(high, -low, 1), "vmax": max(high, -low, 1)}
        for axes, cost, model in zip(panels, costs, models.values(), strict=True):
            dearest = np.full(movie.shape, np.nan)
            np.fmax.at(dearest.reshape(-1), movie.blocks, cost)
            image = view.show(axes, from_front(dearest, np.fmax), **style)
            _ring(axes, [gap for gap in costliest(model) if gap.get("movie", 1) == self._index + 1])
        _titles(panels, [model["label"] for model in models.values()])
        figure.colorbar(image, ax=panels, label="nats for each event", aspect=30, pad=0.02, extend="both")

    def costs(self, models: dict[int, Entry], scores: np.ndarray) -> Plot:
        caption = "The cost of each block's costliest event: -ln P of its gap, shared among that gap's events. "
        if self._has_chance:
            scores = scores - self.store.read("", "gap_chance_log_probability")[:, None]
            caption = (
                "How much less probable the model finds each block's worst gap than uniform growth does, shared among "
                "that gap's events. The model does better than uniform growth in blue, and worse in red. "
            )
        caption += "Rings mark the costliest gaps, which are labelled by frame."
        draw = partial(self._draw_costs, dict(sorted(models.items())), scores[self._gaps])
        return Plot(self._name("costs"), caption + self._from_front, draw)

    def _draw_field(self, mean: np.ndarray, sd: np.ndarray, prior: np.ndarray, layer: tuple, figure: "Figure") -> None:
        from matplotlib.colors import CenteredNorm

        view = View(self.lattice, from_front(np.isfinite(mean), np.logical_or))
        panels = view.panels(figure, 3, below=0.6)
        change = 100 * (mean / prior - 1)
        usual = np.nanpercentile([mean, sd, np.abs(change)], 99, axis=range(1, mean.ndim + 1))
        shown: list[tuple[np.ndarray, str, str, dict[str, Any]]] = [
            (mean, "posterior mean", "$P_e$ (cm of water)", {"cmap": "cividis", "vmax": usual[0]}),
            (sd, "posterior sd", "cm of water", {"cmap": "cividis", "vmin": 0, "vmax": usual[1]}),
            (change, "change from the prior mean", "%", {"cmap": "RdBu_r", "norm": CenteredNorm(0, usual[2] or 1)}),
        ]
        for axes, (values, title, unit, style) in zip(panels, shown, strict=True):
            axes.set(title=title, facecolor="0.9")
            figure.colorbar(
                view.show(axes, values[layer], **style), location="bottom", label=unit, extend="max", aspect=14
            )

    def entry_pressures(self, index: int, model: Entry) -> Iterator[Section]:
        """Under one model."""
        if self.fields.fixed or (self._shares_its_field and self._index):
            return
        if "sweeps" not in model:
            yield Section("Entry pressures", ['Only method = "annealed" infers the entry pressures.'], terminal=False)
            return
        names = (f"entry_pressure_{moment}{suffix(self._index)}" for moment in ("mean", "sd"))
        moments = np.array([self.store.array("", name)[index] for name in names])
        prior = self.fields.moments(self._model(index, model).medium, self.lattice).astype(moments.dtype)
        learned = np.isfinite(moments).all(axis=0) & (moments != prior).any(axis=0)
        if not learned.any():
            return
        mean, sd = np.where(learned, moments, np.nan)
        implies = "the movies imply" if self._shares_its_field else f"{self._title} implies"
        caption = f"The entry pressures that {implies} under {model['label']}. Nothing is learnt of the grey blocks."
        layer: tuple = ()
        if learned.ndim == 3:
            layer = (..., int(learned.sum(axis=(0, 1)).argmax()))
            caption += f" This is layer {layer[1]}, of which the movie tells most."
        columns: dict[str, Any] = dict(zip(("row", "column", "layer"), np.nonzero(learned), strict=False))
        parts: list[Part] = [
            Plot(self._name("entry-pressure"), caption, partial(self._draw_field, mean, sd, prior[0], layer)),
            Table(
                self._name("entry-pressure"), caption, columns | {"mean": mean[learned], "sd": sd[learned]}, reach="csv"
            ),
        ]
        yield Section("Entry pressures", parts)

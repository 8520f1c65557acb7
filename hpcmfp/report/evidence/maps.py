"""Maps of a percolation study: the movie beside simulations, the cost of its events, and the entry pressures."""

import textwrap
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmfp.batch.store.store import Store
from hpcmfp.percolation import Lattice, Model, Movie, Simulator
from hpcmfp.percolation.inspection import Inspection
from hpcmfp.report.evidence.models import Entry, costliest
from hpcmfp.report.render.maps import View, from_front
from hpcmfp.report.render.parts import Part, Plot, Section, Table
from hpcmfp.studies.evidence.fields_section import stored_fields

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RUNS = 10  # as in the paper's Fig. 4
_WORK_FOR_RUNS = 1e9  # blocks visited; a few seconds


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
    """Made from the store alone, so the movie's file may have moved."""

    def __init__(self, store: Store, arrays: dict[str, np.ndarray], about: dict[str, Any]) -> None:
        self.store, self.notes, self.identity = store, about["notes"], store.attributes["identity"]
        shape, given = tuple(about["shape"]), self.identity["movie"]
        sources = np.transpose(np.unravel_index(arrays["sources"], shape)).tolist()
        self.lattice = Lattice(shape, sources, arrays.get("solid"), given["block_mm"])
        events = (arrays[name] for name in ("initial", "starts", "blocks", "invades"))
        self.movie = Movie(shape, *events, given["first_frame"])  # type: ignore[call-arg, arg-type]
        # Not the stream of `hpcmfp simulate`, whose first field may be the very one that made the movie.
        self.fields = stored_fields(self.identity, arrays)
        self._has_chance = "gap_chance_log_probability" in store.result_arrays
        self._from_front = " The 3D lattice is seen from the front." * (len(shape) == 3)

    def _model(self, index: int) -> Model:
        return Model(**{key: values[index] for key, values in self.identity["model"].items()})

    def _arrivals(self, movie: Movie) -> np.ndarray:
        frames = Inspection(movie, self.lattice, []).arrival_frames()
        return from_front(frames - movie.first_frame + self.movie.first_frame)

    @cached_property
    def _view(self) -> View:
        return View(self.lattice, np.isfinite(self._arrivals(self.movie)))

    def _simulate(self, model: Model, runs: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean frame of arrival, and the share of the runs in which gas arrives."""
        steps, first, arrivals = self.movie.counts(True).tolist(), next(self.movie.frames()), []
        seed = (self.fields.seed + 1) << 32  # not one that made a simulated movie
        for run in range(runs):
            simulator = Simulator(self.lattice, model, self.fields.member(model.medium, self.lattice, run))
            arrivals.append(self._arrivals(simulator.run(steps, seed + run, first)))
        counts = np.isfinite(arrivals).sum(axis=0)
        return np.nansum(arrivals, axis=0) / np.where(counts, counts, np.nan), counts / runs

    def _draw_runs(self, models: dict[int, Entry], runs: int, figure: "Figure") -> None:
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import Normalize

        observed = self._arrivals(self.movie)
        maps = [(observed, np.isfinite(observed) * 1.0), *(self._simulate(self._model(i), runs) for i in models)]
        view = View(self.lattice, np.any([share > 0 for _, share in maps], axis=0))
        panels, frames = (
            view.panels(figure, len(maps)),
            (self.movie.first_frame, self.movie.frame_after(self.movie.gaps - 1)),
        )
        scale = ScalarMappable(Normalize(*frames))
        for axes, (arrival, share) in zip(panels, maps, strict=True):
            colours = scale.to_rgba(arrival)
            colours[..., 3] = np.sqrt(share)  # a PDF would lose imshow's own alpha
            view.show(axes, colours)
        _titles(panels, ["the movie", *(model["label"] for model in models.values())])
        figure.colorbar(scale, ax=panels, label="first frame with gas", aspect=30, pad=0.02)

    def beside_simulations(self, models: dict[int, Entry]) -> Section:
        blocks, events = self.lattice.solid.size, len(self.movie.blocks)
        work = 100 * blocks + events * (events + len(self.movie.initial)) / 2
        runs = int(np.clip(_WORK_FOR_RUNS / work, 1, _RUNS))
        caption = "The frame in which gas first reaches each block. The source is marked."
        if models:
            field = {
                "prior": "a new field from the prior",
                "noisy": "new noise on the given field",
                "fixed": "the given field",
            }
            which = (
                "each model" if len(models) == len(self.identity["model"]["c"]) else f"the best {len(models)} models"
            )
            caption = (
                f"The movie beside {runs} simulated run{'s' * (runs > 1)} of {which}, from its first frame and with "
                f"its count of invasions in each gap. Each run has {field[self.identity['fields']['kind']]}. Colour is "
                "the mean frame of arrival; blocks that more runs reach are more opaque. The source is marked."
            )
        draw = partial(self._draw_runs, dict(sorted(models.items())), runs)
        parts = [Plot("simulations", caption + self._from_front, draw), *self.notes]
        return Section("The movie and the models" if models else "The movie", parts, terminal=False)

    def _draw_costs(self, models: dict[int, Entry], scores: np.ndarray, figure: "Figure") -> None:
        movie, view = self.movie, self._view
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
            _ring(axes, costliest(model))
        _titles(panels, [model["label"] for model in models.values()])
        figure.colorbar(image, ax=panels, label="nats for each event", aspect=30, pad=0.02, extend="both")

    def costs(self, models: dict[int, Entry], scores: np.ndarray) -> Plot:
        caption = "The cost of each block's costliest event: -ln P of its gap, shared among that gap's events. "
        if self._has_chance:
            scores = scores - self.store.read("", "gap_chance_log_probability")
            caption = (
                "How much less probable the model finds each block's worst gap than uniform growth does, shared among "
                "that gap's events. The model does better than uniform growth in blue, and worse in red. "
            )
        caption += "Rings mark the costliest gaps, which are labelled by frame."
        return Plot(
            "costs", caption + self._from_front, partial(self._draw_costs, dict(sorted(models.items())), scores)
        )

    def _draw_field(self, mean: np.ndarray, sd: np.ndarray, prior: np.ndarray, layer: tuple, figure: "Figure") -> None:
        from matplotlib.colors import CenteredNorm

        panels = self._view.panels(figure, 3, below=0.6)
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
                self._view.show(axes, values[layer], **style), location="bottom", label=unit, extend="max", aspect=14
            )

    def entry_pressures(self, index: int, model: Entry) -> Iterator[Section]:
        """Under one model."""
        if self.fields.fixed:
            return
        if "sweeps" not in model:
            yield Section("Entry pressures", ['Only method = "annealed" infers the entry pressures.'], terminal=False)
            return
        moments = np.array([self.store.array("", f"entry_pressure_{name}")[index] for name in ("mean", "sd")])
        prior = self.fields.moments(self._model(index).medium, self.lattice).astype(moments.dtype)
        learned = np.isfinite(moments).all(axis=0) & (moments != prior).any(axis=0)
        if not learned.any():
            return
        mean, sd = np.where(learned, moments, np.nan)
        caption = (
            f"The entry pressures that the movie implies under {model['label']}. "
            "The movie tells nothing of the grey blocks."
        )
        layer: tuple = ()
        if learned.ndim == 3:
            layer = (..., int(learned.sum(axis=(0, 1)).argmax()))
            caption += f" This is layer {layer[1]}, of which the movie tells most."
        columns: dict[str, Any] = dict(zip(("row", "column", "layer"), np.nonzero(learned), strict=False))
        parts: list[Part] = [
            Plot("entry-pressure", caption, partial(self._draw_field, mean, sd, prior[0], layer)),
            Table("entry-pressure", caption, columns | {"mean": mean[learned], "sd": sd[learned]}, reach="csv"),
        ]
        yield Section("Entry pressures", parts)

"""Plots of the evidence."""

from typing import TYPE_CHECKING

import numpy as np

from hpcmfp.report.parts import literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def by_frame(figure: "Figure", frames: np.ndarray, curves: dict[str, np.ndarray]) -> None:
    axes = figure.subplots()
    for label, values in curves.items():
        axes.plot(frames, values, label=literal(label))
    axes.set(xlabel="frame", ylabel="running sum (nats)")
    axes.legend()

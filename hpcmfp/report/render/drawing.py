"""Plots as image files, in one style and without a display."""

import io
import warnings
from typing import Any

from cycler import cycler
from matplotlib import style
from matplotlib.figure import Figure

from hpcmfp.report.render.parts import PAGE_INCHES, Plot

# Okabe and Ito's colours, which colour-blind readers can tell apart. Ask for them as "C0" to "C7".
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#f0e442"
_STYLE: dict[str, Any] = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.linewidth": 0.6,
    "axes.titlesize": "medium",
    "axes.formatter.useoffset": False,
    "figure.labelsize": "medium",
    "font.size": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.bbox": "tight",
    "savefig.pad_inches": 0.04,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


def render(plot: Plot, suffix: str = "png", dpi: int = 300) -> bytes:
    """The same plot gives the same bytes."""
    stream = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(PAGE_INCHES, plot.height), layout="constrained")
        plot.draw(figure)
        figure.savefig(stream, format=suffix, dpi=dpi, metadata={"CreationDate": None} if suffix == "pdf" else None)
    return stream.getvalue()

"""Sections as one HTML page that needs no other file and runs no script."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from itertools import count, islice

from jinja2 import Environment, StrictUndefined
from PIL import Image

from hpcmfp.report.render.drawing import render
from hpcmfp.report.render.parts import Plot, Section

SIGNATURE = '<!DOCTYPE html>\n<html lang="en" data-made-by="hpcmfp">'

_MOST_ROWS = 1000


def _image(plot: Plot) -> tuple[str, int]:
    """Its data, and its width on the page, at which all plots have letters of one size."""
    png = render(plot, dpi=200)
    return "data:image/png;base64," + base64.b64encode(png).decode(), round(0.6 * Image.open(io.BytesIO(png)).width)


def html(title: str, sections: Sequence[Section], whole_page: bool = True) -> str:
    """Without `whole_page`, a fragment for a notebook."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("hpcmfp.report.render").joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        sections=sections,
        signature=SIGNATURE if whole_page else None,
        kind=lambda part: type(part).__name__,
        image=_image,
        first_rows=lambda table: list(islice(table.text_rows(), _MOST_ROWS)),
        most_rows=_MOST_ROWS,
        next_figure=count(1).__next__,
        next_table=count(1).__next__,
    )

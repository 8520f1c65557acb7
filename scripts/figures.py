"""Make the manual's figures again, from the reports of the built-in examples.

python -m scripts.figures [NAME ...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

FOLDER = Path(__file__).parent.parent / "docs/figures"
WIDTH = 1200  # pixels
COLOURS = 128  # a palette keeps the files small

# Each figure's example, and its name in that example's report.
FIGURES = {
    "ensemble": ("ensemble", "hydrograph"),
    "history": ("history", "implausible-wave-2"),
    "forecast": ("history", "hydrograph"),
    "ranking": ("percolation", "ranking"),
    "runs": ("percolation", "runs"),
    "simulations": ("percolation", "simulations"),
}


def draw_report(example: str, folder: Path) -> None:
    hpcmfp = sys.executable, "-m", "hpcmfp"
    subprocess.run([*hpcmfp, "example", example, "--out", folder], check=True)
    subprocess.run([*hpcmfp, "report", folder / "study.zarr", "--no-html", "--figures", folder], check=True)


def shrink(source: Path, target: Path) -> None:
    picture = Image.open(source).convert("RGB")
    picture.thumbnail((WIDTH, picture.height), Image.Resampling.LANCZOS)
    picture.quantize(COLOURS, Image.Quantize.FASTOCTREE).save(target, optimize=True)


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            example, figure = FIGURES[name]
            folder = Path(scratch, example)
            if not folder.exists():
                draw_report(example, folder)
            shrink(folder / f"{figure}.png", FOLDER / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1:] or list(FIGURES))

"""Copy a built-in study or config to where users can read and change it."""

import shutil
from pathlib import Path

from hpcmfp.errors import InputError

_HOME = Path(__file__).parent.parent / "examples"


def write_template(kind: str, path: Path) -> None:
    try:
        with path.open("xb") as config:
            config.write((_HOME.parent / "templates" / f"{kind}.toml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def write_example(name: str, folder: Path) -> Path:
    """Returns its config. Files that are there already, and differ, are never replaced."""
    files = [file for file in (_HOME / name).iterdir() if file.is_file()]
    for file in files:
        if (folder / file.name).exists() and (folder / file.name).read_bytes() != file.read_bytes():
            raise InputError(f"{folder / file.name} differs from the example's. Use `hpcmfp run`, or another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, folder / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    if (_HOME / name / "simulation.toml").exists() and not (folder / "movie.npz").exists():
        from hpcmfp.studies.simulation import simulate

        simulate(folder / "simulation.toml", folder / "movie.npz")
    if (_HOME / name / "truth.toml").exists() and not (folder / "forcing.csv").exists():
        from hpcmfp.studies.made_up_catchment import write_forcing

        write_forcing(folder / "truth.toml", folder / "forcing.csv")
    return folder / "study.toml"

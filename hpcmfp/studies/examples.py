"""Copy a built-in study or config to where users can read and change it."""

from pathlib import Path

from hpcmfp.studies.user_files import write_files

_HOME = Path(__file__).parent.parent / "examples"


def write_template(kind: str, path: Path) -> None:
    write_files({path: (_HOME.parent / "templates" / f"{kind}.toml").read_bytes()}, advice="Choose another --out.")


def write_example(name: str, folder: Path) -> Path:
    """Returns its config. Files that are there already, and differ, are never replaced."""
    files = {folder / file.name: file.read_bytes() for file in (_HOME / name).iterdir() if file.is_file()}
    write_files(files, advice="It differs from the example's. Use `hpcmfp run`, or another --out.")
    if (_HOME / name / "simulation.toml").exists() and not (folder / "movie.npz").exists():
        from hpcmfp.studies.evidence.movies.simulation import simulate

        simulate(folder / "simulation.toml", folder / "movie.npz")
    if (_HOME / name / "truth.toml").exists() and not (folder / "forcing.csv").exists():
        from hpcmfp.studies.catchment.made_up import write_forcing

        write_forcing(folder / "truth.toml", folder / "forcing.csv")
    return folder / "study.toml"

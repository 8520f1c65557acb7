"""The commands and their options."""

from argparse import ArgumentParser
from pathlib import Path

import hpcmfp

EXAMPLES = "percolation", "coin", "reactions", "ensemble", "history"
TEMPLATES = "evidence", "markov", "ensemble", "history_match", "simulator"


def _add_settings(command: ArgumentParser, example: str) -> None:
    command.add_argument(
        "--set",
        dest="settings",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help=f"override a config value, such as {example}",
    )


def _add_cluster(command: ArgumentParser) -> None:
    where = command.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="local workers (default: one for each core)")
    where.add_argument("--cluster", type=Path, metavar="PROFILE", help="a TOML profile of SLURM jobs")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="hpcmfp", description=hpcmfp.__doc__)
    parser.add_argument("--version", action="version", version=f"hpcmfp {hpcmfp.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    init = command("init", "write a commented config to start from")
    init.add_argument("kind", choices=TEMPLATES, help="history_match is for FUSE, and simulator matches your own model")
    init.add_argument("--out", type=Path, default=Path("study.toml"), metavar="CONFIG", help="default: study.toml")

    run = command("run", "run a study, or the rest of one, and show its result")
    run.add_argument("config", type=Path, help="the study's TOML file")
    run.add_argument("--out", type=Path, required=True, metavar="STORE", help="the Zarr store to make or resume")
    _add_cluster(run)
    _add_settings(run, "model.c=[5,15]")

    plan = command("plan", "check a study and a cluster profile, and predict what the run takes")
    submit = command("submit", "run a study as SLURM jobs, which carry on after you log out")
    for starter in plan, submit:
        starter.add_argument("config", type=Path, help="the study's TOML file")
        starter.add_argument("--out", type=Path, required=starter is submit, metavar="STORE", help="as for run")
        _add_settings(starter, "model.c=[5,15]")
    _add_cluster(plan)
    submit.add_argument("--cluster", type=Path, required=True, metavar="PROFILE", help="a TOML profile of SLURM jobs")
    cancel = command("cancel", "stop a store's run and all its jobs")
    drive = commands.add_parser("drive", description="what the jobs of `submit` run")

    report = command("report", "show a study's result, and write it as an HTML page")
    status = command("status", "show a run's progress, jobs, failures and core hours")
    for reader in report, status, cancel, drive:
        reader.add_argument("store", type=Path)
    page = report.add_mutually_exclusive_group()
    page.add_argument("--html", type=Path, metavar="FILE", help="where to write the page (default: STORE.html)")
    page.add_argument("--no-html", action="store_true", help="write no page")
    report.add_argument("--figures", type=Path, metavar="FOLDER", help="write each figure as a file")
    report.add_argument("--format", type=str.lower, choices=("png", "pdf", "svg"), default="png", help="of the figures")
    report.add_argument("--tables", type=Path, metavar="FOLDER", help="write each table as CSV")
    report.add_argument("--overwrite", action="store_true", help="replace files that hold something else")

    inspect = command("inspect", "show a movie's events and problems, before any cluster time is spent")
    inspect.add_argument("movie", type=Path, help="a movie's file or folder, or a study's TOML file")
    inspect.add_argument("--source", nargs="+", metavar="INDEX", help="the source's row and column, or an edge")
    inspect.add_argument("--picture", type=Path, metavar="FILE", help="where to draw it (default: NAME-inspect.png)")
    inspect.add_argument("--overwrite", action="store_true", help="replace that picture if it exists")
    _add_settings(inspect, "movie.frames=[0,99]")
    for printer in plan, report, status, inspect:
        printer.add_argument("--json", action="store_true", help="print strict JSON and nothing else")

    simulate = command("simulate", "write a movie of the percolation model")
    simulate.add_argument("config", type=Path, nargs="?", help="a TOML file (default: the paper's cell, with c = 15)")
    simulate.add_argument("--out", type=Path, required=True, metavar="MOVIE", help="the .npz or .npy file to write")
    simulate.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    _add_settings(simulate, "movie.invasions=500 movie.steps_per_frame=3")

    example = command("example", "write a built-in study to a folder, and run it")
    example.add_argument("name", nargs="?", choices=EXAMPLES, default=EXAMPLES[0])
    example.add_argument("--out", type=Path, metavar="FOLDER", help="default: results/NAME")
    _add_cluster(example)
    return parser

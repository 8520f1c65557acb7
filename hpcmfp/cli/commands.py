"""One function for each command. Each imports only what it needs, to start quickly."""

import json
import os
import shlex
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcmfp.batch.timing import DriverClock
from hpcmfp.cli import run_texts


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def _run(config: Path, out: Path, arguments: Namespace, settings: list[str]) -> None:
    clock = DriverClock()  # before the imports, which are part of a run's time
    from hpcmfp.batch.store.store import Store
    from hpcmfp.report import contents
    from hpcmfp.report.render import terminal
    from hpcmfp.studies import runner

    result = runner.run(
        config, out, workers=arguments.workers, cluster=arguments.cluster, settings=settings, clock=clock
    )
    terminal.print_sections([contents.summary(Store(out), result)])
    print(f"More: hpcmfp report {shlex.quote(str(out))}", file=sys.stderr)


def init(arguments: Namespace) -> None:
    from hpcmfp.studies.examples import write_template

    write_template(arguments.kind, arguments.out)
    print(f"Wrote {arguments.out}. Edit it, then check it: hpcmfp plan {shlex.quote(str(arguments.out))}")


def run(arguments: Namespace) -> None:
    _run(arguments.config, arguments.out, arguments, arguments.settings)


def example(arguments: Namespace) -> None:
    from hpcmfp.studies.examples import write_example

    folder = arguments.out or Path("results") / arguments.name
    print(f"Writing the example to {folder}. The first run also compiles the kernels.", file=sys.stderr)
    _run(write_example(arguments.name, folder), folder / "study.zarr", arguments, [])


def report(arguments: Namespace) -> None:
    from hpcmfp.batch.store.store import Store

    store = Store(arguments.store)
    if arguments.json:
        _print_json(store.result())
        if not (arguments.html or arguments.figures or arguments.tables):
            return
    from hpcmfp.report import contents
    from hpcmfp.report.render import terminal

    sections = list(contents.sections(store))
    if not arguments.json:
        with suppress(SystemExit):  # rich exits when `| head` closes the pipe, but the files are still wanted
            terminal.print_sections(sections)
    from hpcmfp.report.render import files

    if arguments.tables:
        files.write_tables(sections, arguments.tables, arguments.overwrite)
        print(f"Tables: {arguments.tables}", file=sys.stderr)
    if arguments.figures:
        files.write_figures(sections, arguments.figures, arguments.format, arguments.overwrite)
        print(f"Figures: {arguments.figures}", file=sys.stderr)
    if arguments.html or not (arguments.json or arguments.no_html):
        page = arguments.html or files.usual_page(store.path)
        if arguments.html or os.access(page.parent, os.W_OK):
            files.write_page(contents.title(store), sections, page, arguments.overwrite)
            print(f"Page: {page}", file=sys.stderr)
        else:
            print(f"{page.parent} is read-only. For a page, add --html FILE.", file=sys.stderr)


def plan(arguments: Namespace) -> None:
    from hpcmfp.studies import planning

    found = planning.plan(arguments.config, arguments.out, arguments.workers, arguments.cluster, arguments.settings)
    _print_json(found) if arguments.json else print(*run_texts.plan_lines(found), sep="\n")


def submit(arguments: Namespace) -> None:
    from hpcmfp.studies import submission

    store = shlex.quote(str(arguments.out))
    if jobs := submission.submit(arguments.config, arguments.out, arguments.cluster, arguments.settings):
        spares = f", and {len(jobs) - 1} behind it to carry on if it ends early" * (len(jobs) > 1)
        print(f"Submitted job {jobs[0]}{spares}. You can log out.\nFollow it: hpcmfp status {store}")
    else:
        print(f"The study is finished, so nothing was submitted. See: hpcmfp report {store}")


def drive(arguments: Namespace) -> None:
    from hpcmfp.studies import submission

    submission.drive(arguments.store)


def status(arguments: Namespace) -> None:
    from hpcmfp.batch import status
    from hpcmfp.batch.store.store import Store

    found = status.status(Store(arguments.store))
    _print_json(found) if arguments.json else print(*run_texts.status_lines(found), sep="\n")


def cancel(arguments: Namespace) -> None:
    from hpcmfp.batch import status
    from hpcmfp.batch.store.store import Store

    jobs = status.cancel(Store(arguments.store))
    print(f"{f'Jobs cancelled: {jobs}. ' * bool(jobs)}Nothing is running on this store now. Finished chunks are kept.")


def inspect(arguments: Namespace) -> None:
    from hpcmfp.report.inspection.table import print_inspection
    from hpcmfp.studies.evidence import inspection

    settings = arguments.settings
    if arguments.source:
        words = ",".join(word.strip(",()") for word in arguments.source)
        settings = [f"movie.source={words if words.isalpha() or words.startswith('[') else f'[{words}]'}", *settings]
    found, reader, account = inspection.inspect(arguments.movie, settings)
    picture = None
    if arguments.picture or not arguments.json:
        from hpcmfp.report.inspection.plot import inspection_plot
        from hpcmfp.report.render import files

        names = files.numbered_names(Path(), f"{arguments.movie.resolve().stem}-inspect", ".png")
        picture = arguments.picture or next(name for name in names if arguments.overwrite or not name.exists())
        files.write_figure(inspection_plot(found, reader, account), picture, arguments.overwrite)
    if arguments.json:
        _print_json(account)
    else:
        print_inspection(account)
    if picture:
        print(f"Picture: {picture}", file=sys.stderr)


def simulate(arguments: Namespace) -> None:
    from hpcmfp.studies.evidence import simulation

    print(simulation.simulate(arguments.config or {}, arguments.out, arguments.settings, arguments.overwrite))

"""One function for each command. Each imports only what it needs, to start quickly."""

import json
import os
import shlex
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcmfp.batch.progress import say
from hpcmfp.batch.timing import DriverClock
from hpcmfp.cli import run_texts
from hpcmfp.errors import printable


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def _print_lines(*lines: str) -> None:
    print(printable("\n".join(lines)))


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
    say(f"More: hpcmfp report {shlex.quote(str(out))}")


def init(arguments: Namespace) -> None:
    from hpcmfp.studies.examples import write_template

    write_template(arguments.kind, arguments.out)
    _print_lines(f"Wrote {arguments.out}. Edit it, then check it: hpcmfp plan {shlex.quote(str(arguments.out))}")


def run(arguments: Namespace) -> None:
    _run(arguments.config, arguments.out, arguments, arguments.settings)


def example(arguments: Namespace) -> None:
    from hpcmfp.studies.examples import write_example

    folder = arguments.out or Path("results") / arguments.name
    say(f"Writing the example to {folder}.")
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
        say(f"Tables: {arguments.tables}")
    if arguments.figures:
        files.write_figures(sections, arguments.figures, arguments.format, arguments.overwrite)
        say(f"Figures: {arguments.figures}")
    if arguments.html or not (arguments.json or arguments.no_html):
        page = arguments.html or files.usual_page(store.path)
        if arguments.html or os.access(page.parent, os.W_OK):
            files.write_page(contents.title(store), sections, page, arguments.overwrite)
            say(f"Page: {page}")
        else:
            say(f"{page.parent} is read-only. For a page, add --html FILE.")


def plan(arguments: Namespace) -> None:
    from hpcmfp.studies import planning

    found = planning.plan(arguments.config, arguments.out, arguments.workers, arguments.cluster, arguments.settings)
    if arguments.json:
        _print_json(found)
    else:
        _print_lines(*run_texts.plan_lines(found))


def submit(arguments: Namespace) -> None:
    from hpcmfp.studies import submission

    store = shlex.quote(str(arguments.out))
    if jobs := submission.submit(arguments.config, arguments.out, arguments.cluster, arguments.settings):
        spares = f", and {len(jobs) - 1} behind it to carry on if it ends early" * (len(jobs) > 1)
        _print_lines(f"Submitted job {jobs[0]}{spares}. You can log out.\nFollow it: hpcmfp status {store}")
    else:
        _print_lines(f"The study is finished, so nothing was submitted. See: hpcmfp report {store}")


def drive(arguments: Namespace) -> None:
    from hpcmfp.studies import submission

    submission.drive(arguments.store)


def status(arguments: Namespace) -> None:
    from hpcmfp.batch import status
    from hpcmfp.batch.store.store import Store

    found = status.status(Store(arguments.store))
    if arguments.json:
        _print_json(found)
    else:
        _print_lines(*run_texts.status_lines(found))


def cancel(arguments: Namespace) -> None:
    from hpcmfp.batch import status
    from hpcmfp.batch.store.store import Store

    jobs = status.cancel(Store(arguments.store))
    _print_lines(
        f"{f'Jobs cancelled: {jobs}. ' * bool(jobs)}Nothing is running on this store now. Finished chunks are kept."
    )


def inspect(arguments: Namespace) -> None:
    from hpcmfp.report.inspection.table import print_inspection
    from hpcmfp.studies.evidence.movies import inspection

    settings = arguments.settings
    if arguments.source:
        words = ",".join(word.strip(",()") for word in arguments.source)
        settings = [f"movie.source={words if words.isalpha() or words.startswith('[') else f'[{words}]'}", *settings]
    inspections = inspection.inspect(arguments.movie, settings)
    accounts = [account for _, _, account in inspections]
    pictures = []
    for number, found in enumerate(inspections if arguments.picture or not arguments.json else (), 1):
        from hpcmfp.report.inspection.plot import inspection_plot
        from hpcmfp.report.render import files

        which = f"-movie{number}" * (len(inspections) > 1)
        names = files.numbered_names(Path(), f"{arguments.movie.resolve().stem}-inspect{which}", ".png")
        chosen = arguments.picture and arguments.picture.with_stem(arguments.picture.stem + which)
        pictures.append(chosen or next(name for name in names if arguments.overwrite or not name.exists()))
        files.write_figure(inspection_plot(*found), pictures[-1], arguments.overwrite)
    if arguments.json:
        _print_json({"movies": accounts} if len(accounts) > 1 else accounts[0])
    else:
        for account in accounts:
            print_inspection(account)
    for picture in pictures:
        say(f"Picture: {picture}")


def simulate(arguments: Namespace) -> None:
    from hpcmfp.studies.evidence.movies import simulation

    _print_lines(simulation.simulate(arguments.config or {}, arguments.out, arguments.settings, arguments.overwrite))

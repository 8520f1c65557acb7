"""One function for each command. Each imports only what it needs, to start quickly."""

import json
import sys
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def _run(config: Path, out: Path, arguments: Namespace, settings: list[str]) -> None:
    from hpcmfp.batch.store import Store
    from hpcmfp.report.evidence_table import print_report
    from hpcmfp.studies import runner

    result = runner.run(config, out, workers=arguments.workers, cluster=arguments.cluster, settings=settings)
    print_report(Store(out), result, details=False)
    print(f"More: hpcmfp report {out}", file=sys.stderr)


def run(arguments: Namespace) -> None:
    _run(arguments.config, arguments.out, arguments, arguments.settings)


def example(arguments: Namespace) -> None:
    from hpcmfp.studies.examples import write_example

    folder = arguments.out or Path("results") / arguments.name
    print(f"Writing the example to {folder}. The first run also compiles the kernels.", file=sys.stderr)
    _run(write_example(arguments.name, folder), folder / "study.zarr", arguments, [])


def report(arguments: Namespace) -> None:
    from hpcmfp.batch.store import Store

    store = Store(arguments.store)
    result = store.result()
    if arguments.picture:
        from hpcmfp.report.pictures import save, score_picture

        save(score_picture(store, result), arguments.picture)
    if arguments.json:
        _print_json(result)
    else:
        from hpcmfp.report.evidence_table import print_report

        print_report(store, result, details=True)


def status(arguments: Namespace) -> None:
    from hpcmfp.batch.store import Store

    progress = Store(arguments.store).progress()
    if arguments.json:
        _print_json(progress)
    else:
        print(
            f"{progress['done']} of {progress['total']} chunks done: {'' if progress['complete'] else 'not '}finished"
        )


def inspect(arguments: Namespace) -> None:
    from hpcmfp.report.inspection_table import print_inspection
    from hpcmfp.studies import inspection

    settings = arguments.settings
    if arguments.source:
        words = ",".join(word.strip(",()") for word in arguments.source)
        settings = [f"movie.source={words if words.isalpha() or words.startswith('[') else f'[{words}]'}", *settings]
    found, account = inspection.inspect(arguments.movie, settings)
    picture = arguments.picture
    if not (picture or arguments.json):
        names = (Path(f"{arguments.movie.stem}-inspect{f'-{n}' if n > 1 else ''}.png") for n in count(1))
        picture = next(name for name in names if not name.exists())
    if arguments.json:
        _print_json(account)
    else:
        print_inspection(account)
    if picture:
        from hpcmfp.report.pictures import movie_picture, save

        save(movie_picture(found, account), picture)
        print(f"Picture: {picture}", file=sys.stderr)


def simulate(arguments: Namespace) -> None:
    from hpcmfp.studies import simulation

    print(simulation.simulate(arguments.config or {}, arguments.out, arguments.settings, arguments.overwrite))

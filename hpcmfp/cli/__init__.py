"""The `hpcmfp` command. Arguments are parsed before anything heavy is imported."""

import gc
import os
import sys
from collections.abc import Sequence

from hpcmfp.batch.progress import say, showing_notices
from hpcmfp.batch.timing import collect_garbage_seldom
from hpcmfp.cli import commands, signals
from hpcmfp.cli.parser import build_parser
from hpcmfp.errors import InputError, RunError

_KEPT = "Finished chunks are kept: repeat the command to go on."


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    kept = _KEPT if arguments.command == "run" else ""
    try:
        with signals.interruptible(), showing_notices():
            getattr(commands, arguments.command)(arguments)
            sys.stdout.flush()
    except InputError as error:
        say(f"hpcmfp: {error}")
        return 2
    except (RunError, OSError) as error:
        if isinstance(error, BrokenPipeError) and arguments.command != "run":  # as by `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            say(f"hpcmfp: {error}\n{kept}".rstrip())
        return 1
    except KeyboardInterrupt:
        say(f"hpcmfp: interrupted. {kept}")
        return signals.INTERRUPTED
    return 0


def program() -> int:
    """`main`, in a process of its own."""
    collect_garbage_seldom()
    try:
        return main()
    finally:
        gc.freeze()  # so that Python's exit does not search every module for garbage

"""The `hpcmfp` command. Arguments are parsed before anything heavy is imported."""

import signal
import sys
from collections.abc import Sequence

from hpcmfp.cli import commands
from hpcmfp.cli.parser import build_parser
from hpcmfp.errors import InputError, RunError

_KEPT = "Finished chunks are kept: repeat the command to go on."


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that jobs are cancelled on the way out
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        getattr(commands, arguments.command)(arguments)
    except InputError as error:
        print(f"hpcmfp: {error}", file=sys.stderr)
        return 2
    except (RunError, OSError) as error:
        print(f"hpcmfp: {error}\n{_KEPT * (arguments.command == 'run')}".rstrip(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"hpcmfp: interrupted. {_KEPT * (arguments.command == 'run')}", file=sys.stderr)
        return 130
    return 0

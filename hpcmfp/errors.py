"""Errors that are shown to users as a message, without a traceback."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

# Control characters but for the tab and the new line, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run stopped before its end. Finished chunks stay in the store."""


def printable(text: str) -> str:
    """With the characters that would steer a terminal spelt out, as they may be in any name from a user's file."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def unknown_key_message(key: str, known: Iterable[str], place: str) -> str:
    names = sorted(known)
    nearest = get_close_matches(key.lower(), names, n=1, cutoff=0.5)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"The keys are {', '.join(names)}."
    return f"Unknown key {key!r} in {place}. {advice}"


def refuse_unknown(keys: Iterable[str], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            raise InputError(unknown_key_message(key, known, place))


def name_blocks(blocks: Sequence[Sequence[int]]) -> str:
    shown = ", ".join(str(tuple(block)) for block in blocks[:3])
    return f"block{'s' * (len(blocks) > 1)} {shown}{', ...' * (len(blocks) > 3)}"

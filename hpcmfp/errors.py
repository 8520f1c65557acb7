"""Errors that are shown to users as a message, without a traceback."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run stopped before its end. Finished chunks stay in the store."""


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

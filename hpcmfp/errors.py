"""Errors that are shown to users as a message, without a traceback."""


class InputError(ValueError):
    """A config, file or argument cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run stopped before its end. Finished chunks stay in the store."""

"""Write files for the user, without replacing anything of theirs."""

from pathlib import Path

from hpcmfp.errors import InputError


def write_files(
    files: dict[Path, bytes], overwrite: bool = False, advice: str = "Write elsewhere, or add --overwrite."
) -> None:
    """All or none: a file that holds something else is refused, with the advice, before any is written."""
    try:
        for path, content in files.items():
            if path.exists() and not overwrite and not (path.is_file() and path.read_bytes() == content):
                raise InputError(f"{path} exists already, and was left as it is. {advice}")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error

"""Writing a file so that it is either replaced whole or left as it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from femhjb.support.errors import InputError

__all__ = ["replacing"]

_FOLDER_MODE = 0o700 if os.name == "posix" else 0o777  # on Windows a file would stay private once moved out


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, and move that file to ``path`` if the block ends without an exception.

    The draft has the name of ``path`` and lies in a hidden folder beside it, which is removed whatever
    happens. Missing parent folders are created, ``~`` is expanded, a symbolic link is written through,
    and a file that is replaced keeps its permissions.
    """
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.exists() and not target.is_file():
            raise OSError("it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = target.parent / f".femhjb-{os.urandom(6).hex()}"
        folder.mkdir(_FOLDER_MODE)
        try:
            draft = folder / Path(path).name
            yield draft
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write '{path}': {error.strerror or error}. Choose a file in a writable folder with room."
        ) from error

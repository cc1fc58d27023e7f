"""One line of progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from femhjb.support.errors import InputError

__all__ = ["status_line"]

_DELAY = 1.0  # seconds of silence, so that quick calls show nothing


@contextmanager
def status_line(progress: Any) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a line in place of the last one; at the end the line is wiped.

    ``progress`` is True, False, a function that takes each line, or None for long calls on a terminal.
    """
    if isinstance(progress, type):
        raise InputError(f"progress must be True, False or a function, not the class {progress.__name__}.")
    if callable(progress):
        yield progress
        return
    wanted = sys.stderr is not None and sys.stderr.isatty() if progress is None else progress
    visible_from, width = time.monotonic() + (0 if progress else _DELAY), 0

    def show(line: str) -> None:
        nonlocal width
        if wanted and time.monotonic() >= visible_from:
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)

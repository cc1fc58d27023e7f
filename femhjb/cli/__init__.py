"""The command line: arguments in, library called, text out."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import TextIO

from femhjb.cli.parser import parse
from femhjb.problems.files import as_plain
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.interrupt import restore_interrupt

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 2 for bad input, 1 for no convergence and 130 after Ctrl-C."""
    try:
        restore_interrupt()
        try:
            arguments = parse(sys.argv[1:] if argv is None else argv)
        finally:
            _write("")  # the help, if that was asked for
        report = arguments.run(arguments)
        files = list(map(str, report.files))
        text = "\n".join([*report.lines, *(f"wrote {file}" for file in files)])
        if arguments.json:
            text = json.dumps(as_plain(report.data | {"files": files}), indent=2)
        _write(f"{text}\n")
    except BrokenPipeError:  # the reader has had enough, and a shell gives this status for SIGPIPE
        return 141
    except InputError as error:
        return _fail(str(error), 2)
    except ConvergenceError as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("Out of memory. Ask for less, as with a larger --tol, or use a larger machine.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return _fail(report.failure, 1) if report.failure else 0


def _write(text: str) -> None:
    try:
        _print(text, sys.stdout)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}. Send it elsewhere.") from error


def _fail(message: str, status: int) -> int:
    with suppress(OSError):
        _print(f"femhjb: {message}\n", sys.stderr)
    return status


def _print(text: str, stream: TextIO) -> None:
    """A stream that fails is closed, or Python would try it again, and complain, as it exits."""
    try:
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        print(text, end="", file=stream, flush=True)
    except OSError:
        stream.close()
        raise

"""The command line: arguments in, library called, text out."""

import json
import sys
from collections.abc import Sequence

from femhjb.cli.parser import parse
from femhjb.problems.files import as_plain
from femhjb.support.errors import ConvergenceError, InputError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 2 for bad input, 1 for no convergence and 130 after Ctrl-C."""
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        report = arguments.run(arguments)
        files = list(map(str, report.files))
        text = "\n".join([*report.lines, *(f"wrote {file}" for file in files)])
        if arguments.json:
            text = json.dumps(as_plain(report.data | {"files": files}), indent=2)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    except InputError as error:
        return _fail(str(error), 2)
    except ConvergenceError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return _fail(report.failure, 1) if report.failure else 0


def _fail(message: str, status: int) -> int:
    print(f"femhjb: {message}", file=sys.stderr)
    return status

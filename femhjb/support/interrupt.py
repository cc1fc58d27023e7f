"""Ctrl-C while the command line is still importing its libraries.

``python -m femhjb`` and the ``femhjb`` script both import the whole package before any of their own code
runs, and a compiled module may turn a KeyboardInterrupt into another error or lose it. So the package imports
this module first. In any other program it does nothing.
"""

import os
import signal
import sys

__all__ = ["restore_interrupt"]


def restore_interrupt() -> None:
    """Let Ctrl-C raise KeyboardInterrupt again, so that drafts of files are removed."""
    if signal.getsignal(signal.SIGINT) is _exit:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _exit(*_: object) -> None:
    os.write(2, b"femhjb: Interrupted.\n")
    os._exit(130)


def _program() -> str:
    """While Python looks for the module of ``-m``, its name is only in the original arguments."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return os.path.basename("".join(sys.argv[:1])).removesuffix(".exe")


if _program() == "femhjb" and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _exit)

"""The two ways in which a call can fail."""

from typing import Any

__all__ = ["ConvergenceError", "InputError"]


class InputError(ValueError):
    """The question cannot be answered as it was put. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """The tolerance was not met. ``best`` holds the best result reached, or None if there was none."""

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best

"""Keeping a user's ``np.seterr`` out of our arithmetic, in which underflow is routine."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

__all__ = ["default_errstate", "default_errstate_in_methods"]

_Class = TypeVar("_Class", bound=type)


@contextmanager
def default_errstate() -> Iterator[None]:
    """NumPy's default handling of floating-point errors, except that what is being ignored stays so."""
    modes: dict[str, Any] = {kind: "warn" for kind, mode in np.geterr().items() if mode != "ignore"}
    modes["under"] = "ignore"
    with np.errstate(**modes):
        yield


def default_errstate_in_methods(cls: _Class) -> _Class:
    """Decorate the constructor, the call and each public method of a class with `default_errstate`."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and (name in ("__init__", "__call__") or name[0] != "_"):
            setattr(cls, name, default_errstate()(method))
    return cls

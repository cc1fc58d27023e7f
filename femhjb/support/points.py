"""Points as the public interface takes them, ``(n, dim)``, and results as it gives them."""

import reprlib
from typing import Any

import numpy as np

from femhjb.support.arrays import Array
from femhjb.support.errors import InputError

__all__ = ["as_points", "as_result"]


def as_points(points: Any, dim: int) -> tuple[Array, bool]:
    """A user's points as a new array ``(dim, n)``, and whether they were one bare point.

    The shapes taken are ``(n, dim)`` and, for one point, ``(dim,)``; in 1D, ``(n,)`` and a number.
    """
    try:
        given = np.asarray(points)
        if given.dtype.kind == "O":
            given = np.asarray(given + 0.0, float)  # the sum fails for text and None
    except (TypeError, ValueError, OverflowError):
        given = np.asarray(None)
    if given.dtype.kind not in "iuf":
        raise InputError(f"points must be real numbers, in shape (n, {dim}), not {reprlib.repr(points)}.")
    single = given.shape == (() if dim == 1 else (dim,))
    listed = given.ndim == 1 and (dim == 1 or given.size == 0)
    if not (single or listed or given.shape[1:] == (dim,)):
        remedy = " Transpose them." if given.ndim == 2 and len(given) == dim else ""
        raise InputError(f"points must have the shape (n, {dim}), not {given.shape}.{remedy}")
    result = np.array(given.reshape(-1, dim).T, float, order="C")
    if not np.isfinite(result).all():
        first = np.isfinite(result).all(axis=0).argmin()
        raise InputError(f"points must be finite, but point {first} is {result[:, first].tolist()}.")
    return result, single


def as_result(values: Array, single: bool) -> Any:
    """Values ``(..., n)`` as ``(n, ...)``, or for one bare point as ``(...)``, perhaps a number."""
    if not single:
        return np.ascontiguousarray(np.moveaxis(values, -1, 0))
    return values[..., 0] if values.ndim > 1 else values.item()

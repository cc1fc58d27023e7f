"""Array types. Kernels put the component first, as scikit-fem does: points are ``(dim, ...)``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["Array", "Selection", "lengths"]

Array = NDArray[Any]
Selection = slice | Array


def lengths(vectors: Array) -> Array:
    """The Euclidean norms over the first axis."""
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors))

"""Array types. Kernels put the component first, as scikit-fem does: points are ``(dim, ...)``."""

from typing import Any

from numpy.typing import NDArray

__all__ = ["Array", "Selection"]

Array = NDArray[Any]
Selection = slice | Array

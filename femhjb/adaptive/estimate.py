"""What an estimator tells the tolerance loop."""

from typing import Generic, NamedTuple, TypeVar

from femhjb.adaptive.pair import NodalField
from femhjb.support.arrays import Array

__all__ = ["ErrorEstimate"]

R = TypeVar("R")


class ErrorEstimate(NamedTuple, Generic[R]):
    """A result on one mesh, with its estimated error and where that arises."""

    result: R
    error: float
    """In units of the tolerance. It is inf if the mesh is too coarse to tell."""
    indicators: Array
    """Each cell's part in the error."""
    additive: bool = False
    """Whether the error is the sum of the indicators, and not the largest."""
    truncation: float = 0.0
    """The error from cutting the domain off, over what it may be. Above 1, the mesh has to grow."""
    reach: float = 0.0
    """How far the mesh has to reach at least, in the domain's `distances`."""
    potential: NodalField | None = None
    """That of the stationary density, if it was found and is a good start for the next mesh."""
    symmetric: bool = False
    """Whether the result has every symmetry that the problem has."""

"""What a picture shows, whichever library draws it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from femhjb.plotting.simplices import Simplices
from femhjb.support.arrays import Array

__all__ = ["Chart", "Curve", "Map", "Picture", "Scale"]


class Scale(NamedTuple):
    """The range of an axis or of a colour bar."""

    low: float
    high: float
    log: bool = False

    def share(self, values: Array) -> Array:
        """How far along the range values lie: 0 at its low end, and 1 at its high end."""
        if self.log:
            return np.log(np.maximum(values / self.low, 1e-30)) / np.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def padded(self) -> "Scale":
        """With a margin at each end."""
        low, high = self.at(np.array([-0.05, 1.05]))
        return Scale(low, high, self.log)

    def at(self, shares: Array) -> Array:
        """The inverse of `share`."""
        if self.log:
            return self.low * (self.high / self.low) ** shares
        return self.low + (self.high - self.low) * shares


class Curve(NamedTuple):
    """A line, or dots. A ``shade`` from 0 to 1 colours it as one of a sequence."""

    x: Array
    y: Array
    label: str = ""
    style: Literal["-", "--", "o"] = "-"
    shade: float | None = None


class Chart(NamedTuple):
    """Curves over one ``variable``."""

    title: str
    curves: list[Curve]
    variable: str
    x: Scale
    y: Scale


class Map(NamedTuple):
    """``values`` (n,) at the points of triangles, within a ``box`` (dim, 2) of two or three dimensions.

    In 3D the triangles are ``solid`` isosurfaces or else slices, which a flat drawing shows along the axis
    ``normal``. ``cmap`` is a colour map of matplotlib.
    """

    title: str
    grid: Simplices
    values: Array
    cmap: Any
    scale: Scale
    box: Array
    normal: int
    contours: bool = False
    solid: bool = False


class Picture(NamedTuple):
    """Panels under a title of plain text. If they are taken at several ``times``, each has a column."""

    title: str
    panels: Sequence[Chart | Map]
    times: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        count = len(self.panels)
        columns = self.times if self.times > 1 else 2 if count == 4 else min(count, 3)
        return -(-count // columns), columns

"""What a picture shows, whichever library draws it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from femhjb.arrays import Array
from femhjb.output.grid import Grid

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


@dataclass(frozen=True)
class Chart:
    """Curves over one ``variable``."""

    title: str
    curves: list[Curve]
    variable: str
    x: Scale
    y: Scale


@dataclass(frozen=True, eq=False)
class Map:
    """A field ``values`` (n,) in two or three dimensions, within a ``box`` (dim, 2).

    In 3D it is drawn as isosurfaces if it has any, and otherwise sliced through ``focus`` (dim,), across
    the axis ``normal`` if there is room for only one slice. Isosurfaces are given as shares of the
    scale, the innermost first.
    """

    title: str
    grid: Grid
    values: Array
    palette: str
    scale: Scale
    box: Array
    focus: Array
    normal: int
    contours: bool
    isosurfaces: tuple[float, ...] = ()

    @property
    def field(self) -> Grid:
        """The grid with the one array "share", which tells how far along the scale the values lie."""
        return Grid(self.grid.points, self.grid.cells, {"share": self.scale.share(self.values)})

    def section(self, axis: int) -> Grid:
        """The slice of `field` through the focus, across an axis."""
        return self.field.level_set(self.grid.points[axis], self.focus[axis])

    def surfaces(self) -> list[Grid]:
        """The isosurfaces of `field` within the box. All but the innermost are cut open at the slice."""
        field, half = self.field, self.box.copy()
        half[self.normal, 0 if self.normal == 1 else 1] = self.focus[self.normal]  # the viewer is at −y
        return [
            field.level_set(field.arrays["share"], share).cropped(half if rank else self.box)
            for rank, share in enumerate(self.isosurfaces)
        ]


class Picture(NamedTuple):
    """Panels in rows of ``columns``, under a title of plain text."""

    title: str
    panels: list[Chart | Map]
    columns: int

    @property
    def rows(self) -> int:
        return -(-len(self.panels) // self.columns)

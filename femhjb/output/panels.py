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

    def levels(self, count: int) -> Array:
        """Values spread evenly within the range."""
        return (np.geomspace if self.log else np.linspace)(self.low, self.high, count + 2)[1:-1]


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
    the axis ``normal`` if there is room for only one slice.
    """

    title: str
    grid: Grid
    values: Array
    palette: str
    scale: Scale
    box: Array
    focus: Array
    normal: int
    isosurfaces: tuple[float, ...] = ()

    @property
    def field(self) -> Grid:
        """The grid with the one array "values"."""
        return Grid(self.grid.points, self.grid.cells, {"values": self.values})

    def section(self, axis: int) -> Grid:
        """The slice of `field` through the focus, across an axis."""
        return self.field.level_set(self.grid.points[axis], self.focus[axis])

    def surfaces(self) -> list[tuple[Grid, float]]:
        """The isosurfaces of `field` from the innermost outwards, each with its opacity."""
        surfaces = [self.field.level_set(self.values, level) for level in self.isosurfaces]
        return [(surface, 0.3**rank) for rank, surface in enumerate(surfaces) if surface.cells.size]


class Picture(NamedTuple):
    """Panels in rows of ``columns``, under a title of plain text."""

    title: str
    panels: list[Chart | Map]
    columns: int

    @property
    def rows(self) -> int:
        return -(-len(self.panels) // self.columns)

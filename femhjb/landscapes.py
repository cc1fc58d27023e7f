"""Named test functions with their known minima. Each is a formula, and serves wherever one does."""

from collections.abc import Sequence

import numpy as np

from femhjb.support.arrays import Array

__all__ = [
    "Landscape",
    "double_well_1d",
    "double_well_2d",
    "double_well_3d",
    "himmelblau",
    "mueller_brown",
    "piecewise_double_well",
    "rastrigin_1d",
    "rastrigin_2d",
    "six_hump_camel",
    "three_hole",
    "two_wells",
]


class Landscape(str):
    """The text of a formula, together with its minima."""

    _minima: Sequence[Sequence[float]]
    minimum: float
    """The least value."""

    @property
    def minima(self) -> Array:
        """The local minimisers, of shape ``(n, dim)``, the lowest first."""
        return np.array(self._minima, float)

    @property
    def dim(self) -> int:
        return self.minima.shape[1]


def _landscape(formula: str, *minima: Sequence[float], minimum: float) -> Landscape:
    landscape = Landscape(formula)
    landscape._minima, landscape.minimum = minima, minimum
    return landscape


_LEFT, _RIGHT, _LEAST = -1.035578714089, 0.960149555519, -0.30542848374391596

double_well_1d = _landscape("(x**2 - 1)**2 + 0.3*x", [_LEFT], [_RIGHT], minimum=_LEAST)
"""A quartic with two wells, tilted so that the left one is the deeper."""

double_well_2d = _landscape(f"{double_well_1d} + y**2", [_LEFT, 0], [_RIGHT, 0], minimum=_LEAST)
"""The tilted quartic in x, and a parabola in y."""

double_well_3d = _landscape(f"{double_well_2d} + z**2", [_LEFT, 0, 0], [_RIGHT, 0, 0], minimum=_LEAST)
"""The tilted quartic in x, and parabolas in y and z."""

piecewise_double_well = _landscape(
    "Piecewise((-12*x - 52, x <= -6), (2*(x + 3)**2 + 2, x <= -2), (8 - x**2, x <= 2),"
    " ((x - 4)**2, x <= 6), (4*x - 20, True))",
    [4],
    [-3],
    minimum=0.0,
)
"""Three parabolas between two straight lines. Its slope is continuous and bounded; its curvature jumps."""

two_wells = _landscape(
    "2*sqrt(1 + x**2 + y**2) - 2.5*exp(-2*((x + 1.2)**2 + (y - 0.3)**2))"
    " - 2*exp(-2*((x - 1.2)**2 + (y + 0.5)**2))",
    [-1.050500767498, 0.262623361203],
    [1.014929990045, -0.422891911517],
    minimum=0.5638308721089348,
)
"""Two Gaussian wells in a rounded cone. It is smooth, and its gradient is bounded."""

three_hole = _landscape(
    "3*exp(-x**2 - (y - 1/3)**2) - 3*exp(-x**2 - (y - 5/3)**2) - 5*exp(-(x - 1)**2 - y**2)"
    " - 5*exp(-(x + 1)**2 - y**2) + 0.2*x**4 + 0.2*(y - 1/3)**4",
    [-1.048054992824, -0.042093666307],
    [1.048054992824, -0.042093666307],
    [0, 1.537082004449],
    minimum=-3.994860601854262,
)
"""Two equally deep wells, joined directly and by way of a shallow third."""

mueller_brown = _landscape(
    "-200*exp(-(x - 1)**2 - 10*y**2) - 100*exp(-x**2 - 10*(y - 0.5)**2)"
    " - 170*exp(-6.5*(x + 0.5)**2 + 11*(x + 0.5)*(y - 1.5) - 6.5*(y - 1.5)**2)"
    " + 15*exp(0.7*(x + 1)**2 + 0.6*(x + 1)*(y - 1) + 0.7*(y - 1)**2)",
    [-0.558223634633, 1.441725841805],
    [0.623499404931, 0.028037758529],
    [-0.050010822998, 0.466694104872],
    minimum=-146.69951720995402,
)
"""Three wells along a curved valley. Its barriers reach about 100, so it needs temperatures to match."""

himmelblau = _landscape(
    "(x**2 + y - 11)**2 + (x + y**2 - 7)**2",
    [3, 2],
    [-2.805118086953, 3.131312518251],
    [-3.779310253378, -3.283185991286],
    [3.584428340330, -1.848126526964],
    minimum=0.0,
)
"""Four wells, each of value 0."""

six_hump_camel = _landscape(
    "(4 - 2.1*x**2 + x**4/3)*x**2 + x*y + (4*y**2 - 4)*y**2",
    [0.089842013100, -0.712656403021],
    [-0.089842013100, 0.712656403021],
    [1.703606714970, -0.796083568673],
    [-1.703606714970, 0.796083568673],
    [1.607104752920, 0.568651454884],
    [-1.607104752920, -0.568651454884],
    minimum=-1.0316284534898774,
)
"""Three pairs of wells, symmetric about the origin."""

rastrigin_1d = _landscape("10 + x**2 - 10*cos(2*pi*x)", [0], minimum=0.0)
"""A parabola with a well near each whole number up to 31 in size. ``minima`` holds the lowest alone."""

rastrigin_2d = _landscape("20 + x**2 + y**2 - 10*cos(2*pi*x) - 10*cos(2*pi*y)", [0, 0], minimum=0.0)
"""The sum of ``rastrigin_1d`` in x and in y. ``minima`` holds the lowest alone."""

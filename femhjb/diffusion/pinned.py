"""A linear system whose solution is pinned at the floors of deep wells.

Inside a deep well, rounding outweighs the whole flux over the barrier, so elimination loses the well's
level. The equations at the floors are therefore dropped, and the solution is sought as

    w = w₀ + Σ cₖ sₖ,        (R S) c = r − R w₀.

w₀ solves the other equations with the floors held. Each shape sₖ solves them with no load, and is 1 on
some floors and 0 on the other held nodes. The rows R w = r are balances in which nothing cancels.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from femhjb.fem.linear import System, invert
from femhjb.fem.space import Space
from femhjb.support.arrays import Array

__all__ = ["PinnedSystem"]


class PinnedSystem(System):
    """The cell ``matrices``, with the nodes ``fixed`` held. ``pins`` lists where each shape is 1."""

    def __init__(
        self,
        space: Space,
        matrices: Array,
        fixed: Array,
        pins: Iterable[Array],
        accuracy: float,
        row_scales: Array | None = None,
    ) -> None:
        super().__init__(space, matrices, fixed, row_scales)
        shapes = [self.solve(1.0 * np.isin(np.arange(space.size), nodes), accuracy) for nodes in pins]
        self.fixed, self.shapes = fixed, np.reshape(shapes, (-1, space.size))

    def impose(self, rows: Any, inverse: Array | None = None) -> None:
        """Set R, which may be built from the shapes, and (R S)⁻¹ if elimination would spoil it."""
        self.rows, self.inverse = rows, invert(rows @ self.shapes.T) if inverse is None else inverse

    def balanced(self, values: Array, wanted: Array | float = 0.0) -> Array:
        """w, from w₀ and r."""
        return values + (self.inverse @ (wanted - self.rows @ values)) @ self.shapes

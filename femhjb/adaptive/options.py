"""What a user allows the tolerance loop to do."""

import math
from typing import Any, NamedTuple

from skfem import Mesh

from femhjb.support.memory import available_memory
from femhjb.support.validation import integer

__all__ = ["Options", "allowed_unknowns", "unknowns_on"]

_DEFAULT = {1: 200_000, 2: 1_500_000, 3: 1_500_000}
_BYTES_FOR_VALUE = {1: 3_000, 2: 4_000, 3: 10_000}  # for each unknown
_BYTES_WITH_DENSITY = {1: 3_000, 2: 7_000, 3: 20_000}


class Options(NamedTuple):
    """As in `femhjb.solve`. Unless the tolerance is ``enforced``, the first result stands."""

    adapt: bool
    max_unknowns: int
    progress: Any = None
    enforced: bool = True


def allowed_unknowns(asked: int | None, dim: int) -> int:
    """The limit that was asked for, if v fits in memory, or a default that leaves room for the density."""
    free = available_memory()
    if asked is None:
        return min(_DEFAULT[dim], free // _BYTES_WITH_DENSITY[dim])
    return min(integer("max_unknowns", asked, low=1), free // _BYTES_FOR_VALUE[dim])


def unknowns_on(mesh: Mesh, degree: int) -> int:
    """The number of Lagrange nodes of this degree."""
    dim = mesh.dim()
    entities = [
        mesh.nvertices,
        *([mesh.nedges] if dim == 3 else []),
        *([mesh.nfacets] if dim > 1 else []),
        mesh.nelements,
    ]
    return sum(int(count) * math.comb(degree - 1, order) for order, count in enumerate(entities))

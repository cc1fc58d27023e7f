import numpy as np
import pytest
from skfem import MeshLine, MeshTet, MeshTri

from femhjb.mesh.generation import simplex_mesh


@pytest.fixture(scope="session")
def cube():
    """Make meshes of the unit cube. A seed moves the inner vertices and shuffles every number."""

    def make(dim, count, seed=None):
        mesh = (MeshLine, MeshTri, MeshTet)[dim - 1].init_tensor(*[np.linspace(0, 1, count + 1)] * dim)
        if seed is None:
            return simplex_mesh(mesh.p, mesh.t)
        rng = np.random.default_rng(seed)
        points = mesh.p + rng.uniform(-0.15, 0.15, mesh.p.shape) / count * (abs(mesh.p - 0.5) < 0.499)
        order = rng.permutation(mesh.nvertices)
        return simplex_mesh(points[:, order], rng.permutation(np.argsort(order)[mesh.t], axis=1))

    return make

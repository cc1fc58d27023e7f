import numpy as np
import pytest

from femhjb.adaptive.pair import DegreePair, WarmStart
from femhjb.domain.whole_space import WholeSpace
from femhjb.mesh.generation import subdivided_ball


@pytest.fixture(scope="session")
def pair_on():
    """Solve on an even mesh that reaches out to ``rim``, for the ball of radius 2."""

    def solve(problem, rim=4.0, layers=10, degree=8):
        origin = np.zeros(problem.dim)
        start = WarmStart.cold(problem, subdivided_ball(origin, rim, layers), degree - 1)
        return DegreePair.solve(start, WholeSpace(origin, 2.0), degree, 1e-5)

    return solve

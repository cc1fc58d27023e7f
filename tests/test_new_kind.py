"""A kind of problem that femhjb does not know needs the members of two protocols, and nothing else."""

import math

import numpy as np
import pytest

import femhjb
from femhjb.problems.base import Hamiltonian, Problem, Response
from femhjb.problems.controls.sets import Interval
from femhjb.problems.policies import PointMass


class Regulator:
    """dX = u dt + dB at the cost 2x² + u². Then v = x² + 1, u = −x, and X has the variance 1/2."""

    dim, discount, exploration, sign = 1, 1.0, 0.0, 1.0
    isotropic = autonomous = True
    horizon = landscape = terminal = exit_value = None
    controls, functions = (Interval(-math.inf, math.inf),), ()

    @property
    def parameters(self):
        return {}

    def hamiltonian(self, points, t=0.0):
        return RegulatorHamiltonian(points[0])


class RegulatorHamiltonian:
    diffusion_range = (0.5, 0.5)

    def __init__(self, x):
        self._x = x

    def respond(self, gradient, curvature, where=slice(None)):
        value = 2 * self._x[where] ** 2 - gradient[0] ** 2 / 4 + curvature / 2
        return Response(value, -gradient / 2, np.full(value.shape, 0.5))

    def policy(self, gradient, curvature):
        return PointMass(-gradient / 2)


@pytest.mark.parametrize(("kind", "protocol"), [(Regulator, Problem), (RegulatorHamiltonian, Hamiltonian)])
def test_it_has_exactly_the_members_of_the_protocol(kind, protocol):
    ours, theirs = ({name for name in vars(each) if name[0] != "_"} for each in (kind, protocol))
    assert ours == theirs


@pytest.mark.parametrize("mesh", [None, femhjb.ball(1, 7, 0.5)])
def test_it_has_its_value_policy_and_density(mesh):
    solution, x = femhjb.solve(Regulator(), mesh=mesh), np.linspace(-1.5, 1.5, 7)
    assert solution.value(x) == pytest.approx(x**2 + 1, rel=1e-4)
    assert solution.policy(x).mean == pytest.approx(-x, abs=1e-3)
    assert solution.stationary_density()(x) == pytest.approx(np.exp(-(x**2)) / np.sqrt(np.pi), abs=1e-3)
    assert solution.relaxation_rate() == pytest.approx(1, rel=1e-3)

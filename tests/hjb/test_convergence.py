"""The orders of the scheme, its Jacobian, and the work that it takes."""

import math
from dataclasses import replace

import numpy as np
import pytest
import sympy

import femhjb
from femhjb.domain.base import Boundary
from femhjb.domain.whole_space import WholeSpace
from femhjb.fem.linear import System
from femhjb.fem.space import Space
from femhjb.hjb.horizon import step_back
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import ValueFunction
from femhjb.mesh.geometry import Geometry
from femhjb.problems.events import find_events

LINE = (-math.inf, math.inf)
SKEW = [[1.0, 0.0, 0.0], [0.6, 0.5, 0.0], [-0.3, 0.2, 0.7]]
WELLS = ["(x**2 - 1)**2 + 0.3*x", "(x**2 - 1)**2 + 0.3*x + y**2", "(x**2 - 1)**2 + 0.3*x + y**2 + z**2"]


def manufactured(dim, isotropic):
    """A problem whose cost is made to fit a chosen value, and that value."""
    axes, u = sympy.symbols("x y z")[:dim], sympy.Symbol("u")
    value = sympy.sin(1 + sum(k * x for k, x in zip([1.5, -1, 0.7], axes, strict=False)))
    noise = sympy.eye(dim) if isotropic else sympy.Matrix(SKEW)[:dim, :dim]
    spread = (noise * noise.T * sympy.hessian(value, axes)).trace() / 2
    source = value - spread + value.diff(axes[0]) ** 2 / 2 + sum(x * value.diff(x) for x in axes)
    problem = femhjb.ControlProblem(
        [u - axes[0], *(-x for x in axes[1:])],
        1 if isotropic else noise.tolist(),
        cost=u**2 / 2 + source,
        controls=LINE,
        exploration=0,
        exit_value=value,
    )
    return problem, sympy.lambdify(axes, value)


@pytest.mark.parametrize(
    ("dim", "degree", "counts", "isotropic"),
    [
        *((1, degree, (4, 8, 16), True) for degree in (1, 2, 3, 4, 5)),
        *((2, degree, (4, 6, 9), True) for degree in (1, 2, 3, 4)),
        *((2, degree, (4, 6, 9), False) for degree in (2, 3, 4)),
        (3, 1, (3, 4, 5), True),
        (3, 2, (2, 3, 4), True),
        (3, 3, (2, 3, 4), True),
        (3, 3, (2, 3, 4), False),
    ],
)
def test_the_value_converges_with_order_one_above_the_degree(cube, dim, degree, counts, isotropic):
    problem, exact = manufactured(dim, isotropic)
    points, errors = np.random.default_rng(0).random((4000, dim)), []
    for count in counts:
        solution = femhjb.solve(problem, mesh=cube(dim, count), degree=degree, adapt=False)
        errors.append(np.sqrt(np.mean((solution.value(points) - exact(*points.T)) ** 2)))
    assert -np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(degree + 1, abs=0.2)


@pytest.mark.parametrize("tolerance", [1e-5, 1e-9])
def test_the_value_and_its_rate_converge_in_time(tolerance):
    """v = P x²/2 + c lies in the space, and P = 1/(2 − t + (1 − t²)/2), so only the steps err."""
    problem = femhjb.ControlProblem(
        ["u"], 0.3, cost="u**2/(2 + 2*t)", controls=LINE, exploration=0, horizon=1, terminal="x**2/2"
    )
    space = Space(Geometry(femhjb.ball(1, 1, 0.5)), 3)
    scheme, (x,) = Scheme(problem, space, WholeSpace(np.zeros(1), 1).boundary(space.geometry)), space.nodes
    timeline, _ = step_back(
        scheme,
        find_events(problem, space, tolerance),
        lambda change, _: abs(change).max(),
        tolerance,
        walls=False,
    )
    for t in np.r_[np.linspace(0, 1, 20), 1 - np.geomspace(1e-6, 0.1, 20)]:
        value, curvature = timeline.at(t), 1 / (2 - t + (1 - t**2) / 2)
        assert np.ptp(value.values - curvature * x**2 / 2) < 20 * tolerance
        assert np.ptp(value.rates - (1 + t) * curvature**2 * x**2 / 2) < 20 * tolerance ** (3 / 4)


def test_time_steps_do_not_leap_over_a_brief_cost():
    cost = "u**2 + exp(-((t - 0.3)/0.02)**2)/0.02"
    problem = femhjb.ControlProblem(
        ["0"], 1, cost=cost, controls=(-1, 1), exploration=0, horizon=1, terminal="x"
    )
    assert femhjb.solve(problem, tol=1e-3).value(0.0) == pytest.approx(np.sqrt(np.pi), rel=1e-3)


JACOBIAN_CASES = {
    **{f"temperature in {dim}D": femhjb.TemperatureControl(f) for dim, f in enumerate(WELLS, 1)},
    "controlled noise": femhjb.ControlProblem(["u - x"], "1 + u/2", cost="cos(x) + u**2", controls=(-1, 1)),
    "anisotropic": femhjb.ControlProblem(
        ["u - y", "x"], [[1, 0], ["0.5*x", 0.4]], cost="x*y + u**2", controls=(-1, 1)
    ),
    "exit": femhjb.ControlProblem(["u", "-y"], 1, reward="x - u**2", controls=LINE, exit_value="x*y"),
}


@pytest.mark.parametrize(("whole_space", "inertia"), [(False, 0.0), (True, 3.0)])
@pytest.mark.parametrize("case", JACOBIAN_CASES)
def test_the_jacobian_matches_differences(cube, case, whole_space, inertia):
    problem = JACOBIAN_CASES[case]
    space = Space(Geometry(cube(problem.dim, 2, seed=0)), 3)
    outer = space.geometry.on_boundary
    boundary = Boundary(outer & (problem.exit_value is not None), outer & whole_space)
    scheme, base = Scheme(problem, space, boundary), np.sin(2 * space.nodes).sum(axis=0) / 4
    direction, step = np.random.default_rng(0).normal(size=space.size), 1e-7

    def equation(values, **options):
        value = ValueFunction(problem, space, values, rates=inertia * (base - values))
        return scheme.residual(value, inertia, accuracy=1e-13, **options)

    held = equation(base)
    jacobian = held.linearise()
    ahead, behind = (equation(base + sign * step * direction, held=held.control).vector for sign in (1, -1))
    np.testing.assert_allclose(jacobian.solve((ahead - behind) / (2 * step)), direction, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("dim", "count", "degree"), [(1, 8, 5), (2, 4, 5), (3, 2, 4)])
def test_a_shuffled_mesh_gives_the_same_answer(cube, dim, count, degree):
    """The quadrature rule turns with a cell's numbering, so the answers agree to well within their error."""
    problem = femhjb.TemperatureControl(WELLS[dim - 1], temperature_range=(0.5, 1), exploration=1)
    rng, mesh = np.random.default_rng(1), cube(dim, count)
    order, points = rng.permutation(mesh.nvertices), rng.random((200, dim))
    cells = rng.permuted(rng.permutation(np.argsort(order)[mesh.t], axis=1), axis=0)
    first, second = (
        femhjb.solve(problem, mesh=given, degree=degree, adapt=False)
        for given in (mesh, replace(mesh, doflocs=mesh.p[:, order], t=cells))
    )
    assert abs(first.value(points) - second.value(points)).max() < 0.01 * first.error
    one, other = first.stationary_density(), second.stationary_density()
    assert abs(one(points) - other(points)).mean() / 2 < 0.1 * one.error


@pytest.mark.parametrize("exploration", [1, 0.1, 0.01])
@pytest.mark.parametrize("dim", [1, 2])
def test_a_double_well_takes_few_rounds_and_few_matrices(monkeypatch, dim, exploration):
    built, build = [], System.__init__
    monkeypatch.setattr(System, "__init__", lambda *given, **named: built.append(build(*given, **named)))
    solution = femhjb.solve(femhjb.TemperatureControl(WELLS[dim - 1], exploration=exploration))
    assert solution.error <= solution.tol == 1e-4
    assert len(solution.history) <= 5
    assert 0 < len(built) <= 25

"""Stationary densities: deep wells, symmetries, and the search for wells."""

import math

import numpy as np
import pytest
from scipy import integrate

import femhjb
from femhjb.diffusion.action import least_action
from femhjb.diffusion.dynamics import Dynamics
from femhjb.diffusion.stationary import solve_potential
from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.wells import find_wells

LINE = (-math.inf, math.inf)
TOL = 1e-4


def double_well(x, y=None):
    return f"(({x})**2 - 1)**2 + 0.3*({x})" + ("" if y is None else f" + ({y})**2")


@pytest.mark.parametrize("tilted", [False, True])
@pytest.mark.parametrize("barrier", [2, 100, 1000])
def test_in_one_dimension_the_density_carries_no_current(barrier, tilted):
    """βp ∝ exp(−∫f′/β), with β from a far finer solution."""
    hottest = 1 / barrier
    tilt = tilted * hottest / 5
    problem = femhjb.TemperatureControl(
        f"(x**2 - 1)**2 + {tilt}*x", temperature_range=(0.7 * hottest, hottest), exploration=hottest / 10
    )
    fine = femhjb.solve(problem, tol=1e-9)
    x = fine.center + fine.radius * np.linspace(-1, 1, 40_001)
    beta = fine.temperature(x)
    potential = integrate.cumulative_simpson((4 * x * (x**2 - 1) + tilt) / beta, x=x, initial=0)
    assert np.interp(0, x, potential) - potential.min() >= barrier
    exact = np.exp(potential.min() - potential) / beta
    exact /= np.trapezoid(exact, x)

    density = femhjb.solve(problem).stationary_density()
    assert density(x).min() >= 0 and density.error <= TOL
    assert np.trapezoid(abs(density(x) - exact), x) / 2 <= TOL
    if not tilted:
        assert density.probability("x < 0") == pytest.approx(0.5, abs=TOL)


@pytest.mark.parametrize(("barrier", "swirl"), [(40, 0), (300, 0), (3, 0.5)])
def test_deep_wells_in_two_dimensions_have_their_gibbs_weights(barrier, swirl):
    """A drift along the level lines of the landscape leaves its Gibbs law as it is."""
    beta = 1 / barrier
    along_x, along_y = f"(4*x*(x**2 - 1) + {beta / 2})", "2*y"
    problem = femhjb.ControlProblem(
        [f"-{along_x} + {swirl}*{along_y}", f"-{along_y} - {swirl}*{along_x}"],
        math.sqrt(2 * beta),
        cost="u**2",
        controls=LINE,
    )
    density = femhjb.solve(problem).stationary_density()
    x, y = np.meshgrid(np.linspace(-2, 2, 401), np.linspace(-4, 4, 41) * math.sqrt(beta))
    exact = np.exp(-((x**2 - 1) ** 2 + beta / 2 * x + y**2) / beta).ravel()
    found = density(np.c_[x.ravel(), y.ravel()]) * 0.01 * 0.2 * math.sqrt(beta)
    assert found.min() >= 0
    assert abs(found - exact / exact.sum()).sum() / 2 <= TOL


@pytest.fixture(scope="module")
def plain():
    return femhjb.solve(femhjb.TemperatureControl(double_well("x")), tol=1e-8)


def assert_alike(first, second, points, images, unit=1.0):
    """The same temperature, and the same distance to a Gibbs law, in a given unit of energy."""
    np.testing.assert_allclose(second.temperature(images) / unit, first.temperature(points), rtol=100 * TOL)
    wanted = first.stationary_density().tv_to_gibbs(0.3)
    assert second.stationary_density().tv_to_gibbs(0.3 * unit) == pytest.approx(wanted, abs=TOL + first.tol)


@pytest.mark.parametrize(("shift", "offset"), [(50, 0), (-1000, 0), (0, 1e6), (3, -1e4)])
def test_a_shift_and_an_offset_change_nothing(plain, shift, offset):
    moved = femhjb.solve(femhjb.TemperatureControl(f"{double_well(f'x - {shift}')} + {offset}"))
    x = np.linspace(-1.2, 1.2, 25)
    np.testing.assert_allclose(moved.value(x + shift) - offset, plain.value(x), rtol=0, atol=TOL)
    assert_alike(plain, moved, x, x + shift)


@pytest.mark.parametrize(("length", "energy"), [(1e-3, 1), (1e3, 1), (1, 1e-6), (1, 1e6), (1e-9, 1e-21)])
def test_other_units_change_nothing(plain, length, energy):
    problem = femhjb.TemperatureControl(
        f"{energy}*({double_well(f'x/{length}')})",
        temperature_range=(0.1 * energy, energy),
        discount=energy / length**2,
        exploration=0.1 * energy,
    )
    scaled, x = femhjb.solve(problem), np.linspace(-1.2, 1.2, 25)
    value = scaled.value(length * x) / length**2 + 0.1 * math.log(energy)
    np.testing.assert_allclose(value, plain.value(x), rtol=0, atol=TOL)
    assert_alike(plain, scaled, x, length * x, energy)


def test_a_turn_changes_nothing():
    upright, turned = (
        femhjb.solve(femhjb.TemperatureControl(double_well(*axes)))
        for axes in [("x", "y"), ("0.8*x + 0.6*y", "0.8*y - 0.6*x")]
    )
    points = np.random.default_rng(0).uniform(-0.9, 0.9, (100, 2))
    images = points @ [[0.8, 0.6], [-0.6, 0.8]]
    np.testing.assert_allclose(turned.value(images), upright.value(points), rtol=0, atol=2 * TOL)
    assert_alike(upright, turned, points, images)


HEIGHTS = np.array([9.0, 2, 8, 3, 4, 3.5, 7, 0, 5])
CHAIN = np.array([np.arange(8), np.arange(1, 9)])


def test_wells_are_found_with_their_passes_and_shallow_ones_drain_away():
    wells = find_wells(CHAIN, HEIGHTS, 1.0)
    assert wells.floors.tolist() == [7, 1, 3]
    assert wells.passes.tolist() == [2, 6]
    assert wells.labels.tolist() == [1, 1, 1, 2, 2, 2, 0, 0, 0]
    assert wells.groups.tolist() == [[False, True, False], [False, False, True]]


def test_the_group_of_a_well_holds_those_that_joined_it_first():
    wells = find_wells(CHAIN, HEIGHTS, 0.1)
    assert wells.floors.tolist() == [7, 1, 3, 5]
    assert wells.groups[1:].tolist() == [[False, False, True, True], [False, False, False, True]]


def test_only_deep_and_allowed_wells_count():
    assert find_wells(CHAIN, HEIGHTS, 5.0).floors.tolist() == [7, 1]
    assert find_wells(CHAIN, HEIGHTS, 1.0, np.arange(9) != 1).floors.tolist() == [7, 3]
    assert find_wells(CHAIN, HEIGHTS, 7.0).labels.tolist() == [0] * 9


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_least_action_of_a_gradient_flow_is_the_landscape_over_the_temperature(dim):
    space, beta = Space(Geometry(femhjb.ball(dim, 1.6, 0.4)), 4), 0.01
    (x, *others), points = space.nodes, space.points.reshape(dim, -1)
    drift = -np.vstack([4 * points[0] * (points[0] ** 2 - 1) + 0.3, 2 * points[1:]])
    action = least_action(Dynamics(space, drift, np.full(points.shape[1], beta), space.geometry.on_boundary))
    landscape = (x**2 - 1) ** 2 + 0.3 * x + sum(y**2 for y in others)
    np.testing.assert_allclose(action, (landscape - landscape.min()) / beta, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("landscape", "span", "discount", "exploration", "fine"),
    [
        ("22.3*x**2*(x**2 - 1.45)**2 + 0.0104*x", (0.0142, 0.336), 2.88, 0, 1e-5),
        ("0.578*x**2 + 0.777*cos(9.99*x + 2.88)", (0.18, 0.461), 2.05, 0.0109, 1e-6),
    ],
    ids=["bang-bang weights behind huge barriers", "wells behind passes that are left out"],
)
def test_a_loose_tolerance_is_met_among_deep_wells(landscape, span, discount, exploration, fine):
    problem = femhjb.TemperatureControl(
        landscape, temperature_range=span, discount=discount, exploration=exploration
    )
    loose, tight = (femhjb.solve(problem, tol=tol).stationary_density() for tol in (1e-3, fine))
    assert loose.tv(tight) < 1e-3


def test_wells_in_spurious_cells_get_no_mass():
    space = Space(Geometry(femhjb.ball(1, 2, 0.05)), 3)
    x = space.points.reshape(1, -1)
    dynamics = Dynamics(
        space, -4 * x * (x**2 - 1) - 0.5, np.full(x.size, 0.02), space.geometry.on_boundary & False
    )
    plain, wary = (
        solve_potential(dynamics, None, 1e-4, prune=True, spurious=space.geometry.centroids[0] < edge).masses
        for edge in (-3, -0.5)
    )
    assert plain[space.points[0] < 0].sum() == pytest.approx(1)
    assert wary[space.points[0] > 0].sum() == pytest.approx(1)


def test_a_density_integrates_to_one_where_the_landscape_grows_exponentially():
    problem = femhjb.TemperatureControl(
        femhjb.landscapes.mueller_brown, temperature_range=(2, 50), exploration=10
    )
    density = femhjb.solve(problem, radius=1.5).stationary_density()
    axis, step = np.linspace(-2, 2.4, 700, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert density(grid).sum() * step**2 == pytest.approx(1, abs=TOL)

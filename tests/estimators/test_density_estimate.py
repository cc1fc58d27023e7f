"""The density's estimate: it covers the true error, drops no well in doubt, and serves rare wells."""

import numpy as np
import pytest
from scipy import integrate

import femhjb
from femhjb.diffusion.dynamics import Dynamics
from femhjb.estimators.barriers import doubtful_mass
from femhjb.estimators.density import error_shown_by, estimate_density
from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry

ALONG, ACROSS = "(0.8*x + 0.6*y)", "(0.8*y - 0.6*x)"


def weights_on_a_line(problem, slope, cut):
    """The masses below and above a cut, from βp ∝ exp(−∫f′/β) with the β of a far finer solution."""
    fine = femhjb.solve(problem, tol=1e-9, radius=1.8)
    x = np.linspace(-1.8, 1.8, 72_001)
    beta = fine.temperature(x)
    potential = integrate.cumulative_simpson(slope(x) / beta, x=x, initial=0)
    p = np.exp(potential.min() - potential) / beta
    return p[x < cut].sum() / p.sum(), p[x >= cut].sum() / p.sum()


def test_a_shift_of_mass_between_cells_counts_in_full_and_a_ripple_within_them_less():
    shift = np.array([[0.1, -0.1], [0.1, -0.1]])
    assert error_shown_by(shift) == pytest.approx(0.2)
    assert 0 < error_shown_by(shift.T) < 0.2


@pytest.mark.parametrize(("span", "exploration"), [((0.9, 15), 0.7), ((1, 30), 1)])
def test_the_estimate_covers_the_error_on_each_mesh_where_steep_cells_hold_mass(span, exploration):
    problem = femhjb.TemperatureControl(
        "(x^4 - 16*x^2 + 5*x + y^4 - 16*y^2 + 5*y)/2", temperature_range=span, exploration=exploration
    )
    fine = femhjb.solve(problem, tol=1e-5).stationary_density(tol=2e-6)
    for tol in (1e-3, 1e-4):
        solution = femhjb.solve(problem, tol=tol)
        estimate = estimate_density(solution._pair, tol, adapt=True)
        unrefined = femhjb.Density(estimate.result, tol=1e-6, error=0, domain=solution.domain)
        assert unrefined.tv(fine) < 1.5 * estimate.error < 100 * unrefined.tv(fine) + tol
        assert solution.stationary_density().tv(fine) < tol


@pytest.mark.parametrize(("change", "doubtful"), [(1e-4, False), (0.03, False), (0.1, True)])
def test_a_well_is_in_doubt_if_the_errors_on_the_way_could_make_up_its_height(change, doubtful):
    """The way over the barrier climbs and falls by 400 each, and the second well lies 100 above the first."""
    space = Space(Geometry(femhjb.ball(1, 1.5, 0.05)), 4)
    x = space.points.reshape(1, -1)
    dynamics = Dynamics(space, -4 * x * (x**2 - 1), np.full(x.size, 1 / 400), space.geometry.on_boundary)
    cells = space.geometry.locate(np.array([[-0.99, 0.99]]))
    parts = doubtful_mass(
        dynamics, np.full(space.weights.shape, change), cells, np.array([0, -100]), np.zeros(2)
    )
    assert parts.sum() == pytest.approx(float(doubtful), abs=1e-9)
    assert not parts[abs(space.geometry.centroids[0]) > 1].any()


def test_a_mesh_that_does_not_resolve_a_barrier_owns_up_to_it():
    problem = femhjb.TemperatureControl(
        f"15*({ALONG}^2 - 1)^2 + 0.002*{ALONG} + {ACROSS}^2", temperature_range=(0.02, 1), exploration=0.02
    )
    density = femhjb.solve(problem, radius=1.15, adapt=False).stationary_density()
    line = problem.replace(landscape="15*(x^2 - 1)^2 + 0.002*x")
    wanted = weights_on_a_line(line, lambda x: 60 * x * (x**2 - 1) + 0.002, 0)[0]
    assert abs(density.probability(f"{ALONG} < 0") - wanted) < density.error


@pytest.mark.parametrize(("tilt", "coldest"), [(-1, 0.1), (-1, 0.03), (-0.6, 0.01)])
def test_a_rare_well_has_its_weight_relatively(tilt, coldest):
    problem = femhjb.TemperatureControl(
        f"(x^2 - 1)^2 + {tilt}*x", temperature_range=(coldest, 1.5 * coldest), exploration=coldest
    )
    wanted = weights_on_a_line(problem, lambda x: 4 * x * (x**2 - 1) + tilt, -0.3)[0]
    assert wanted < 1e-5
    found = femhjb.solve(problem).stationary_density().probability("x < -0.3")
    assert found == pytest.approx(wanted, rel=1e-2, abs=0)


def test_a_rare_well_in_the_plane_has_the_weight_that_it_has_at_a_slant():
    upright, turned = (
        femhjb.solve(
            femhjb.TemperatureControl(
                f"({s}^2 - 1)^2 - {s} + {r}^2", temperature_range=(0.05, 0.1), exploration=0.05
            )
        )
        .stationary_density()
        .probability(f"{s} < -0.3")
        for s, r in (("x", "y"), (ALONG, ACROSS))
    )
    assert 0 < upright < 1e-8 and turned == pytest.approx(upright, rel=2e-2, abs=0)


def test_a_rare_well_behind_a_high_barrier_has_its_weight_at_a_tight_tolerance():
    problem = femhjb.TemperatureControl(
        "3.28*(x^2 - 1)^2 - 0.71*x", temperature_range=(0.0953, 1.33), discount=1.09, exploration=0.0158
    )
    wanted = 2.05643e-15  # by the collocation of benchmarks/reference
    found = femhjb.solve(problem, tol=1e-6, radius=2).stationary_density().probability("x < 0")
    assert found == pytest.approx(wanted, rel=1e-4, abs=0)


def test_ripples_that_the_heat_evens_out_are_not_doubted_as_wells():
    problem = femhjb.TemperatureControl(
        "(x^2 + y^2)/4 - cos(2*pi*x) - cos(2*pi*y)", temperature_range=(0.1, 2)
    )
    density = femhjb.solve(problem, tol=1e-3, max_unknowns=200_000).stationary_density()
    assert density.probability("x > 0") == pytest.approx(0.5, abs=1e-3)

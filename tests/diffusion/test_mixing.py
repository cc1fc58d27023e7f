"""Spectral gaps and mean hitting times, against closed forms and one-dimensional quadrature."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from skfem import MeshLine, MeshTet

import femhjb


def langevin(landscape, beta, **options):
    return femhjb.solve(femhjb.TemperatureControl(landscape, temperature_range=(beta, beta)), **options)


def uncontrolled(drift, volatility=1):
    problem = femhjb.ControlProblem(drift=drift, volatility=volatility, cost="u**2", controls=(-1, 1))
    return femhjb.solve(problem)


def passage(log_p, temperature, starts, target, far=-4.0):
    """T(x) = ∫_x^target (1/βp)(y) ∫_far^y p, by the midpoint rule in logarithms."""
    edges, step = np.linspace(far, target, 200_001, retstep=True)
    middles = edges[:-1] + step / 2
    logs = log_p(middles)
    below = np.logaddexp.accumulate(logs)
    below += np.log1p(-np.exp(logs - below) / 2)
    sums = np.logaddexp.accumulate((below - logs - np.log(temperature(middles)))[::-1])[::-1]
    return np.exp(np.interp(starts, edges[:-1], sums)) * step**2


def crossing(beta, starts, target, tilt=0.0):
    return passage(lambda x: -((x**2 - 1) ** 2 + tilt * x) / beta, lambda x: beta + 0 * x, starts, target)


@pytest.mark.parametrize("beta", [0.05, 0.01, 0.003])
def test_rare_crossings_keep_their_digits(beta):
    solution, starts = langevin("(x**2 - 1)**2", beta), [-1, 0, 0.3, 0.9]
    wanted = crossing(beta, starts, 1)
    assert solution.hitting_time("x > 1")(starts) == pytest.approx(wanted, rel=1e-2)
    assert solution.relaxation_rate() * wanted[0] == pytest.approx(2, rel=1e-3)


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(beta=st.floats(0.01, 1), tilt=st.floats(-0.4, 0.4), target=st.floats(-0.6, 1.2))
def test_hitting_times_match_quadrature(beta, tilt, target):
    solution = langevin(f"(x**2 - 1)**2 + {tilt}*x", beta, radius=1.3)
    starts = [-1.0, target - 0.05]
    found = solution.hitting_time(f"x > {target}")(starts)
    assert found == pytest.approx(crossing(beta, starts, target, tilt), rel=1e-2)


def test_many_wells_relax_as_their_chain():
    """Equal wells in a row exchange mass as a reflected random walk does."""
    beta, count = 0.05, 6
    solution = langevin("-cos(2*pi*x)", beta, mesh=MeshLine(np.linspace(-0.5, count - 0.5, 4 * count + 1)))
    weight = np.i0(1 / beta)
    hop = beta / weight**2
    assert solution.relaxation_rate() / hop == pytest.approx(2 - 2 * math.cos(math.pi / count), rel=1e-3)
    assert solution.hitting_time(f"x > {count - 1}")(0.0) * hop == pytest.approx(15, rel=1e-2)


def test_a_controlled_temperature_is_followed():
    problem = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x", temperature_range=(0.05, 0.3))
    solution = femhjb.solve(problem, radius=2.0, tol=1e-6)
    wanted = passage(solution.stationary_density().log, solution.temperature, [-1.0], 1, far=-1.8)
    assert femhjb.solve(problem).hitting_time("x > 1")([-1.0]) == pytest.approx(wanted, rel=1e-2)


@pytest.mark.parametrize("drift", [["-x"], ["-x", "-y"]])
def test_a_target_far_up_a_slope_is_right(drift):
    found = uncontrolled(drift, math.sqrt(0.02)).hitting_time("x > 1")(np.zeros((1, len(drift))))
    assert found == pytest.approx(passage(lambda x: -50 * x**2, lambda x: 0.01 + 0 * x, [0.0], 1), rel=1e-2)


def test_a_slow_mode_far_from_the_mass_is_found():
    """A narrow well holds the mass, but the way in from afar is the slow one of the bowl around it."""
    beta, (x, step) = 0.3, np.linspace(-15, 15, 60_001, retstep=True)
    rises = np.diff(0.1 * x**2 - 6 * np.exp(-20 * x**2)) / (2 * beta)
    leaving = np.r_[np.exp(-rises), 0] + np.r_[0, np.exp(rises)]
    (gap,) = linalg.eigvalsh_tridiagonal(leaving, -np.ones(rises.size), select="i", select_range=(1, 1))
    found = langevin("0.1*x**2 - 6*exp(-20*x**2)", beta).relaxation_rate()
    assert found == pytest.approx(gap * beta / step**2, rel=1e-3)


@pytest.mark.parametrize(("spin", "volatility"), [(6, 1), (2, [[1, 0.5], [0, 0.4]])])
def test_the_gap_of_a_rotating_drift_is_the_least_real_part(spin, volatility):
    solution = uncontrolled([f"-x + {spin}*y", f"-y - {spin}*x"], volatility)
    assert solution.relaxation_rate() == pytest.approx(1, rel=1e-3)


def test_the_time_to_a_disc_sees_its_true_surface():
    radii = np.array([1, 0.55, 0.501])
    found = langevin("x**2 + y**2", 0.5).hitting_time("x**2 + y**2 < 0.25")(np.outer(radii, [0.6, 0.8]))
    assert found == pytest.approx(np.log(radii / 0.5) / 2, rel=1e-2)


def test_a_cube_reflects_and_a_face_can_be_the_target():
    solution = langevin("0*z", 1.0, mesh=MeshTet().refined(1), degree=4)
    assert solution.relaxation_rate() == pytest.approx(math.pi**2, rel=1e-2)
    assert solution.hitting_time("x >= 1")([[0.2, 0.3, 0.4], [1, 0, 0]]) == pytest.approx([0.48, 0], rel=1e-2)


def test_a_fixed_mesh_enforces_nothing_without_tol():
    solution = langevin("0*x", 1.0, mesh=MeshLine(np.linspace(0, 1, 3)), degree=1, adapt=False)
    assert solution.relaxation_rate() == pytest.approx(math.pi**2, rel=0.05)
    with pytest.raises(femhjb.ConvergenceError, match="adapt=False"):
        solution.relaxation_rate(tol=1e-6)


def test_a_process_that_drifts_away_reaches_only_what_lies_ahead():
    solution = uncontrolled(["1"])
    assert solution.hitting_time("x > 1")([0, 1, 1.5]) == pytest.approx([1, 0, 0], rel=1e-2)
    with pytest.raises(femhjb.InputError, match="no finite mean hitting time"):
        solution.hitting_time("x < -1")(0.0)
    with pytest.raises(femhjb.InputError, match="no relaxation rate"):
        solution.relaxation_rate()
    with pytest.raises(femhjb.ConvergenceError, match="too weakly"):
        uncontrolled(["0"]).hitting_time("x > 1")(0.0)


@pytest.mark.parametrize(
    ("region", "message"), [("x > 100", "radius"), ("x**2 < -1", "empty"), ("x", "true or")]
)
def test_a_bad_region_is_refused(region, message):
    with pytest.raises(femhjb.InputError, match=message):
        langevin("x**2", 0.5).hitting_time(region)


def test_a_rate_below_the_floating_point_range_is_refused():
    with pytest.raises(femhjb.InputError, match="1e-434"):
        langevin("(x**2 - 1)**2", 0.001).relaxation_rate()


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_a_target_beyond_the_region_is_reached_under_the_policy_that_holds_there(tol):
    dents = [(2.59, 1.46, 0.962), (1, 1.39, 1.09), (0.626, 1.93, -0.662), (2.93, 0.89, 1.22)]
    landscape = "1.31*sqrt(1 + x^2)" + "".join(f" - {a}*exp(-{b}*(x - {c})^2)" for a, b, c in dents)
    problem = femhjb.TemperatureControl(
        landscape, temperature_range=(0.0497, 0.596), discount=1.13, exploration=0.144
    )
    solution, wide = femhjb.solve(problem, tol=tol), femhjb.solve(problem, tol=1e-7, radius=4)
    assert not solution.holds(-0.3)
    wanted = wide.hitting_time("x < -0.3")(1.0)
    assert solution.hitting_time("x < -0.3")(1.0) == pytest.approx(wanted, rel=100 * tol)

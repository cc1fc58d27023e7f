"""What `solve` refuses, what a solution keeps, and what both leave alone."""

import logging
import math
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
from skfem import MeshLine1
from threadpoolctl import threadpool_info, threadpool_limits

import femhjb
from femhjb import ControlProblem, ConvergenceError, InputError
from femhjb.domain.whole_space import WholeSpace
from femhjb.mesh.geometry import Geometry

LINE = (-math.inf, math.inf)
X = np.linspace(-1, 1, 9)
WELLS = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x")
PLANE = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x + y**2")
INTERVAL = femhjb.ball(1, 1, 0.5)


@pytest.fixture(scope="module")
def solution():
    return femhjb.solve(WELLS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"tol": tol}, "tol") for tol in (0, -1e-3, 1, 1e-14, math.nan, "tight")),
        *(({"degree": degree}, "degree") for degree in (0, 11, 2.5)),
        *(({"radius": radius}, "radius") for radius in (0, -1, math.inf)),
        ({"center": [[0], [1]]}, "one point"),
        ({"max_unknowns": 0}, "max_unknowns"),
        ({"mesh": INTERVAL, "radius": 1}, "one or the other"),
        ({"mesh": INTERVAL, "center": 0}, "one or the other"),
        ({"mesh": femhjb.ball(2, 1, 1)}, "2 dimensions"),
        ({"mesh": "absent.msh"}, "absent.msh"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        femhjb.solve(WELLS, **options)


def test_a_bare_formula_is_no_problem():
    with pytest.raises(InputError, match="TemperatureControl"):
        femhjb.solve("x**2")


@pytest.mark.parametrize(
    ("arguments", "message"), [((4, 1, 1), "dim"), ((2, -1, 1), "radius"), ((3, 1, 1e-4), "limit")]
)
def test_bad_balls_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        femhjb.ball(*arguments)


@pytest.mark.parametrize("method", ["value", "gradient", "hessian", "temperature", "policy"])
def test_points_outside_the_ball_are_refused_with_the_remedy(solution, method):
    with pytest.raises(InputError, match=r"x ?= ?30.*radius=30"):
        getattr(solution, method)([0, 30])


def test_a_solution_holds_in_the_ball_that_was_asked_for_or_on_its_mesh(solution):
    assert solution.holds([0, 9]).tolist() == [True, False]
    assert femhjb.solve(WELLS, center=6, radius=3).holds([-1, 3, 9]).all()
    walled = femhjb.solve(WELLS, mesh=INTERVAL)
    assert walled.holds([-1, 1, 1.001]).tolist() == [True, True, False]
    with pytest.raises(InputError, match="outside the mesh"):
        walled.value(1.001)


def test_times_need_a_horizon_and_densities_need_none(solution):
    with pytest.raises(InputError, match="no horizon"):
        solution.value(0, t=0.5)
    timed = femhjb.solve(ControlProblem(["u"], 1, cost="u**2 + 1", controls=LINE, horizon=1), mesh=INTERVAL)
    with pytest.raises(InputError, match="between 0 and the horizon"):
        timed.value(0, t=1.5)
    with pytest.raises(InputError, match="horizon has no stationary density"):
        timed.stationary_density()


def test_an_exit_needs_a_mesh_and_has_no_density():
    problem = ControlProblem(["u"], 1, cost="u**2", controls=LINE, exit_value="x")
    with pytest.raises(InputError, match="mesh="):
        femhjb.solve(problem)
    with pytest.raises(InputError, match="stops at the boundary"):
        femhjb.solve(problem, mesh=INTERVAL).stationary_density()


@pytest.mark.parametrize("landscape", ["x**3", "-x**2", "sin(x)", "x**2 + 0*y"])
def test_a_landscape_that_does_not_confine_is_refused(landscape):
    with pytest.raises(InputError, match="stationary"):
        femhjb.solve(femhjb.TemperatureControl(landscape)).stationary_density()


def test_a_process_that_escapes_has_a_value_but_no_density():
    problem = ControlProblem(["0.2*x+0*u"], 1, cost="u**2+cos(x)", controls=(-1, 1))
    escaping, (times, weights) = femhjb.solve(problem, radius=1), np.polynomial.legendre.leggauss(200)
    times, weights = 10 * (times + 1), 10 * weights
    means = np.cos(np.outer(X, np.exp(0.2 * times))) * np.exp(-np.expm1(0.4 * times) / 0.8)
    entropy = 0.1 * math.log(math.sqrt(0.1 * math.pi) * math.erf(math.sqrt(10)))
    np.testing.assert_allclose(escaping.value(X), means @ (weights * np.exp(-times)) - entropy, atol=1e-4)
    with pytest.raises(InputError, match="no stationary law"):
        escaping.stationary_density()


@pytest.mark.parametrize("cost", ["x**2", "x**2 + u", "x**2 - u**2"])
def test_a_divergent_integral_over_the_controls_is_refused(cost):
    with pytest.raises(InputError, match="diverges"):
        femhjb.solve(ControlProblem(["u - x"], 1, cost=cost, controls=LINE))


@pytest.mark.parametrize(("drift", "volatility"), [(["-x"], 0), (["-x", "-y"], [[1], [0]])])
def test_a_degenerate_diffusion_has_a_value_but_no_density(drift, volatility):
    last = "xy"[len(drift) - 1]
    problem = ControlProblem(drift, volatility, cost=f"{last}**2 + u**2", controls=LINE, exploration=0)
    quiet = femhjb.solve(problem, radius=2)
    np.testing.assert_allclose(quiet.value(np.tile(X[:, None], len(drift))), X**2 / 3, atol=1e-4)
    with pytest.raises(InputError, match="degenerate"):
        quiet.stationary_density()


def test_a_mesh_in_two_pieces_has_a_value_on_each_but_no_density():
    pieces = MeshLine1(np.array([[-1.0, 0, 1, 2, 3]]), np.array([[0, 1, 3], [1, 2, 4]]))
    both = femhjb.solve(WELLS, mesh=pieces)
    np.testing.assert_allclose(both.value(X), femhjb.solve(WELLS, mesh=INTERVAL).value(X), atol=2e-4)
    with pytest.raises(InputError, match="2 separate pieces"):
        both.stationary_density()


def test_the_limit_on_unknowns_leaves_the_best_solution(solution):
    with pytest.raises(ConvergenceError, match="max_unknowns") as caught:
        femhjb.solve(WELLS, tol=1e-10, max_unknowns=250)
    best = caught.value.best
    assert best.unknowns <= 250 and best.error > 1e-10
    np.testing.assert_allclose(best.value(X), solution.value(X), atol=3 * (best.error + solution.error))


def test_a_first_mesh_past_the_limit_is_refused():
    with pytest.raises(ConvergenceError, match="max_unknowns") as caught:
        femhjb.solve(PLANE, max_unknowns=10)
    assert caught.value.best is None


def test_a_fixed_mesh_is_kept_and_held_only_to_a_tolerance_that_was_given():
    rough = femhjb.solve(WELLS, mesh=INTERVAL, degree=3, adapt=False)
    assert rough.mesh.nelements == INTERVAL.nelements and rough.tol is None and rough.error > 1e-4
    with pytest.raises(ConvergenceError, match="adapt=False"):
        femhjb.solve(WELLS, mesh=INTERVAL, degree=3, adapt=False, tol=1e-4)


def test_a_finer_density_leaves_the_solution_as_it_was():
    def state():
        return loose.value(X).tolist(), loose.temperature(X).tolist(), repr(loose), loose.history

    loose = femhjb.solve(WELLS, tol=1e-2)
    before, density = state(), loose.stationary_density(tol=1e-9)
    assert density.error <= 1e-9 and density.law.geometry.cells > loose.mesh.nelements
    assert state() == before


@pytest.mark.parametrize(
    "problem", [WELLS, ControlProblem(["u - x"], 1, cost="cos(x) + u**2", controls=LINE)]
)
def test_a_solution_survives_pickling(problem):
    original = femhjb.solve(problem, radius=1, progress=lambda line: None)
    copy = pickle.loads(pickle.dumps(original))
    assert repr(copy) == repr(original)
    np.testing.assert_array_equal(copy.value(X), original.value(X))
    np.testing.assert_array_equal(copy.policy(X).mean, original.policy(X).mean)
    assert copy.stationary_density().tv(original.stationary_density()) <= 1e-4


@pytest.mark.parametrize("progress", [None, False])
def test_a_solve_is_silent_away_from_a_terminal(capfd, progress):
    femhjb.solve(WELLS, progress=progress).stationary_density()
    assert capfd.readouterr() == ("", "")


def test_progress_is_one_line_on_standard_error_that_is_wiped(capsys):
    femhjb.solve(WELLS, progress=True)
    out, err = capsys.readouterr()
    assert not out and "unknowns" in err and "\n" not in err
    assert err.split("\r")[-2].isspace()


def test_progress_can_go_to_a_function(capsys):
    lines = []
    result = femhjb.solve(WELLS, progress=lines.append)
    assert f"{result.unknowns:,} unknowns" in lines[-1]
    assert capsys.readouterr() == ("", "")


def test_global_state_is_left_as_it_was():
    def state():
        root = logging.getLogger()
        return (
            pickle.dumps(np.random.get_state()),  # noqa: NPY002
            random.getstate(),
            list(warnings.filters),
            (root.level, list(root.handlers), root.manager.disable),
            np.geterr(),
            [pool["num_threads"] for pool in threadpool_info()],
        )

    with threadpool_limits(2):
        before = state()
        femhjb.solve(WELLS).stationary_density().nearest_gibbs()
        with pytest.raises(ConvergenceError):
            femhjb.solve(WELLS, tol=1e-10, max_unknowns=250)
        assert state() == before


def test_importing_and_solving_load_no_heavy_package():
    code = (
        "import sys, femhjb\n"
        "problem = femhjb.TemperatureControl('x**4 + y**2')\n"
        "femhjb.solve(problem, tol=1e-2).stationary_density().nearest_gibbs()\n"
        "print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = {name.split(".")[0] for name in result.stdout.split()}
    heavy = {"vtk", "vtkmodules", "pyvista", "matplotlib", "dask", "distributed", "sympy", "meshio"}
    assert "femhjb" in loaded and not loaded & heavy


def test_unstable_regulators_take_the_root_that_holds_the_process():
    problem = femhjb.ControlProblem(["x+u"], 0.5, cost="x**2+x*u/2+u**2+x+2*u", controls=(-np.inf, np.inf))
    # v = P x² + … with P = 1 + 2P − (P + 1/4)², whose other root is −3/4.
    assert femhjb.solve(problem).hessian(0.0) == pytest.approx(2 * 1.25, rel=1e-4)


def test_exponential_utility_matches_mertons_value():
    problem = femhjb.ControlProblem(
        ["0.05*u"],
        "0.2*u",
        reward=0,
        controls=(-np.inf, np.inf),
        horizon=1,
        terminal="-exp(-x)",
        exploration=0,
    )
    x = np.linspace(-1, 1, 5)
    assert femhjb.solve(problem).value(x) == pytest.approx(-np.exp(-x - 0.25**2 / 2), abs=1e-4, rel=1e-4)


def test_a_well_that_only_delays_the_escape_has_no_stationary_law():
    problem = femhjb.ControlProblem(["-20*x*exp(-x**2) + 0*u"], 1, cost="u**2", controls=(-1, 1))
    with pytest.raises(femhjb.InputError, match="no stationary law"):
        femhjb.solve(problem).stationary_density()


def test_shells_and_bisection_give_the_same_answer_on_a_ring():
    ring = femhjb.TemperatureControl("(x**2 + y**2 - 1)**2", exploration=0.01)
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (50, 2))
    centred, off_centre = (
        femhjb.solve(ring, tol=1e-5, radius=1.2, center=center) for center in ([0, 0], [0.2, 0.1])
    )
    first = femhjb.solve(ring, radius=1.2, center=[0, 0], adapt=False).mesh
    circles, first_circles = (np.unique(np.hypot(*mesh.p).round(9)).size for mesh in (centred.mesh, first))
    assert first_circles < circles < centred.mesh.nvertices / 10
    assert np.unique(np.hypot(*centred.mesh.p).round(9)).size < centred.mesh.nvertices / 10
    assert centred.value(points) == pytest.approx(off_centre.value(points), abs=2e-5)
    assert centred.stationary_density().tv(off_centre.stationary_density()) < 2e-5


def test_a_switch_beside_a_vertex_does_not_hide_from_the_estimate():
    problem = femhjb.TemperatureControl(
        "3*x**2*(x**2 - 1.42)**2 + 0.329*x", temperature_range=(0.349, 1.44), discount=0.291, exploration=0
    )
    x = np.linspace(-1.2, 1.2, 25)
    exact = femhjb.solve(problem, tol=2e-8, radius=1.7).value(x)
    assert femhjb.solve(problem, tol=1e-7).value(x) == pytest.approx(exact, abs=1e-7, rel=1e-7)


def test_the_policy_meets_its_tolerance_beside_a_warm_front_and_at_the_rim():
    problem = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x + y**2", exploration=0.2)
    found = femhjb.solve(problem, tol=1e-6)
    wanted = femhjb.solve(problem, tol=3e-8, radius=1.05 * found.radius)
    points = np.random.default_rng(0).uniform(-found.radius, found.radius, (20_000, 2))
    points = points[found.holds(points)]
    assert found.temperature(points) == pytest.approx(wanted.temperature(points), rel=1e-4)
    assert found.policy(points).variance == pytest.approx(wanted.policy(points).variance, rel=1e-4)


def test_a_value_that_varies_in_time_alone():
    problem = ControlProblem(["-x + u"], 1, cost="u**2 + cos(t)", controls=LINE, horizon=1, terminal=0)
    entropy = 0.05 * math.log(0.1 * math.pi)
    assert femhjb.solve(problem).value(X) == pytest.approx(math.sin(1) - entropy, abs=1e-4)


def test_a_kink_beside_a_plane_of_vertices_leaves_no_slivers():
    problem = femhjb.TemperatureControl("abs(x - 0.004) + x**2 + y**2 + z**2")
    geometry = Geometry(WholeSpace.around(problem, 1e-3, None, None).first_mesh(problem, 1e-3))
    sides = geometry.corners[0] - 0.004
    assert (sides.max(axis=0) * sides.min(axis=0) > -1e-12).all()
    assert (geometry.widths / geometry.radii).min() > 0.4


@pytest.mark.parametrize("discount", [1e-3, 0.1])
def test_newton_settles_on_every_mesh_under_a_small_discount(discount):
    problem = femhjb.TemperatureControl(
        "2*(x**2-1)**2 + 0.05*x + y**2", discount=discount, temperature_range=(0.05, 1)
    )
    assert all(math.isfinite(step.error) for step in femhjb.solve(problem, tol=1e-6, radius=1.3).history)


def test_ordinary_mistakes_are_named():
    problem = femhjb.TemperatureControl("x**2")
    with pytest.raises(femhjb.InputError, match="takes a problem"):
        femhjb.solve(femhjb.TemperatureControl)
    with pytest.raises(femhjb.InputError, match="radius must lie"):
        femhjb.solve(problem, radius=1e300)
    with pytest.raises(femhjb.ConvergenceError, match="was not found") as caught:
        femhjb.solve(problem, adapt=False, max_unknowns=5)
    assert "tol=inf" not in str(caught.value)

"""Simulated paths against closed forms and against the value that they should earn."""

import math

import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st

import femhjb
from femhjb.paths.coefficients import Coefficients
from femhjb.paths.stepping import euler_step
from femhjb.solution import optimal_process

LINE = (-math.inf, math.inf)
SQUARE = skfem.MeshTri.init_symmetric()
ELL = skfem.MeshTri.init_lshaped()


def assert_mean(sample, wanted):
    assert abs(np.mean(sample) - wanted) <= 4 * np.std(sample) / math.sqrt(len(sample))


def uncontrolled(drift, volatility, **options):
    return femhjb.ControlProblem(drift, volatility, controls=femhjb.Actions([0.0]), exploration=0, **options)


@pytest.fixture(scope="module")
def wells():
    return femhjb.solve(femhjb.TemperatureControl(femhjb.landscapes.double_well_2d))


@pytest.fixture(scope="module")
def parabola():
    return femhjb.solve(femhjb.TemperatureControl("x**2/2", temperature_range=(0.5, 0.5)))


def test_paths_earn_the_value(wells):
    paths = wells.simulate([1, 0], 10, paths=3000, seed=0)
    assert paths.states.shape == (101, 3000, 2) and paths.times[[0, -1]].tolist() == [0, 10]
    assert (paths.states[0] == [1, 0]).all() and np.isinf(paths.exit_times).all()
    assert_mean(paths.payoff, wells.value([1, 0]))
    seen_outside = ~wells.holds(paths.states.reshape(-1, 2)).reshape(101, -1).all(axis=0)
    assert 0 < seen_outside.sum() <= paths.escaped < 300


@pytest.mark.parametrize(
    ("landscape", "options", "start"),
    [
        (femhjb.landscapes.double_well_1d, {"exploration": 0, "discount": 4}, 0.7),
        (femhjb.landscapes.piecewise_double_well, {"temperature_range": (1e-4, 500), "discount": 4}, -3.0),
    ],
)
def test_default_steps_resolve_sharp_layers(landscape, options, start):
    solution = femhjb.solve(femhjb.TemperatureControl(landscape, **options))
    assert_mean(solution.simulate(start, 2.5, paths=1000, seed=0).payoff, solution.value(start))


def test_the_table_matches_the_policy(wells):
    process, points = optimal_process(wells), np.random.default_rng(0).uniform(-1.2, 1.2, (2, 20_000))
    rows = next(process.periods(1.0)).coefficients(points, process.grid.bins(points), 0.0)
    cost, drift, diffusion = process.timeline.at(0).response(
        points, process.timeline.space.geometry.locate(points)
    )
    errors = rows - np.array([cost, *drift, diffusion])
    assert abs(errors).max() < 1e-2 and abs(errors.mean(axis=1)).max() < 2e-5


def test_a_fixed_step_is_of_second_order(parabola):
    # With the same noise, the gap between two paths of a linear equation follows the drift alone.
    def error(step):
        high, low = (parabola.simulate(x, 1, paths=1, seed=0, step=step).states[-1, 0, 0] for x in (1.0, 0.0))
        return abs(high - low - math.exp(-1))

    assert math.log2(error(0.025) / error(0.0125)) == pytest.approx(2, abs=0.1)


def test_noise_that_depends_on_the_state_has_little_bias():
    # d E[X²]/dt = 1 + E[X²]. Euler's steps of this length would be off by 0.16, or nine standard errors.
    solution = femhjb.solve(uncontrolled([0], "sqrt(1 + x**2)", cost=0), radius=3)
    assert_mean(solution.simulate(0.0, 1, paths=100_000, seed=0, step=0.125).states[-1] ** 2, math.e - 1)


def test_a_seed_fixes_the_paths_and_each_path_may_have_its_own_start(wells):
    starts = np.linspace([-1, 0], [1, 0], 5)
    first, again, other = (wells.simulate(starts, 0.5, paths=5, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.states, again.states) and np.array_equal(first.states[0], starts)
    assert not np.array_equal(first.payoff, other.payoff)


def test_a_quadratic_value_is_carried_on_beyond_the_mesh():
    solution = femhjb.solve(femhjb.ControlProblem(["u"], 1, cost="x**2 + u**2", controls=LINE), tol=1e-6)
    far = np.array([[-10, 10]]) * solution.mesh.p.max()
    drift = Coefficients(optimal_process(solution).timeline.at(0), solution.domain)(far)[1]
    assert drift == pytest.approx(-(math.sqrt(5) - 1) / 2 * far[0], rel=1e-2)


def test_a_reward_with_anisotropic_noise():
    noise = np.array([[0.8, 0], [0.6, 0.4]])
    solution = femhjb.solve(uncontrolled(["-x", "-y"], noise.tolist(), reward="x*y", discount=2), tol=1e-3)
    paths = solution.simulate([0, 0], 4, paths=4000, seed=0)
    covariance = noise @ noise.T / 2
    assert_mean(paths.states[-1].prod(axis=1), covariance[0, 1])
    assert_mean(paths.states[-1, :, 1] ** 2, covariance[1, 1])
    assert_mean(paths.payoff, covariance[0, 1] / 4)


def test_the_mean_variance_portfolio_on_a_finite_horizon():
    problem = femhjb.ControlProblem(
        ["0.1*u"], "0.2*u", cost=0, controls=LINE, exploration=0.2, horizon=1, terminal="(x - 2)**2"
    )
    solution = femhjb.solve(problem, radius=2)
    paths = solution.simulate(1.0, 1, paths=4000, seed=0)
    assert paths.escaped > 100
    assert_mean(paths.states[-1], 2 - math.exp(-0.25))
    assert_mean(paths.payoff, solution.value(1.0))
    with pytest.raises(femhjb.InputError, match="past the horizon"):
        solution.simulate(1.0, 1.5)


def test_coefficients_follow_the_time_and_the_terminal_payment_waits_for_the_horizon():
    solution = femhjb.solve(uncontrolled(["cos(3*t)"], 0.1, cost="t", horizon=2, terminal=5), tol=1e-3)
    paths = solution.simulate(0.0, 1.3, paths=500, seed=0)
    assert_mean(paths.states[-1], math.sin(3.9) / 3)
    assert paths.payoff == pytest.approx(1.3**2 / 2)
    assert solution.simulate(0.0, 2, paths=2).payoff == pytest.approx(7)


def test_exit_times_and_payments_on_an_interval():
    problem = uncontrolled([0], 1, reward=0, exit_value="x")
    solution = femhjb.solve(problem, mesh=skfem.MeshLine(np.linspace(0, 1, 4)))
    paths = solution.simulate(0.3, 4, paths=10_000, seed=0)
    assert_mean(paths.exit_times, 0.3 * 0.7)
    assert_mean(paths.payoff, math.sinh(0.3 * math.sqrt(2)) / math.sinh(math.sqrt(2)))
    assert np.isin(paths.states[-1].round(9), [0, 1]).all()


def test_exit_from_a_domain_that_is_not_convex():
    problem = uncontrolled([0.5, 0], [[1, 0], [0.5, 0.6]], cost=1, exit_value="x - y**2")
    solution = femhjb.solve(problem, mesh=ELL, tol=1e-3)
    paths = solution.simulate([-0.3, -0.2], 6, paths=5000, seed=0)
    assert np.isfinite(paths.exit_times).all() and solution.holds(paths.states[-1]).all()
    assert_mean(paths.payoff, solution.value([-0.3, -0.2]))


def test_conormal_reflection_keeps_the_uniform_law():
    solution = femhjb.solve(uncontrolled([0, 0], [[1, 0], [0.8, 0.5]], cost=0), mesh=SQUARE)
    starts = np.random.default_rng(0).uniform(size=(3000, 2))
    ends = solution.simulate(starts, 0.5, paths=3000, seed=1).states[-1]
    assert solution.holds(ends).all()
    assert_mean((ends - 0.5).prod(axis=1), 0)
    assert_mean(ends[:, 0] ** 2, 1 / 3)


def test_reflection_against_a_drift_earns_the_value():
    problem = femhjb.TemperatureControl("2*x", discount=3)
    solution = femhjb.solve(problem, mesh=skfem.MeshLine(np.linspace(0, 1, 4)))
    assert_mean(solution.simulate(0.0, 3, paths=1000, seed=0).payoff, solution.value(0.0))


def test_no_path_jumps_a_thin_gap():
    left = skfem.MeshTri.init_tensor([0, 1], [0, 1])
    solution = femhjb.solve(uncontrolled([0, 0], 1, cost=0), mesh=left + left.translated([1.001, 0]))
    assert solution.simulate([0.9, 0.5], 2, paths=200, seed=0, step=0.1).states[..., 0].max() <= 1 + 1e-9


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.integers(2, 3), st.integers(1, 3), st.integers(0, 1000))
def test_a_step_has_the_covariance_of_any_noise_even_a_singular_one(dim, noises, seed):
    rng, count = np.random.default_rng(seed), 20_000
    volatility = rng.integers(-2, 3, (dim, noises))
    covariance = volatility @ volatility.T
    ends = euler_step(np.zeros((dim, count)), 0.0, np.tile(covariance.reshape(-1, 1) / 2, count), rng)
    assert abs(np.cov(ends) - covariance).max() <= 5 * math.sqrt(2 / count) * covariance.max()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"start": [50, 0]}, "does not hold"),
        ({"start": [[0, 0]] * 3}, "3 points"),
        ({"duration": -1}, "duration"),
        ({"duration": 1e12}, "limit"),
        ({"paths": 0}, "paths"),
        ({"step": 0}, "step"),
        ({"step": 1e-12}, "limit"),
        ({"seed": "one"}, "seed"),
    ],
)
def test_bad_input_is_refused(wells, changes, words):
    with pytest.raises(femhjb.InputError, match=words):
        wells.simulate(**{"start": [0, 0], "duration": 1} | changes)


def test_a_step_that_is_too_long_is_reported(wells):
    with pytest.raises(femhjb.ConvergenceError, match="shorter step"):
        wells.simulate([1.5, 0], 50, step=1, seed=0)


@pytest.mark.parametrize("mesh", [None, np.linspace(-30, 30, 31)])
def test_an_unstable_fixed_step_is_refused_and_a_stable_one_is_not(mesh):
    problem = femhjb.TemperatureControl("x^2", temperature_range=(1, 1))
    solution = femhjb.solve(problem, mesh=None if mesh is None else skfem.MeshLine(mesh))
    with pytest.raises(femhjb.ConvergenceError, match=r"unstable.*step=0\.52"):
        solution.simulate(1.0, 10.4, paths=20, step=0.52, seed=0)
    assert abs(solution.simulate(1.0, 90, paths=20, step=0.45, seed=0).states).max() < 30


def test_the_rounding_in_a_cost_of_zero_does_not_shorten_the_steps():
    problem = femhjb.ControlProblem(
        "-x/2",
        1,
        controls=femhjb.Actions([0.0]),
        cost="(abs(t - 3) < 0.2)*(1 + x)",
        discount=0,
        exploration=0,
        horizon=4,
        terminal="x",
    )
    assert optimal_process(femhjb.solve(problem)).usual_rate == pytest.approx(0.5, rel=1e-3)

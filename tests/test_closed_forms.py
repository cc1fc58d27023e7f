"""Whole solves against problems whose answers are known."""

import math

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, stats

import femhjb

LINE = (-math.inf, math.inf)
X = np.linspace(-1, 1, 21)


def assert_value(solution, points, exact, **time):
    """The promise on ``tol`` and on ``error``."""
    error = (abs(solution.value(points, **time) - exact) / np.maximum(1, abs(exact))).max()
    assert solution.error <= solution.tol
    assert error <= min(solution.tol, 3 * solution.error + 1e-3 * solution.tol)


def points_in(solution, count=200):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(count, solution.problem.dim))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return solution.center + solution.radius * rng.random((count, 1)) * directions


@pytest.mark.parametrize(("dim", "options"), [(1, {}), (2, {}), (3, {"degree": 4, "tol": 1e-2})])
def test_a_quadratic_landscape_keeps_one_temperature_and_its_gibbs_law(dim, options):
    landscape = " + ".join(f"{x}**2" for x in "xyz"[:dim])
    problem = femhjb.TemperatureControl(landscape, temperature_range=(0.2, 1), discount=2, exploration=0.3)
    solution, square = femhjb.solve(problem, **options), 1 / (2 + 4)
    total, moment = (
        integrate.quad(lambda u, k=k: u**k * math.exp(-2 * dim * square * u / 0.3), 0.2, 1)[0] for k in (0, 1)
    )
    points, beta, tol = points_in(solution), moment / total, solution.tol
    assert_value(solution, points, square * (points**2).sum(axis=1) - 0.3 * math.log(total) / 2)
    np.testing.assert_allclose(solution.gradient(points), 2 * square * points, atol=tol)
    np.testing.assert_allclose(solution.hessian(points) - 2 * square * np.eye(dim), 0, atol=10 * tol)
    np.testing.assert_allclose(solution.temperature(points), beta, rtol=tol)
    assert stats.chi2(dim).sf(solution.radius**2 / (beta / 2)) <= tol
    gaussian = stats.multivariate_normal(np.zeros(dim), beta / 2)
    samples = gaussian.rvs(500, random_state=0).reshape(-1, dim)
    assert abs(solution.stationary_density()(samples) / gaussian.pdf(samples) - 1).mean() / 2 <= tol


@pytest.mark.parametrize("exploration", [0.2, 0])
@pytest.mark.parametrize(("a", "b", "c", "d"), [(-1, 0.5, 0.3, 1), (1, 1, 0, 0)], ids=["noise", "unstable"])
def test_linear_quadratic_control(a, b, c, d, exploration):
    """v = −(k2 x²/2 + k1 x + k0), with the root k2 whose feedback is stable."""
    problem = femhjb.ControlProblem(
        [f"{a}*x + {b}*u"],
        f"{c}*x + {d}*u + 1",
        reward="-(x**2 + x*u/2 + u**2 + x + 2*u)",
        controls=LINE,
        exploration=exploration,
    )

    def feedback(k2):
        return 2 + k2 * d**2, 0.5 + k2 * (b + c * d)

    k2 = optimize.brentq(lambda k: 2 + k * (2 * a + c**2 - 1) - feedback(k)[1] ** 2 / feedback(k)[0], 0, 50)
    price, gain = feedback(k2)
    k1 = (1 + k2 * c - gain * (2 + k2 * d) / price) / (1 - a + gain * b / price)
    push = 2 + k1 * b + k2 * d
    entropy = exploration and exploration / 2 * math.log(2 * math.pi * exploration / price)
    k0 = k2 / 2 - push**2 / (2 * price) - entropy

    solution = femhjb.solve(problem, radius=2)
    assert_value(solution, 2 * X, -np.polyval([k2 / 2, k1, k0], 2 * X))
    np.testing.assert_allclose(solution.policy(X).mean, -(gain * X + push) / price, atol=1e-3)
    np.testing.assert_allclose(solution.policy(X).variance, exploration / price, rtol=1e-3)


def test_a_regulator_with_rotation_and_anisotropic_noise():
    drift, noise = np.array([[-0.5, 1], [-1, -0.5]]), np.array([[0.8, 0], [0.3, 0.4]])
    problem = femhjb.ControlProblem(
        ["-0.5*x + y + u", "-x - 0.5*y"], noise.tolist(), cost="x**2 + 2*y**2 + u**2", controls=LINE
    )
    steering, spread = np.array([[1.0], [0.0]]), noise @ noise.T
    riccati = linalg.solve_continuous_are(drift - np.eye(2) / 2, steering, np.diag([1.0, 2.0]), np.eye(1))
    closed_loop = drift - steering @ steering.T @ riccati
    covariance = linalg.solve_continuous_lyapunov(closed_loop, -spread)

    solution = femhjb.solve(problem)
    points, constant = points_in(solution), np.trace(spread @ riccati) - 0.05 * math.log(0.1 * math.pi)
    assert_value(solution, points, (points @ riccati * points).sum(axis=1) + constant)
    density, gaussian = solution.stationary_density(), stats.multivariate_normal(cov=covariance).pdf(points)
    moments = [density.expectation(moment) for moment in ("x**2", "x*y", "y**2")]
    np.testing.assert_allclose(moments, covariance[np.triu_indices(2)], atol=1e-3)
    current = gaussian[:, None] * points @ (closed_loop + spread / 2 @ np.linalg.inv(covariance)).T
    np.testing.assert_allclose(density.current(points), current, atol=1e-2 * abs(current).max())


@pytest.mark.parametrize("tol", [1e-4, 1e-6])
def test_the_cole_hopf_formula_holds_at_every_time(tol):
    problem = femhjb.ControlProblem(["u"], 1, cost="u**2/2", controls=LINE, horizon=0.5, terminal="cos(2*x)")
    solution = femhjb.solve(problem, radius=1, tol=tol)
    shocks, weights = np.polynomial.hermite_e.hermegauss(120)
    for time in (0, 0.123, 0.4, 0.49, 0.5):
        left = 0.5 - time
        mean = np.exp(-np.cos(2 * (X[:, None] + math.sqrt(left) * shocks))) @ weights / weights.sum()
        assert_value(solution, X, -np.log(mean) - 0.05 * math.log(0.2 * math.pi) * left, t=time)


def test_the_mean_variance_portfolio():
    sharpe, sigma, target = 0.5, 0.3, 1.4
    problem = femhjb.ControlProblem(
        [f"{sharpe * sigma}*u"], f"{sigma}*u", cost=0, controls=LINE, horizon=1, terminal=f"(x - {target})**2"
    )
    solution = femhjb.solve(problem, radius=2)
    for time in (0, 0.37, 0.9):
        left, x = 1 - time, 2 * X
        entropy = 0.05 * left * (math.log(0.1 * math.pi / sigma**2) + sharpe**2 * left / 2)
        assert_value(solution, x, (x - target) ** 2 * math.exp(-(sharpe**2) * left) - entropy, t=time)
        policy = solution.policy(x, t=time)
        np.testing.assert_allclose(policy.mean, -sharpe / sigma * (x - target), rtol=1e-2, atol=1e-3)
        np.testing.assert_allclose(policy.variance, 0.05 / sigma**2 * math.exp(sharpe**2 * left), rtol=1e-2)


def test_two_actions_give_the_bang_bang_temperature():
    landscape = "(x**2 - 1)**2 + 0.3*x"
    special = femhjb.solve(femhjb.TemperatureControl(landscape, exploration=0), tol=1e-6)
    problem = femhjb.ControlProblem(
        ["-4*x*(x**2 - 1) - 0.3"],
        "sqrt(2*u)",
        cost=landscape,
        controls=femhjb.Actions([0.1, 1]),
        exploration=0,
    )
    general = femhjb.solve(problem, radius=1.2)
    assert_value(general, 1.2 * X, special.value(1.2 * X))
    np.testing.assert_allclose(general.temperature([-1, 0, 1]), special.temperature([-1, 0, 1]))
    assert general.stationary_density().tv(special.stationary_density()) <= 1e-4


@pytest.mark.parametrize("kinks", [(0,), (0.37,), (0.37, -0.2)])
def test_a_landscape_with_kinks(kinks):
    """At a constant temperature β, each |x| adds |x| − 1 + exp(−k|x|)/k to v, where βk² + k = 1."""
    landscape = " + ".join(f"abs({x} - {kink})" for x, kink in zip("xy", kinks, strict=False))
    solution = femhjb.solve(femhjb.TemperatureControl(landscape, temperature_range=(0.5, 0.5)))
    points, rate = np.vstack([points_in(solution), kinks]), math.sqrt(3) - 1
    distances = abs(points - kinks)
    assert_value(solution, points, (distances - 1 + np.exp(-rate * distances) / rate).sum(axis=1))


def test_a_reflecting_wall():
    """v − v″ = x on (0, 1), with v′ = 0 at both ends."""
    problem = femhjb.ControlProblem(["0*u"], "sqrt(2)", cost="x + u**2", controls=(-1, 1), exploration=0)
    solution, x = femhjb.solve(problem, mesh=femhjb.ball(1, 0.5, 0.5).translated([0.5]), tol=1e-8), abs(X)
    assert_value(solution, x, x - np.sinh(x - 0.5) / np.cosh(0.5))
    np.testing.assert_allclose(solution.stationary_density()(x), 1, rtol=1e-8)

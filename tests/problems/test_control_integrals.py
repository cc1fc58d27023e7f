"""The Hamiltonian and the policy of a ControlProblem, against quadrature, closed forms and differences."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special

from femhjb.problems.control import Actions, ControlProblem
from femhjb.problems.controls.exponential import soft_minimum
from femhjb.problems.controls.gaussian import soft_parabola
from femhjb.problems.controls.sets import Interval
from femhjb.support.errors import InputError

LINE, HALF_LINE = (-math.inf, math.inf), (0, math.inf)
X, P, Z = np.array([-0.7, 0.0, 0.45]), np.array([0.8, -0.3, -1.4]), np.array([0.5, 0.0, 1.2])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)

# Cost, drift, volatility and controls. In each, the mass lies in [-30, 30].
ONE = {
    "linear": (lambda x, u: x * u, lambda x: x, lambda u: np.sqrt(2 * u), (0.1, 1)),
    "gaussian": (lambda x, u: u**2 + x * u, lambda x, u: u - x, lambda x, u: 0.3 * x + u, LINE),
    "truncated": (lambda u: u**2, lambda u: 3 * u, 1, (-0.5, 1)),
    "off zero": (lambda u: (u - 11) ** 2, lambda u: u - 10, 1, (10, 11.2)),
    "concave": (lambda u: -(u**2), lambda u: u, lambda u: u, (-1, 2)),
    "half line": (lambda u: u**2, lambda u: u, 1, HALF_LINE),
    "two wells": (lambda u: (u**2 - 1) ** 2, lambda x, u: x * u, 1, LINE),
    "many wells": (lambda u: np.cos(40 * u), lambda u: u / 100, 1, (0, 6)),
    "kink at zero": (lambda u: abs(u), lambda u: u, lambda u: u, (-1, 2)),
    "moving kink": (lambda x, u: abs(u - x) + u**2, lambda u: u, 1, LINE),
    "narrow well": (lambda u: u - 3 * np.exp(-(((u - 0.61) / 0.003) ** 2)), lambda u: u, 1, (0, 1)),
    "far wells": (lambda u: np.cos(9 * u) + (u - 21) ** 2 / 2, lambda u: u / 9, 1, LINE),
    "far bump": (lambda u: u**2 - 40 * np.exp(-(((u - 5.3) / 0.1) ** 2)), lambda u: u, 1, LINE),
    "barrier": (lambda u: 3 * u - np.log(u), lambda u: u, 1, HALF_LINE),
    "entropy": (lambda u: u * np.log(u), lambda u: u, 1, (0, 2)),
    "exponential": (lambda u: np.exp(2 * u) - np.exp(u) + u**2, lambda u: u, 1, LINE),
}
TWO = {
    "separate": ("u1**2 + abs(u2) + x", "u1 + u2/2", "sqrt(1 + u2**2)", [(-1, 1), (-1, 2)]),
    "plane": ("u1**2 + u1*u2 + 2*u2**2 + x", "u1 - x", "0.5*u1 + u2 + 1", [LINE, LINE]),
    "coupled": ("u1**2 + u1*u2 + u2**2", "u1 + x*u2", 1, [(-0.5, 1), HALF_LINE]),
    "speed and angle": ("u1**2", "u1*cos(u2)", "1 + sin(u2)/2", [(0, 1), (0, 5)]),
    "general": ("u1**4 + cos(2*u1*u2) + u2**4", "u1 + u2", 1, [(-1, 1), (-1, 2)]),
}


def hamiltonian(cost, drift, volatility, controls, exploration, points=X):
    problem = ControlProblem([drift], volatility, cost=cost, controls=controls, exploration=exploration)
    return problem.hamiltonian(np.array([points], dtype=float))


def energy(case, point):
    """E(u) at one of the points, and the range of u that holds its mass."""
    *sources, (low, high) = case

    def value(source, u):
        if not callable(source):
            return source
        return source(*({"x": X[point], "u": u}[name] for name in source.__code__.co_varnames))

    def total(u):
        cost, drift, volatility = (value(source, u) for source in sources)
        return cost + P[point] * drift + Z[point] * volatility**2 / 2

    return total, max(low, -30) + 1e-15, min(high, 30)


def global_minimum(function, low, high):
    grid = np.union1d(np.linspace(low, high, 600_001), np.clip([0, *X], low, high))
    best = function(grid).argmin()
    start, step = grid[best], (high - low) / 600_000
    bounds = (max(low - start, -step), min(high - start, step))
    found = optimize.minimize_scalar(lambda w: function(start + w), bounds=bounds, options={"xatol": 1e-14})
    return min((found.fun, start + found.x), (function(start), start))


@pytest.mark.parametrize("exploration", [1, 1e-2, 1e-5, 0])
@pytest.mark.parametrize("name", ONE)
def test_one_control_against_quadrature(name, exploration):
    soft = hamiltonian(*ONE[name], exploration)
    response, policy = soft.respond(P[None], Z), soft.policy(P[None], Z)
    for point in (0, 2):
        function, low, high = energy(ONE[name], point)
        least, best = global_minimum(function, low, high)
        if exploration == 0:
            assert response.value[point] == pytest.approx(least, abs=1e-11)
            assert policy.mean[point] == pytest.approx(best, abs=1e-6)
            continue
        ladder = np.outer([-1, 1], np.logspace(-9, 0, 100)).ravel()
        edges = np.unique(np.clip([*np.linspace(low, high, 4000), *(best + ladder), 0, *X], low, high))
        nodes, weights = np.polynomial.legendre.leggauss(12)
        u = edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2
        mass = np.diff(edges)[:, None] * weights / 2 * np.exp((least - function(u)) / exploration)
        value, mean = least - exploration * np.log(mass.sum()), np.average(u, weights=mass)
        assert response.value[point] == pytest.approx(value, abs=1e-9 * exploration + 1e-13)
        assert policy.mean[point] == pytest.approx(mean, abs=1e-8)
        assert policy.variance[point] == pytest.approx(np.average((u - mean) ** 2, weights=mass), rel=1e-6)
        entropy = np.average(function(u) - value, weights=mass) / exploration
        assert policy.entropy[point] == pytest.approx(entropy, abs=1e-7)


@pytest.mark.parametrize("name", TWO)
def test_two_controls_against_quadrature(name):
    *sources, box = TWO[name]
    (u1, w1), (u2, w2) = (composite_rule(*np.clip(side, -6, 6)) for side in box)
    u = np.array(np.meshgrid(u1, u2, indexing="ij")).reshape(2, -1)
    cost, drift, diffusion = hamiltonian(*TWO[name], 0, np.full(u.shape[1], X[0])).under(u)
    energies = cost + P[0] * drift[0] + Z[0] * diffusion
    mass = np.outer(w1, w2).ravel() * np.exp(-energies / 0.3)
    soft = hamiltonian(*TWO[name], 0.3)
    policy = soft.policy(P[None], Z)
    assert soft.respond(P[None], Z).value[0] == pytest.approx(-0.3 * np.log(mass.sum()), abs=1e-9)
    assert_allclose(policy.mean[0], np.average(u, axis=1, weights=mass), atol=1e-8)
    assert_allclose(policy.variance[0], np.cov(u, aweights=mass, bias=True), atol=1e-8)

    hard = hamiltonian(*sources, box, 0)
    least, best = hard.respond(P[None], Z).value, hard.policy(P[None], Z).mean
    cost, drift, diffusion = hard.under(best.T)
    assert_allclose(cost + P * drift[0] + Z * diffusion, least, atol=1e-12)
    assert least[0] <= energies.min()


def composite_rule(low, high):
    edges = np.arange(low, high + 0.1, 0.5)
    nodes, weights = np.polynomial.legendre.leggauss(14)
    return (edges[:-1, None] + (nodes + 1) / 4).ravel(), np.tile(weights / 4, len(edges) - 1)


ACTIONS = {
    "actions": ("x*u + u**2", "u", "sqrt(2 + u)", Actions([-1, 0.3, 1])),
    "pairs": ("u1*u2", "u1", "1 + u2", Actions([(0, 1), (1, 0), (1, 1)])),
}
EVERY = ONE | TWO | ACTIONS


@pytest.mark.parametrize("name", EVERY)
def test_drift_and_diffusion_are_the_derivatives_of_the_value(name):
    soft, step = hamiltonian(*EVERY[name], 0.3), 1e-4
    gradient, curvature = P[None], Z + 0.1
    response = soft.respond(gradient, curvature)
    for derivative, dp, dz in ((response.drift[0], step, 0), (response.diffusion, 0, step)):
        up, down = (soft.respond(gradient + sign * dp, curvature + sign * dz).value for sign in (1, -1))
        assert_allclose(derivative, (up - down) / (2 * step), rtol=1e-5, atol=1e-6)
    for where in (np.array([2, 0]), slice(1, 2), X > 0, X > 1):
        part = soft.respond(gradient[:, where], curvature[where], where)
        for some, whole in zip(part, response, strict=True):
            assert_allclose(some, whole[..., where], atol=1e-12)


@pytest.mark.parametrize("name", EVERY)
def test_density_quadrature_and_samples_describe_one_law(name):
    soft = hamiltonian(*EVERY[name], 0.3)
    value, policy = soft.respond(P[None], Z).value, soft.policy(P[None], Z)
    mean, covariance, entropy = policy.moments()
    nodes, weights = policy.quadrature()
    assert_allclose((nodes * weights).sum(axis=1), mean, atol=1e-9)
    density = policy.density(nodes)
    assert_allclose(-special.xlogy(weights, density).sum(axis=0), entropy, atol=1e-8)

    draws = policy.sample(0, size=4000).reshape(4000, len(X), -1)
    cost, drift, diffusion = soft.under(draws[0].T)
    gibbs = np.exp((value - cost - P * drift[0] - Z * diffusion) / 0.3)
    assert_allclose(policy.pdf(draws[0].squeeze()), gibbs, rtol=1e-8)
    for power, expected in ((1, 0), (2, np.diagonal(covariance).T)):
        found = ((draws - mean.T) ** power).mean(axis=0).T
        square = ((nodes - mean[:, None]) ** (2 * power) * weights).sum(axis=1)
        assert (abs(found - expected) < 4.5 * np.sqrt(square / 4000)).all()


@seeded
@given(st.floats(-14, 5), st.sampled_from([-1, 0, 1, 1]), st.floats(-6, 5), st.sampled_from([-1, 1]))
def test_truncated_gaussian_in_every_regime(log_a, sign_a, log_b, sign_b):
    a, b = sign_a * 10**log_a, sign_b * 10**log_b
    response = hamiltonian(0, "u", "sqrt(2)*u", (-1, 2), 1, [0]).respond(np.array([[b]]), np.array([a]))
    best = min([-1, 2, np.clip(-b / (2 * a), -1, 2) if a else 2], key=lambda u: a * u * u + b * u)
    ladder = np.outer([-1, 1], np.logspace(-7, 0, 15)).ravel()
    sums, _ = integrate.quad_vec(
        lambda w: np.exp(-w * (b + a * (w + 2 * best))) * (w + best) ** np.arange(3),
        -1 - best, 2 - best, points=np.add.outer([-1 - best, 0, 2 - best], ladder).ravel(), epsrel=1e-12,
    )  # fmt: skip
    expected = [a * best**2 + b * best - np.log(sums[0]), sums[1] / sums[0], sums[2] / sums[0]]
    assert_allclose([part.item() for part in response], expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("slope", [199.0, 203.0, 1e3, -1e5, 1e9])
def test_a_saturated_control_keeps_its_small_mean_and_variance(slope):
    side = Interval(0.0, 9.0) if slope > 0 else Interval(-9.0, 0.0)
    b, end = slope + 2 * side.anchor, -side.anchor
    value, mean, variance = (part.item() for part in soft_parabola(np.ones(1), np.array([b]), side, 1.0))
    y, weights = np.polynomial.laguerre.laggauss(30)
    u, weights = y / slope, weights * np.exp(-((y / slope) ** 2))
    expected = np.average(u, weights=weights)
    assert value == pytest.approx(end * (b + end) - np.log(weights.sum() / abs(slope)), rel=1e-12)
    assert mean == pytest.approx(end + expected, rel=1e-11, abs=1e-13)
    assert variance == pytest.approx(np.average((u - expected) ** 2, weights=weights), rel=1e-6, abs=0)


def test_temperature_control_written_out_is_the_truncated_exponential():
    curvature = np.outer([-1, 1], np.logspace(-9, 9, 20)).ravel()
    soft = hamiltonian(0, "x", "sqrt(2*u)", (1e-4, 1e3), 0.1, np.zeros(40))
    response = soft.respond(np.zeros((1, 40)), curvature)
    assert_allclose([response.value, response.diffusion], soft_minimum(curvature, 1e-4, 1e3, 0.1), rtol=1e-12)


@pytest.mark.parametrize("exploration", [0.1, 1e-3, 1e-8, 0])
def test_rotating_diffusion_gives_a_bessel_function(exploration):
    volatility = [["cos(u)", "-sqrt(0.1)*sin(u)"], ["sin(u)", "sqrt(0.1)*cos(u)"]]
    problem = ControlProblem([0, "x"], volatility, cost="y", controls=(0, math.pi), exploration=exploration)
    rng = np.random.default_rng(0)
    points, gradient, (xx, xy, yy) = (
        rng.normal(size=(2, 500)),
        rng.normal(size=(2, 500)),
        rng.normal(size=(3, 500)),
    )
    curvature = np.array([[xx, xy], [xy, yy]])
    soft = problem.hamiltonian(points)
    response = soft.respond(gradient, curvature)
    radius = np.hypot((xx - yy) / 2, xy)
    gain, alignment = 0.45 * radius, 1.0
    if exploration:
        s = gain / exploration
        gain, alignment = (
            gain + exploration * np.log(math.pi * special.i0e(s)),
            special.i1e(s) / special.i0e(s),
        )
    assert_allclose(
        response.value, points[1] + points[0] * gradient[1] + 0.275 * (xx + yy) - gain, atol=1e-11
    )
    identity = np.eye(2)[:, :, None]
    direction = (curvature - identity * (xx + yy) / 2) / radius
    assert_allclose(response.diffusion, 0.275 * identity - 0.225 * alignment * direction, atol=1e-7)
    assert_allclose(soft.diffusion_range, 0.275)


def test_actions_give_a_log_sum_exp_and_its_minimum():
    u = np.array([[-1], [0.3], [1]])
    energies = X * u + u**2 + P * u + Z * (2 + u) / 2
    soft, hard = (hamiltonian(*ACTIONS["actions"], exploration) for exploration in (0.2, 0))
    assert_allclose(soft.respond(P[None], Z).value, -0.2 * special.logsumexp(-energies / 0.2, axis=0))
    assert_allclose(soft.policy(P[None], Z).pdf(u), special.softmax(-energies / 0.2, axis=0))
    assert_allclose(hard.respond(P[None], Z).value, energies.min(axis=0))
    assert_array_equal(hard.policy(P[None], Z).pdf(u), energies == energies.min(axis=0))


@pytest.mark.parametrize(
    ("cost", "gradient", "least"),
    [
        ("Piecewise((u**2, abs(u) < 500), (1000*abs(u) - 250000, True))", 1001, -math.inf),
        ("u**2 + 100*Piecewise((u - 70, u > 70), (0, True))", -200, 70**2 - 200 * 70),
        ("u**2 + Piecewise((abs(u), abs(x - 0.123) < 1e-6), (0, True))", -3, -1),
        ("u**2 - 1e-18*u**4", 0, -math.inf),
    ],
)
def test_a_near_parabola_is_not_taken_for_one(cost, gradient, least):
    points = np.arange(1000) / 1000
    soft = hamiltonian(cost, "u", 1, LINE, 0, points)
    assert soft.respond(np.array([[gradient]]), np.zeros(1), np.array([123])).value == pytest.approx(least)


@pytest.mark.parametrize("exploration", [0.1, 0])
@pytest.mark.parametrize(
    ("cost", "volatility", "controls"),
    [
        ("u**2", "u", LINE),
        ("u**2", "u", HALF_LINE),
        ("u", "sqrt(u)", HALF_LINE),
        ("sqrt(1 + u**2)", "sqrt(abs(u))", LINE),
        ("u**4", "u**2", (-math.inf, 1)),
        ("u1**2 + u2**2", "u1 + u2", [LINE, LINE]),
        ("u1**2 + u2**2", "u1 + u2", [LINE, (0, 1)]),
    ],
)
def test_divergence_gives_minus_infinity(cost, volatility, controls, exploration):
    soft = hamiltonian(cost, 0, volatility, controls, exploration)
    curvature = np.array([-2.1, 1, -50])
    response = soft.respond(P[None], curvature)
    assert_array_equal(np.isneginf(response.value), curvature < 0)
    assert np.isfinite([response.value[1], *response.drift[0], *response.diffusion]).all()
    with pytest.raises(InputError, match=r"x = -0\.7.*diverges"):
        soft.policy(P[None], curvature)


@pytest.mark.parametrize("cost", [0, "cos(u)", "exp(-u**2)"])
def test_a_bounded_cost_on_the_line_has_a_minimum_but_no_gibbs_law(cost):
    soft, hard = (
        hamiltonian(cost, 0, 1, LINE, exploration).respond(P[None], 0 * Z) for exploration in (0.1, 0)
    )
    assert np.isneginf(soft.value).all()
    assert_allclose(hard.value, -1 if cost == "cos(u)" else 0, atol=1e-12)


@pytest.mark.parametrize("cost", ["u**2", "u**4"])
def test_a_peak_narrower_than_rounding_stays_at_its_place(cost):
    soft, gradient = hamiltonian(cost, "u", 1, (1, 2), 1e-25), np.array([[1e12, 1, -1e12]])
    policy = soft.policy(gradient, Z)
    assert_allclose([soft.respond(gradient, Z).drift[0], policy.mean, policy.sample(0)], [[1, 1, 2]] * 3)


def test_many_points_give_what_few_do():
    x = np.linspace(-1, 1, 40_000)
    many, few = (hamiltonian("abs(u) + x*u", "u", 1, (-1, 1), 0.1, at) for at in (x, x[::999]))
    assert_allclose(many.respond(x[None], x).value[::999], few.respond(x[None, ::999], x[::999]).value)


def test_a_heavy_tail_keeps_its_mass():
    response = hamiltonian("2*log(1 + u**2)", 0, 1, LINE, 1).respond(P[None], 0 * Z)
    assert_allclose(response.value, -np.log(math.pi / 2), atol=1e-9)


@pytest.mark.parametrize(
    ("volatility", "controls", "expected"),
    [
        ("sqrt(2*u)", (0.1, 1), (0.1, 1)),
        ("0.3*x + u", LINE, (0, math.inf)),
        ("2 + sin(u)", (0, 7), (0.5, 4.5)),
        ("u", Actions([1, 2]), (0.5, 2)),
        (2, (0, 1), (2, 2)),
    ],
)
def test_diffusion_range(volatility, controls, expected):
    for found, bound in zip(
        hamiltonian(0, "u", volatility, controls, 0.1).diffusion_range, expected, strict=True
    ):
        assert_allclose(found, bound, atol=1e-10)

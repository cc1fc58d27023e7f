"""Densities in time, against Gaussian laws and the exchange between deep wells."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from skfem import MeshLine

import femhjb


def gaussian(mean, variance):
    return femhjb.gibbs(f"(x - {mean})**2 / 2", variance, tol=1e-6)


def relaxed(mean, variance, time):
    """The law of dX = −2X dt + dB from a Gaussian start."""
    decay = math.exp(-2 * time)
    return gaussian(mean * decay, variance * decay**2 - math.expm1(-4 * time) / 4)


@pytest.fixture(scope="module")
def bowl():
    return femhjb.solve(femhjb.TemperatureControl("x**2", temperature_range=(0.5, 0.5)))


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(start=st.floats(-2, 2), exponents=st.lists(st.floats(-8, 3), min_size=1, max_size=3))
def test_a_point_spreads_into_a_gaussian(bowl, start, exponents):
    times = 10.0 ** np.array(exponents)
    for time, density in zip(times, bowl.evolve(start, times), strict=True):
        assert density.error <= 1e-4
        assert density.tv(relaxed(start, 0, time)) <= 1e-4


@pytest.mark.parametrize("noise", [1, 0.1])
def test_the_error_covers_a_point_that_the_drift_carries_far(noise):
    problem = femhjb.ControlProblem(drift=["-x"], volatility=noise, cost="u**2", controls=(-1, 1))
    density = femhjb.solve(problem).evolve(1.5, 1)
    assert density.tv(gaussian(1.5 / math.e, -(noise**2) * math.expm1(-2) / 2)) <= density.error / 3


def test_times_may_be_unsorted_repeated_zero_and_huge(bowl):
    times = [1e30, 0.3, 0, 0.3]
    for time, density in zip(times, bowl.evolve(gaussian(0.5, 0.01), times), strict=True):
        assert density.tv(relaxed(0.5, 0.01, time)) <= 1e-4
        assert density(np.linspace(-5, 5, 1001)).min() >= 0


def test_a_function_is_a_start(bowl):
    assert bowl.evolve("7*exp(-(x - 0.5)**2 / 2e-6)", 0.3).tv(relaxed(0.5, 1e-6, 0.3)) <= 1e-4
    assert bowl.evolve("x > 0.1 and x < 0.9", 0.3).expectation("x") == pytest.approx(
        0.5 * math.exp(-0.6), abs=1e-3
    )


def test_the_current_carries_the_mean(bowl):
    density, mean = bowl.evolve(1.0, 0.5), math.exp(-1)
    assert density.current(mean) / density(mean) == pytest.approx([-2 * mean], rel=1e-2)


@pytest.mark.parametrize("beta", [0.025, 0.005])
def test_deep_wells_exchange_mass_at_their_rate_and_do_not_leak(beta):
    solution = femhjb.solve(femhjb.TemperatureControl("(x**2 - 1)**2", temperature_range=(beta, beta)))
    x = np.linspace(-2, 2, 400_001)
    energy = (x**2 - 1) ** 2 / beta
    resistance = np.trapezoid(np.exp(energy[abs(x) <= 1]), x[abs(x) <= 1]) / beta
    lifetime = resistance * np.trapezoid(np.exp(-energy), x) / 4
    shares = np.array([1e-8, 0.5, 100])
    found = [density.probability("x > 0") for density in solution.evolve(-1.0, lifetime * shares)]
    assert found == pytest.approx(-np.expm1(-shares) / 2, abs=1e-4)


def test_a_controlled_process_settles_to_its_stationary_density():
    solution = femhjb.solve(femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x"))
    assert solution.evolve(1.0, 1e3).tv(solution.stationary_density()) <= 2e-4


def test_rotation_with_anisotropic_noise():
    drift, noise = np.array([[-1, 2], [-2, -1]]), np.array([[1, 0.5], [0, 0.4]])
    problem = femhjb.ControlProblem(
        drift=["-x + 2*y", "-y - 2*x"], volatility=noise.tolist(), cost="u**2", controls=(-1, 1)
    )
    settled, flow = linalg.solve_continuous_lyapunov(drift, -noise @ noise.T), linalg.expm(drift / 2)
    (a, b), (_, c) = np.linalg.inv(settled - flow @ settled @ flow.T)
    x, y = f"(x - {flow[0, 0]})", f"(y - {flow[1, 0]})"
    wanted = femhjb.gibbs(f"{a}*{x}**2 + {2 * b}*{x}*{y} + {c}*{y}**2", 2.0)
    assert femhjb.solve(problem).evolve([1, 0], 0.5).tv(wanted) <= 1e-4


def test_a_horizon_carries_the_start_under_the_changing_policy():
    """The optimal drift is −x/(2 − t), which halves the mean by time 1 and leaves a variance of 1/2."""
    problem = femhjb.ControlProblem(
        drift=["u"], volatility=1, cost="u**2/2", controls=(-math.inf, math.inf), horizon=1, terminal="x**2/2"
    )
    solution = femhjb.solve(problem)
    assert solution.evolve(1.0, 1).tv(gaussian(0.5, 0.5)) <= 1e-4
    with pytest.raises(femhjb.InputError, match="horizon"):
        solution.evolve(1.0, 2)


def test_the_mesh_grows_with_the_density():
    solution = femhjb.solve(femhjb.ControlProblem(drift=["1"], volatility=1, cost="u**2", controls=(-1, 1)))
    reach = solution.mesh.p.max()
    assert solution.evolve(0.0, 30).tv(gaussian(30, 30)) <= 1e-4
    assert solution.mesh.p.max() == reach


def test_a_given_mesh_reflects_or_is_refused_if_it_stops():
    mesh, options = MeshLine(np.linspace(0, 1, 3)), {"drift": ["0"], "volatility": 1, "controls": (-1, 1)}
    density = femhjb.solve(femhjb.ControlProblem(cost="u**2", **options), mesh=mesh).evolve(0.0, 0.2)
    assert density.expectation("cos(pi*x)") == pytest.approx(math.exp(-0.1 * math.pi**2), abs=1e-3)
    with pytest.raises(femhjb.InputError, match="stops"):
        femhjb.solve(femhjb.ControlProblem(cost="u**2", exit_value=0, **options), mesh=mesh).evolve(0.5, 1)


@pytest.mark.parametrize(
    ("start", "times", "message"),
    [
        (100.0, 1, "does not hold"),
        ("1", 1, "does not hold"),
        ("x", 1, "negative"),
        ([0, 1], 1, "one point"),
        (0.0, 0, "no density"),
        (0.0, 1e-30, "later time"),
        (0.0, [1, -1], "non-negative"),
    ],
)
def test_bad_starts_and_times_are_refused(bowl, start, times, message):
    with pytest.raises(femhjb.InputError, match=message):
        bowl.evolve(start, times)


def test_the_mixing_example_decays_at_the_spectral_gap(tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mixing.py"))["main"]
    gap, times, distances = main(tmp_path, {"here": (1.0, -0.4)}, count=3, tol=1e-3)
    rates = -np.diff(np.log(distances["here"])) / np.diff(times)
    assert rates == pytest.approx(gap, rel=0.03)
    assert (tmp_path / "mixing.png").exists()

"""The schedules against the exact moments of their chains."""

import numpy as np
import pytest
import skfem

import femhjb
from femhjb import Constant, PowerLaw, ReplicaExchange, anneal

WELLS = femhjb.landscapes.double_well_1d


@pytest.mark.parametrize(("schedule", "exponent"), [(Constant(0.4), 0), (PowerLaw(0.4, 0.7), 0.7)])
def test_each_step_is_one_of_euler(schedule, exponent):
    run = anneal("x**2/2", [3.0], schedule, steps=30, step_size=0.5, paths=20_000, seed=0)
    squares = [9.0]
    for k in range(30):
        squares.append(squares[-1] / 4 + 0.4 / (1 + k) ** exponent)
    assert (abs(run.mean_landscape - np.array(squares[1:]) / 2) < 4 * run.standard_error).all()
    assert run.standard_error[-1] == pytest.approx(np.std(run.points**2 / 2, ddof=1) / 20_000**0.5)
    assert run.gradient_calls == 30 * 20_000 and run.calls_per_path.tolist() == list(range(1, 31))
    assert run.best_value == pytest.approx(run.best_point[0] ** 2 / 2) and run.best_value < 1e-6


@pytest.mark.parametrize("landscape", ["x**2 + y**2", lambda x, y: x**2 + y**2, lambda x: x @ x])
def test_no_temperature_is_gradient_descent(landscape):
    run = anneal(landscape, [1, 2], Constant(0), steps=5, step_size=0.25)
    assert run.points[0] == pytest.approx(np.array([1, 2]) / 32)


def test_a_flat_list_of_starts_lies_on_a_line():
    run = anneal("x**2", [1, 2], Constant(0), steps=1, step_size=0.25, paths=2)
    assert run.points.tolist() == [[0.5], [1.0]]


def test_replica_exchange_only_descends_and_finds_the_deeper_well():
    run = anneal(WELLS, 1.0, ReplicaExchange(1), steps=1500, step_size=0.02, paths=50, seed=0)
    assert (np.diff(run.mean_landscape) <= 1e-12).all()
    assert run.points == pytest.approx(WELLS.minima[0, 0]) and run.gradient_calls == 2 * 1500 * 50


def test_a_wide_range_of_temperatures_settles_to_its_density():
    landscape = femhjb.landscapes.piecewise_double_well
    problem = femhjb.TemperatureControl(
        landscape, temperature_range=(1e-4, 500), discount=1.25, exploration=0.3125
    )
    solution = femhjb.solve(problem)
    run = anneal(landscape, [4.0], solution, steps=120, step_size=0.125, paths=1500, seed=0)
    wanted = solution.stationary_density().expectation(landscape)
    assert abs(run.mean_landscape[-1] - wanted) < 4 * run.standard_error[-1]
    assert run.gradient_calls > 2 * 120 * 1500


def test_a_solution_serves_from_far_away_and_repeats_with_a_seed():
    solution = femhjb.solve(femhjb.TemperatureControl("(x**2 - 1)**2 + a*x", parameters={"a": 0.3}))
    first, again = (
        anneal("(x**2 - 1)**2 + a*x", 40.0, solution, steps=20, step_size=0.1, paths=20, seed=1)
        for _ in range(2)
    )
    assert abs(first.points).max() < 2 and np.array_equal(first.mean_landscape, again.mean_landscape)


def test_a_solution_on_a_mesh_reflects():
    solution = femhjb.solve(femhjb.TemperatureControl("x"), mesh=skfem.MeshLine(np.linspace(0, 1, 3)))
    assert 0 <= anneal("x", 0.5, solution, steps=10, step_size=0.1, paths=50, seed=0).best_value < 0.01
    with pytest.raises(femhjb.InputError, match="outside the mesh"):
        anneal("x", 2.0, solution, steps=1, step_size=0.1)


@pytest.mark.parametrize("landscape", ["x**4", "2*x**2", "x - log(x)/100"])
def test_divergence_is_reported(landscape):
    with pytest.raises(femhjb.ConvergenceError, match=r"diverged at step.*step_size=1"):
        anneal(landscape, 3.0, Constant(0.1), steps=100, step_size=1, seed=0)


@pytest.mark.parametrize(
    "changes",
    [
        {"schedule": 0.3},
        {"steps": 0},
        {"step_size": -1},
        {"start": [0] * 4},
        {"start": "a"},
        {"landscape": "x + y"},
    ],
)
def test_bad_input_is_refused(changes):
    given = {"landscape": "x**2", "start": [1.0], "schedule": Constant(1), "steps": 3, "step_size": 0.1}
    with pytest.raises(femhjb.InputError):
        anneal(**given | changes)


def test_a_negative_temperature_is_refused():
    with pytest.raises(femhjb.InputError, match="beta"):
        PowerLaw(-1, 0.5)


def test_an_evaluated_policy_is_a_schedule():
    held = femhjb.evaluate(femhjb.TemperatureControl("k*x**2/2", parameters={"k": 1}), "0.5")
    run = anneal("k*x**2/2", [0.0], held, steps=60, step_size=0.05, paths=4000, seed=0)
    exact = 0.5 * (1 - np.exp(-2 * 3)) / 2
    assert abs(run.mean_landscape[-1] - exact) < 4 * run.standard_error[-1]


@pytest.mark.parametrize("schedule", [femhjb.Constant(1), femhjb.PowerLaw(1, 0.5), femhjb.ReplicaExchange(1)])
@pytest.mark.parametrize(
    ("landscape", "start", "step_size"),
    [("x^2", 1, 1.1), ("x^2", 1, 1.002), ("x^2 + 30*(x - y)^2", [1, 1], 0.017), ("x^2 + cos(3*x)", 1, 1.1)],
)
def test_an_unstable_chain_is_refused_while_it_is_still_small(schedule, landscape, start, step_size):
    with pytest.raises(femhjb.ConvergenceError, match=r"unstable.*step_size"):
        femhjb.anneal(landscape, start, schedule, steps=60, step_size=step_size, seed=0)


@pytest.mark.parametrize("beta", [0, 1e-4, 1])
@pytest.mark.parametrize(
    ("landscape", "step_size"),
    [
        ("x^2", 0.99),
        ("abs(x)", 0.3),
        ("abs(x) + x^2", 0.3),
        ("x^2 + cos(20*x)", 0.05),
        ("sqrt(x^2 + 1e-4)", 1),
    ],
)
def test_a_chain_that_overshoots_but_stays_bounded_is_returned(beta, landscape, step_size):
    run = femhjb.anneal(landscape, 1, femhjb.Constant(beta), steps=300, step_size=step_size, paths=50, seed=0)
    assert abs(run.points).max() < 50

"""The public calls give the same results whatever NumPy has been told to do about underflow and overflow."""

import numpy as np
import pytest

import femhjb

WELLS = "(x**2 - 1)**2 + 0.3*x + exp(-900*x**2)/1000"


def solved():
    problem = femhjb.TemperatureControl(WELLS, temperature_range=(0.02, 1), exploration=1e-3)
    return femhjb.solve(problem, tol=1e-2, radius=3)


def of_a_density(folder):
    density = femhjb.gibbs(WELLS, 0.002, tol=1e-3)
    density.plot(folder / "density.png", panels="nearest_gibbs"), density.export(folder / "density.vtu")
    return density([-1, 0, 1]), density.current([-1, 1]), density.nearest_gibbs(), density.expectation("x")


def of_a_solution(folder):
    solution, x = femhjb.load(solved().save(folder / "run.npz")), np.linspace(-3, 3, 31)
    solution.plot(folder / "run.png", panels="temperature"), solution.export(folder / "run.vtu")
    return solution.value(x), solution.temperature(x), solution.stationary_density()(x)


def of_a_policy(folder):
    policy = solved().policy(np.linspace(-3, 3, 31))
    return policy.mean, policy.entropy, policy.pdf(0.5), policy.sample(0)


def of_the_process(folder):
    solution = solved()
    run = femhjb.anneal(WELLS, 1, solution, steps=5, step_size=0.01, paths=3, seed=0)
    paths = solution.simulate(1, 0.1, paths=3, seed=0)
    return run.points, repr(paths), solution.evolve(1, 0.1)([0, 1]), solution.hitting_time("x < 0")(1)


def of_a_control_problem(folder):
    problem = femhjb.ControlProblem(
        ["u - x"], 1, cost="x**2 + 900*u**2 + exp(-900*x**2)/1000", controls=(-9, 9)
    )
    return femhjb.evaluate(problem, "exp(-900*x**2)/1000", tol=1e-2).value(0), femhjb.ball(2, 1e-3, 1).p


@pytest.mark.parametrize(
    "results", [of_a_density, of_a_solution, of_a_policy, of_the_process, of_a_control_problem]
)
def test_results_are_the_same_when_numpy_raises_every_error(results, tmp_path):
    with np.errstate(all="raise"):
        found = results(tmp_path)
        assert set(np.geterr().values()) == {"raise"}
    np.testing.assert_equal(found, results(tmp_path))

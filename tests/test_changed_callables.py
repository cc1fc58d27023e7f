"""A function that reads a variable may change after `solve`. No answer may mix the old one and the new."""

import numpy as np
import pytest

import femhjb

KINDS = {
    "landscape": lambda a: femhjb.TemperatureControl(lambda x: a[0] * x**2),
    "gradient": lambda a: femhjb.TemperatureControl(lambda x: a[0] * x**2, gradient=lambda x: 2 * a[0] * x),
    "drift": lambda a: femhjb.ControlProblem([lambda x, u: u - a[0] * x], 1, cost="u**2", controls=(-1, 1)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_call_that_uses_the_functions_raises(kind, tmp_path):
    solution = femhjb.solve(KINDS[kind](a := [1.0]))
    value, density, hitting = (
        solution.value(0.5),
        solution.stationary_density(),
        solution.hitting_time("x > 1"),
    )
    a[0] = 3.0
    calls = [
        lambda: solution.policy(0.5),
        lambda: solution.temperature(0.5),
        lambda: solution.stationary_density(),
        lambda: solution.evolve(0.5, 1),
        lambda: solution.simulate(0.5, 1),
        lambda: solution.relaxation_rate(),
        lambda: solution.export(tmp_path / "fields.vtu"),
        lambda: femhjb.evaluate(solution.problem, solution),
        lambda: hitting(0.5),
        lambda: density(0.5),
        lambda: density.probability("x > 0"),
        lambda: density.expectation("x"),
    ]
    for call in calls:
        with pytest.raises(femhjb.InputError, match="has changed"):
            call()
    assert solution.value(0.5) == value


@pytest.mark.parametrize(
    "make",
    [
        lambda a: femhjb.gibbs(lambda x: a[0] * x**2, 1),
        lambda a: femhjb.solve(femhjb.TemperatureControl("x**2")).evolve(lambda x: np.exp(-a[0] * x**2), 0),
    ],
)
def test_a_density_of_a_changed_function_raises(make):
    density = make(a := [1.0])
    assert density(0.0) == pytest.approx(np.pi**-0.5, rel=1e-3)
    a[0] = 3.0
    with pytest.raises(femhjb.InputError, match="has changed"):
        density(0.0)

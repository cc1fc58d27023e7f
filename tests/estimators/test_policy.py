import numpy as np
import pytest

import femhjb
from femhjb.estimators.policy import estimate_policy

# v = x² + sin(2x)/4 solves v = cost − v'²/4 + v''/2, and the best control is −v'/2.
STEERED = femhjb.ControlProblem(
    "u",
    1,
    cost="u**2 + x**2 + 0.75*sin(2*x) + (x + cos(2*x)/4)**2 - 1",
    controls=(-np.inf, np.inf),
    exploration=0,
)


@pytest.mark.parametrize(("layers", "degree"), [(8, 4), (16, 4), (8, 6)])
def test_the_estimate_bounds_the_error_of_the_control(pair_on, layers, degree):
    """The control may be off by 100 times the error, at a point that is off by 10 times as many radii."""
    pair = pair_on(STEERED, 6.0, layers, degree)
    x = np.linspace(-1.99, 1.99, 401)
    mean = pair.high.value.policy(x[None], pair.geometry.locate(x[None])).mean
    best = -x - np.cos(2 * x) / 4
    true = (abs(mean - best) / (100 * abs(best) + 20 * abs(1 - np.sin(2 * x) / 2))).max()
    assert true < estimate_policy(pair, 1e-11).error < 1e3 * true


def test_a_policy_that_the_elements_hold_has_no_error(pair_on):
    pair = pair_on(STEERED.replace(cost="x**2 + u**2"))
    assert estimate_policy(pair, 1e-11).error < 1e-8


def test_the_policy_beside_a_front_where_both_degrees_overshoot_alike():
    problem = femhjb.TemperatureControl(
        "6.84*(x^2 + y^2 - 1.44)^2", temperature_range=(0.0293, 0.631), discount=0.345, exploration=0.00899
    )
    points = np.outer(np.linspace(0.395, 0.45, 56), [0.4234, 0.9059])
    wanted = femhjb.solve(problem, tol=1e-6, radius=2).policy(points).variance
    assert femhjb.solve(problem, tol=1e-3, radius=2).policy(points).variance == pytest.approx(wanted, rel=0.1)

import numpy as np
import pytest

import femhjb
from femhjb.estimators.value import estimate_value, importance

# v = cos(3x) solves v = cost − x v' + v''/2.
WAVE = femhjb.ControlProblem("-x", 1, cost="5.5*cos(3*x) - 3*x*sin(3*x)", controls=femhjb.Actions([0]))


@pytest.mark.parametrize(("layers", "degree"), [(12, 4), (24, 4), (12, 6)])
def test_the_estimate_bounds_the_error(pair_on, layers, degree):
    pair = pair_on(WAVE, 6.0, layers, degree)
    x = np.linspace(-2, 2, 401)[None]
    low, high = (
        abs(s.value(x, pair.geometry.locate(x)) - np.cos(3 * x)).max() for s in (pair.low, pair.high)
    )
    estimate = estimate_value(pair, 1e-9)
    assert high < low < estimate.error < 100 * low  # it measures the lower degree, with a margin of 10
    assert abs(pair.geometry.centroids[0, estimate.indicators.argmax()]) < 3


def test_cells_matter_less_the_rarer_they_are_visited(pair_on):
    pair = pair_on(WAVE, 6.0)
    weights, distances = importance(pair.low), abs(pair.geometry.centroids[0])
    assert (weights[distances < 2] == 1).all() and weights[distances > 5].max() < 1e-3


def test_a_mesh_that_has_to_grow_much_is_not_refined_first(pair_on):
    problem = femhjb.ControlProblem("1", 0.2, reward="exp(-(x - 12)**2)", controls=(0, 1), exploration=0)
    estimate = estimate_value(pair_on(problem, degree=6), 1e-4)
    assert estimate.truncation > 1 and not estimate.indicators.any()

from fractions import Fraction

import numpy as np
import pytest

from femhjb.support.errors import InputError
from femhjb.support.points import as_points, as_result


@pytest.mark.parametrize(
    ("points", "dim", "expected", "single"),
    [
        (2, 1, [[2]], True),
        ([2], 1, [[2]], False),
        ([1, 2], 1, [[1, 2]], False),
        ([[1], [2]], 1, [[1, 2]], False),
        ((1, Fraction(1, 2)), 2, [[1], [0.5]], True),
        ([[1, 2], [3, 4]], 2, [[1, 3], [2, 4]], False),
        ([], 2, [[], []], False),
        (np.empty((0, 3)), 3, [[], [], []], False),
    ],
)
def test_points_come_components_first(points, dim, expected, single):
    array, bare = as_points(points, dim)
    assert (array.tolist(), array.dtype, bare) == (expected, float, single)


@pytest.mark.parametrize(
    "points",
    [
        1,
        "12",
        ["1", "2"],
        [1, None],
        [1, np.nan],
        [[np.inf, 0]],
        [[1, 2], [3]],
        [1, 2, 3],
        [1j, 0],
        [[[1, 2]]],
    ],
)
def test_bad_points_are_refused(points):
    with pytest.raises(InputError, match="points must"):
        as_points(points, 2)


def test_results_come_points_first():
    values = np.arange(6.0).reshape(2, 3)
    assert as_result(values, False).tolist() == values.T.tolist()
    assert as_result(values[:, :1], True).tolist() == [0, 3]
    assert type(as_result(np.ones(1), True)) is float

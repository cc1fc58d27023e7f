"""Hitting times of sets with no volume."""

import numpy as np
import pytest

import femhjb


def langevin(landscape, dim, **options):
    return femhjb.solve(femhjb.TemperatureControl(landscape, dim=dim, temperature_range=(1, 1)), **options)


@pytest.mark.parametrize(
    "target",
    [
        "x == 0.3",
        "x == 0.3 or x < -3",
        "abs(x - 0.3) <= 0",
        "(x - 0.3)^2 <= 0",
        "0.3 <= x <= 0.3",
        "cosh(x - 0.3) == 1",
    ],
)
def test_a_point_on_a_line_is_hit_from_both_sides(target):
    solution = langevin("x^2/2", 1)
    time = solution.hitting_time(target)
    assert time(1.0) == pytest.approx(solution.hitting_time("x < 0.3")(1.0), rel=1e-2)
    assert time(0.3) == 0 < time(0.0)


def test_a_circle_is_hit_from_both_sides():
    solution, starts = langevin("(x^2 + y^2)/2", 2), [[0, 0], [2, 0]]
    wanted = [
        solution.hitting_time(f"x^2 + y^2 {sign} 1")(start) for sign, start in zip("><", starts, strict=True)
    ]
    assert solution.hitting_time("x^2 + y^2 == 1")(starts) == pytest.approx(wanted, rel=1e-2)


@pytest.mark.parametrize("target", ["x^2 + y^2 >= 1", "x^2 + y^2 == 1", lambda x, y: np.hypot(x, y) >= 1])
def test_the_rim_of_a_mesh(target):
    time = langevin("0", 2, mesh=femhjb.ball(2, 1, 0.1)).hitting_time(target)
    assert time([0, 0]) == pytest.approx(0.25, rel=1e-2)


def test_a_segment_is_hit_as_a_thin_slab_is():
    solution = langevin("(x^2 + y^2)/2", 2)
    thin, slab = (solution.hitting_time(f"{y} and abs(x) <= 1")([0, 1]) for y in ("y == 0", "abs(y) < 1e-3"))
    assert thin == pytest.approx(slab, rel=2e-2)


@pytest.mark.parametrize("target", ["x == 0 and y == 0", "x^2 + y^2 <= 0"])
def test_a_point_in_the_plane_is_never_hit(target):
    with pytest.raises(femhjb.InputError, match="never hit"):
        langevin("(x^2 + y^2)/2", 2).hitting_time(target)

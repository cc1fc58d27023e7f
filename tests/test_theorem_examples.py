"""The claims of the examples on the theorems of Tang, Zhang and Zhou, at a small size."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from femhjb.functions.function import as_function

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path):
    def run(name, **size):
        result = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](tmp_path, **size)
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return result

    return run


def test_the_value_converges_at_the_logarithmic_rate(example):
    gaps, (smooth, switching) = example("vanishing_exploration", explorations=(0.1, 0.01, 0.001), tol=1e-4)
    ratios = [gap / (exploration * np.log(1 / exploration)) for exploration, gap in gaps.items()]
    assert ratios == pytest.approx([1, 1, 1], abs=0.2)  # 1 over the discount
    assert set(switching.round(9)) == {0.1, 1}
    assert 0.1 < smooth.min() < smooth.max() < 1


def test_mass_stays_away_from_the_minimiser(example):
    masses, floor, coldest = example("escaping_mass", explorations=(1, 0.03, 0.001), tol=1e-4)
    assert (np.diff([*masses, floor], axis=0) < 0).all()
    assert masses[-1] == pytest.approx(floor, rel=0.1)
    assert (floor > 1e-3).all()
    assert (floor < coldest).all()


def test_the_distance_to_gibbs_has_a_floor_except_for_a_quadratic(example):
    nearest = example("distance_to_gibbs", explorations=(10,), count=4, tol=1e-4)
    floors = {exploration: law.tv for exploration, law in nearest["Two wells"].items()}
    assert min(floors.values()) > 1e-3
    assert floors[0.1] > floors[0.01]
    assert floors[1] / floors[10] == pytest.approx(10, rel=0.2)
    for exploration, (beta, tv) in nearest["Quadratic"].items():
        rate = 0.8 / exploration  # v = (x² + y²)/5 + const, so the policy is exp(−0.8u/λ) on [0.1, 1]
        assert beta == pytest.approx(0.1 + 1 / rate - 0.9 / np.expm1(0.9 * rate), rel=1e-2)
        assert tv < 1e-4


def test_the_stationary_law_is_lipschitz_in_the_exploration(example):
    changes = np.array([0.1, 0.02])
    slopes = example("stability", explorations=(0.1,), changes=changes, tol=5e-5)[0.1] / changes
    assert 0 < slopes.max() < 1.2 * slopes.min()


def test_the_value_converges_on_a_finite_horizon(example):
    gaps = example("finite_horizon", explorations=(0.1, 0.02), tol=3e-3)
    for exploration, gap in gaps.items():
        assert 0.7 < gap.max() / (exploration * np.log(1 / exploration)) < 1
        assert gap[-1] < 1e-9
    assert gaps[0.02].max() < gaps[0.1].max() / 2


def test_the_finite_horizon_drifts_down_its_own_landscape():
    names, x = runpy.run_path(str(EXAMPLES / "finite_horizon.py")), np.linspace(-4, 4, 81)[None]
    landscape, slope = (as_function(names[name], name=name) for name in ("LANDSCAPE", "SLOPE"))
    assert slope(x) == pytest.approx((landscape(x + 1e-6) - landscape(x - 1e-6)) / 2e-6, abs=1e-7)

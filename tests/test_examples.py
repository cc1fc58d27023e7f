"""Each example at a small size, with its finding."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from femhjb.functions.function import as_function

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, capsys):
    def run(name, files=("png",), **options):
        result = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](tmp_path / "results", **options)
        assert all((tmp_path / "results" / f"{name}.{suffix}").stat().st_size > 10_000 for suffix in files)
        printed = capsys.readouterr().out
        assert printed.encode("cp1252", "ignore").decode("cp1252") == printed  # as a pipe on Windows needs
        print(printed)
        return result

    return run


def test_control_empties_the_upper_well(example):
    solution, gibbs = example("double_well_1d", ("png", "vtu"), tol=1e-3)
    assert solution.temperature(0.0) > 2 * solution.temperature([-1, 1]).max()
    assert solution.stationary_density().probability("x > 0") < gibbs.probability("x > 0") / 2


def test_the_stationary_law_is_no_gibbs_law(example, capsys):
    density = example("double_well_2d", ("png", "vtu"), tol=1e-3).stationary_density()
    assert density.nearest_gibbs().tv > 10 * density.tol
    assert f"{density.tv_to_gibbs(0.25):.4f}" in capsys.readouterr().out


def test_a_hot_slab_covers_the_barrier(example):
    solution = example("double_well_3d", ("png", "vtu"), tol=3e-2)
    across = [(0, 0), (0.5, 0), (-0.4, 0.6)]
    well, barrier = (solution.temperature([(x, *rest) for rest in across]) for x in (-1, 0.2))
    assert barrier.min() > 1.5 * well.max()


@pytest.mark.parametrize("name", ["linear_quadratic", "mean_variance"])
def test_closed_forms_are_met(example, name):
    value, mean, variance = np.max(list(example(name, tol=1e-4).values()), axis=0)
    assert value < 1e-4
    assert max(mean, variance) < 1e-2


def test_the_policy_sharpens(example):
    soft, sharp = example("steering", explorations=(0.1, 0.01), tol=1e-2)
    assert 0 < sharp < soft / 4 < 1 / 12


def test_the_value_is_the_simulated_cost(example):
    assert abs(example("simulated_cost", paths=300, starts=2, explorations=(0.3,))).max() < 3


def test_the_controlled_temperature_leaves_the_wrong_well_and_replicas_end_lower(example):
    scores = example("schedules", cases=("1D",), calls=400, paths=200, trial_paths=60)["1D"]
    assert scores["replica exchange"] < scores["state-dependent"] < 2  # the floor of the wrong well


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

"""Each example at a small size, with its finding."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path):
    def run(name, files=("png",), **options):
        result = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](tmp_path / "results", **options)
        assert all((tmp_path / "results" / f"{name}.{suffix}").stat().st_size for suffix in files)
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

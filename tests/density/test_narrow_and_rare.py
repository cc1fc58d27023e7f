"""Integrals that hang on something narrow or rare, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

from femhjb import TemperatureControl, ball, gibbs, solve
from femhjb.density import Density
from femhjb.domain.bounded import Bounded

pytestmark = pytest.mark.filterwarnings("error")
CENTRE = np.array([0.83, -0.41, 0.27])


def square(centre):
    return "(" + " + ".join(f"({x} - ({a}))^2" for x, a in zip("xyz", centre, strict=False)) + ")"


def mixture(centre, width, weight):
    """A standard normal law, and one of that ``width`` and ``weight`` times its mass."""
    height = weight / width ** len(centre)
    return f"-log(exp(-{square(0 * centre)}/2) + {height}*exp(-{square(centre)}/{2 * width**2}))"


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("distance", [1, 9])
def test_the_mean_of_a_narrow_bump(dim, distance):
    centre, density = distance * CENTRE[:dim] / 2, gibbs(f"{square(np.zeros(dim))}/2", 1)
    scale = 1 / stats.norm.pdf(centre, scale=math.hypot(1, 1e-3)).prod() / (2e-6 * math.pi) ** (dim / 2)
    mean = density.expectation(f"{scale}*exp(-{square(centre)}/2e-6)")
    assert mean == pytest.approx(1, abs=10 * density.tol)


def test_narrow_bumps_in_callables_and_conditions():
    density, p = gibbs("x^2/2", 1), stats.norm.pdf(0.83)
    assert density.expectation(lambda x: 1e4 * np.exp(-1e8 * (x - 0.83) ** 2)) == pytest.approx(
        p * math.sqrt(math.pi), abs=1e-5
    )
    assert density.expectation("1e8*(abs(x - 0.83) < 1e-8)") == pytest.approx(2 * p, abs=1e-5)
    assert density.probability("exp(-1e8*(x - 0.83)^2) > 1/e") == pytest.approx(2e-4 * p, abs=1e-6)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("weight", [1, 1e-9, 1e-40])
@pytest.mark.parametrize("on_mesh", [False, True])
def test_the_weight_of_a_narrow_far_mode(dim, weight, on_mesh):
    centre = 25 * CENTRE[:dim]
    density = gibbs(mixture(centre, 0.02, weight), 1, mesh=ball(dim, 30, 10) if on_mesh else None)
    wanted = pytest.approx(weight / (1 + weight), rel=100 * density.tol, abs=0)
    assert density.probability("x > 17") == wanted
    assert density.probability(lambda *x: x[0] > 17) == wanted
    assert density.probability(f"{square(centre)} < 0.02^2") / stats.chi2.cdf(1, dim) == wanted


@pytest.mark.parametrize("beta", [0.1, 0.01])
def test_a_rare_basin_up_to_its_rim(beta):
    x = np.arange(-3e5 + 0.5, 3e5) / 1e5
    p = np.exp(-((x**2 - 1) ** 2 - x) / beta)
    found = gibbs("(x^2 - 1)^2 - x + y^2", beta).probability("x < -0.25")
    assert found == pytest.approx(p[x < -0.25].sum() / p.sum(), rel=1e-4, abs=0)


def test_only_a_rare_well_calls_for_the_refined_density():
    rough, calls = gibbs(mixture(np.array([12.0]), 0.5, 1e-8), 1, mesh=ball(1, 20, 0.5)), []

    def refined(condition, wells):
        calls.append(1)
        return gibbs(mixture(np.array([12.0]), 0.5, 1e-9), 1)

    density = Density(rough.law, tol=1e-6, error=0, domain=Bounded(rough.mesh), refined=refined)
    assert density.probability("x > 0") == pytest.approx(0.5)
    assert density.probability("x < -3") == pytest.approx(stats.norm.cdf(-3), abs=1e-6)
    assert not calls
    assert [density.probability("x > 9") for _ in range(2)] == pytest.approx([1e-9] * 2, rel=1e-4, abs=0)
    assert calls == [1]


@pytest.mark.parametrize("dim", [1, 2])
def test_a_narrow_barrier_takes_its_mass_away(dim):
    dent = f"0.9*exp(-{square(CENTRE[:dim])}/2e-4)"
    lost = (
        0.9 * (2e-4 * math.pi) ** (dim / 2) * stats.norm.pdf(CENTRE[:dim], scale=math.hypot(1, 0.01)).prod()
    )
    density = gibbs(f"{square(np.zeros(dim))}/2 - log(1 - {dent})", 1)
    assert density.probability("x < 0") == pytest.approx(0.5 / (1 - lost), abs=1e-6)


@pytest.mark.parametrize(
    ("dim", "start", "mean"),
    [
        (1, "(abs(x) < 1) + 1000*(abs(x - 1.7) < 0.001)", 0.85),
        (1, "1e-9*(exp(-x^2) + 1000*exp(-1e6*(x + 1.3)^2))", -0.65),
        (1, lambda x: np.exp(-x * x) + 1000 * np.exp(-1e6 * (x + 1.3) ** 2), -0.65),
        (1, "exp(-1e7*(x - 0.77)^2)", 0.77),
        (2, "exp(-2*(x^2 + y^2)) + 1e4*exp(-2e4*((x - 1.1)^2 + (y - 0.3)^2))", 0.55),
    ],
)
def test_a_start_keeps_its_narrow_parts(dim, start, mean):
    problem = TemperatureControl(f"{square(np.zeros(dim))}/2", temperature_range=(1, 1))
    first, later = solve(problem).evolve(start, [0, 0.5], tol=1e-3)
    assert first.expectation("x") == pytest.approx(mean, abs=1e-3)
    assert later.expectation("x") == pytest.approx(mean * math.exp(-0.5), abs=3e-3)

import math

import numpy as np
import pytest
import skfem
from scipy import stats

import femhjb
from femhjb.density import Density, gibbs, nearest
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.functions.function import as_function
from femhjb.support.errors import ConvergenceError, InputError


def line_mean(f, beta, g, reach):
    """A mean under exp(−f/β) by the trapezoidal rule, which converges geometrically on the line."""
    x = np.linspace(-reach, reach, 400_001)
    values = as_function(f, name="f")(x[None])
    weights = np.exp((values.min() - values) / beta)
    return weights @ as_function(g, name="g")(x[None]) / weights.sum()


@pytest.mark.parametrize(
    ("f", "beta", "reach"),
    [
        ("100*(x**2 - 1)**2 + 0.1*x", 0.1, 2),
        ("1e4*(x**2 - 1)**2 + 0.001*x", 0.01, 2),
        ("x**2 - 10*cos(2*pi*x) + x", 8, 25),
        ("x**2/2 - 6*exp(-((x - 1.3)/0.03)**2)", 1, 10),
        ("exp(x**2) + x", 0.5, 4),
        ("sqrt(1 + x**2) + 0.5*x", 1, 90),
    ],
)
@pytest.mark.parametrize("rest", ["", " + y**2"])
def test_hard_landscapes(f, beta, reach, rest):
    p = gibbs(f + rest, beta)
    for g in ("x", "x**2"):
        assert p.expectation(g) == pytest.approx(line_mean(f, beta, g, reach), rel=2e-6, abs=2e-6)
    assert p.nearest_gibbs() == (pytest.approx(beta, rel=1e-5), pytest.approx(0, abs=3e-7))


def test_hundreds_of_wells():
    f = "x**2 - 10*cos(2*pi*x)"
    p = gibbs(f"{f} + {f.replace('x', 'y')}", 4)
    assert p.expectation("x**2") == pytest.approx(line_mean(f, 4, "x**2", 20), rel=1e-6)


@pytest.mark.parametrize("beta", [1e-4, 0.1])
def test_a_ring(beta):
    p = gibbs("(x**2 + y**2 - 1)**2", beta)  # r² is a normal variable, cut off at 0
    law = stats.truncnorm(-math.sqrt(2 / beta), np.inf, 1, math.sqrt(beta / 2))
    assert p([1, 0]) == pytest.approx(law.pdf(1) / math.pi, rel=2e-7)
    assert p.probability("x**2 + y**2 < 1.01") == pytest.approx(law.cdf(1.01), abs=2e-7)


def test_a_curved_valley():
    p = gibbs("(1 - x)**2 + 100*(y - x**2)**2", 1)
    assert p([1, 1]) == pytest.approx(10 / math.pi, rel=2e-7)
    assert p.expectation("y") == pytest.approx(1.5, abs=2e-6)
    assert p.tv_to_gibbs(2) == pytest.approx(0.25, abs=2e-7)


@pytest.mark.parametrize(
    ("f", "dim"), [("abs(x - 0.3)", 1), ("abs(x - 0.3) + abs(y + x)", 2), ("abs(x) + abs(y) + abs(z - 1)", 3)]
)
def test_kinks(f, dim):
    p = gibbs(f, 0.5)  # f/β has a gamma law
    cut = dim * math.log(2)
    assert p.expectation(f) == pytest.approx(dim / 2, abs=p.tol)
    assert p.tv_to_gibbs(1) == pytest.approx(
        stats.gamma.cdf(2 * cut, dim) - stats.gamma.cdf(cut, dim), abs=p.tol / 5
    )


def test_logarithmic_growth_has_gibbs_laws_up_to_a_temperature():
    p = gibbs("log(1 + x**2)", 0.5)
    assert p(0) == pytest.approx(2 / math.pi, rel=2e-7)
    assert p.tv_to_gibbs(1) == pytest.approx(1 / math.pi, abs=2e-7)
    assert p.nearest_gibbs().beta == pytest.approx(0.5, rel=1e-5)
    for call in (lambda: p.tv_to_gibbs(2), lambda: gibbs("log(1 + x**2)", 3), lambda: gibbs("x", 1)):
        with pytest.raises(InputError, match="law"):
            call()


def test_on_a_mesh_the_laws_are_normalised_over_it():
    p = gibbs("x", 0.2, mesh=skfem.MeshTri().refined(1))
    assert p.expectation("x") == pytest.approx(0.2 - 1 / math.expm1(5), abs=1e-6)
    for beta in (0.002, 1e12):
        (a, z), (b, w) = ((1 / t, -t * math.expm1(-1 / t)) for t in (0.2, beta))
        cut = math.log(w / z) / (a - b)
        exact = abs(math.expm1(-a * cut) / (a * z) - math.expm1(-b * cut) / (b * w))
        assert p.tv_to_gibbs(beta) == pytest.approx(exact, abs=2e-7)
    assert p.nearest_gibbs().beta == pytest.approx(0.2, rel=1e-5)
    assert p.radius is None


@pytest.mark.parametrize("landscape", ["x", "3"])
def test_a_uniform_law_is_near_the_hottest_gibbs_laws(landscape):
    law = gibbs(0, 1, mesh=skfem.MeshTri()).law
    p = Density(
        law,
        tol=1e-6,
        error=0,
        domain=Bounded(law.geometry.mesh),
        landscape=as_function(landscape, name="f", dim=2),
    )
    assert p.nearest_gibbs().tv < 1e-6


def test_the_nearest_law_is_the_global_one():
    """Cold laws sit in the well that p leaves empty, so the nearest is a hot one."""
    f = as_function("(x**2 - 1)**2 + 0.3*x", name="f")
    p = Density(
        gibbs("(x - 1)**2", 0.1).law, tol=1e-7, error=0, domain=WholeSpace(np.ones(1), 1.0), landscape=f
    )
    beta, tv = p.nearest_gibbs()
    assert tv <= p.tv_to_gibbs(np.r_[np.geomspace(1e-3, 1e3, 60), 0.99 * beta, 1.01 * beta]).min() + 1e-8


def test_extreme_temperatures():
    p = gibbs("1e4 + x**2 + y**2", 1)
    assert p.tv_to_gibbs([1e-300, 1e-9, 1e30]) == pytest.approx(1, abs=2e-7)
    with pytest.raises(ConvergenceError, match="rounding"):
        gibbs("1e12 + x**2", 1)


@pytest.mark.parametrize(
    "options", [{"beta": 0}, {"beta": "1"}, {"tol": 0}, {"tol": 2}, {"dim": 3, "mesh": skfem.MeshTri()}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        gibbs("x**2", **{"beta": 1} | options)


@pytest.mark.parametrize(
    "condition", ["0 < x < inf", "not -inf < x <= 0", " + ".join(["x"] * 900) + " > 0"], ids=range(3)
)
def test_a_region_may_be_unbounded_or_long(condition):
    assert gibbs("x^2", 1).probability(condition) == pytest.approx(0.5, abs=1e-6)


def test_the_search_for_the_nearest_law_crosses_a_nearly_flat_stretch():
    def at(s):
        height = math.hypot(0.1, s + 2)
        return nearest._Trial(s, 0.8 + 3e-4 * height, 3e-4 * (s + 2) / height)

    assert nearest._descend(at, 0.0, 0.3, (-5, 5), 1e-4).tv <= at(-2).tv + 1e-5


def test_a_distance_counts_a_sliver_in_which_the_two_densities_change_places():
    problem = femhjb.TemperatureControl(
        "18.9*(10*x + 1.26)^2 - 250*exp(-3.61*(10*x - 0.33)^2) - 130*exp(-4.17*(10*x + 2.014)^2)"
        " - 261*exp(-3.2*(10*x + 1.031)^2)",
        temperature_range=(4.93, 96.6),
        discount=2200,
        exploration=11.2,
    )
    density, x = femhjb.solve(problem, tol=1e-5).stationary_density(), np.linspace(-0.4, 0.2, 60_001)
    law = np.exp(-problem.landscape(x[None]) / 21.82)
    wanted = abs(density(x) * 1e-5 - law / law.sum()).sum() / 2
    assert density.tv_to_gibbs(21.82) == pytest.approx(wanted, abs=1e-6)

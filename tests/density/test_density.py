import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from femhjb.density import Density, gibbs
from femhjb.density.density import _DISTANCES
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.functions.function import as_function
from femhjb.mesh.generation import add_shells, subdivided_ball
from femhjb.mesh.geometry import Geometry
from femhjb.support.errors import ConvergenceError, InputError

TOLS = {1: 1e-9, 2: 1e-7, 3: 1e-4}
SQUARES = {1: "x**2", 2: "x**2 + y**2", 3: "x**2 + y**2 + z**2"}
quick = settings(max_examples=12, derandomize=True, database=None, deadline=None)


@dataclass
class FormulaLaw:
    geometry: Geometry
    function: object

    def log(self, points, cells):
        assert (self.geometry.depth(points, cells) > -1e-6).all()
        return self.function(points)

    def velocity(self, points, cells):
        return 2 * points


def density_of(log, dim, tol=None, landscape=None, whole_space=True, radius=4.0):
    """A density on a ball of twice the radius, whose mesh is not centred on the origin."""
    center = np.array([0.11, -0.07, 0.05])[:dim]
    mesh, _ = add_shells(subdivided_ball(center, radius, {1: 9, 2: 6, 3: 3}[dim]), center, [2])
    law = FormulaLaw(Geometry(mesh), as_function(log, name="log", dim=dim))
    landscape = landscape and as_function(landscape, name="landscape", dim=dim)
    domain = WholeSpace(np.zeros(dim), radius) if whole_space else Bounded(law.geometry.mesh)
    return Density(law, tol=tol or TOLS[dim], error=0, domain=domain, landscape=landscape)


def normal(dim, **options):
    return density_of(f"12345 - ({SQUARES[dim]})/2", dim, landscape=f"1e4 + ({SQUARES[dim]})/2", **options)


def tv_of_variances(dim, beta):
    """Between the standard normal law and that of variance beta, which cross on a sphere."""
    square = dim * math.log(beta) / (1 - 1 / beta)
    return abs(stats.chi2.cdf(square, dim) - stats.chi2.cdf(square / beta, dim))


def radial_integral(function, dim, breaks):
    pieces = zip([0, *breaks], [*breaks, 12], strict=True)
    return sum(
        integrate.quad(lambda r: function(r) * r ** (dim - 1), a, b, epsabs=1e-14, epsrel=1e-12, limit=200)[0]
        for a, b in pieces
    )


def radial_tv(log_p, log_q, dim, breaks=()):
    totals = [radial_integral(lambda r, log=log: np.exp(log(r)), dim, breaks) for log in (log_p, log_q)]

    def difference(r):
        return np.exp(log_p(r)) / totals[0] - np.exp(log_q(r)) / totals[1]

    grid = np.linspace(0, 5, 2001)
    changes = np.flatnonzero(np.diff(difference(grid) > 0))
    roots = [optimize.brentq(difference, grid[i], grid[i + 1], xtol=1e-14) for i in changes]
    edges = sorted({round(r, 11) for r in [*roots, *breaks]})
    return radial_integral(lambda r: abs(difference(r)), dim, edges) / 2


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_values_and_moments_of_a_normal_law(dim):
    p, tol = normal(dim), TOLS[dim]
    points = np.random.default_rng(0).normal(size=(20, dim))
    exact = stats.multivariate_normal(np.zeros(dim)).pdf(points)
    assert p.error - _DISTANCES * tol < tol / 10  # the law is exact, so the rest is from normalising it
    assert p(points) == pytest.approx(exact, rel=tol / 10)
    assert p.log(points) == pytest.approx(np.log(exact), abs=tol / 10)
    assert p.current(points) == pytest.approx(2 * points * exact[:, None], rel=tol / 10)
    assert p.expectation("x**4") == pytest.approx(3, rel=tol)
    assert p.expectation("exp(x)") == pytest.approx(math.exp(0.5), rel=tol)
    assert p.expectation(lambda x: abs(x[0])) == pytest.approx(math.sqrt(2 / math.pi), abs=2 * tol)
    assert p.expectation("abs(x)") == pytest.approx(math.sqrt(2 / math.pi), abs=tol)
    assert p.expectation("x * (x > 1)") == pytest.approx(stats.norm.pdf(1), abs=tol)
    assert p.expectation(7) == pytest.approx(7, rel=1e-14)


def test_a_density_is_zero_past_its_mesh():
    p = normal(2, tol=1e-4)
    assert (p([50, 0]), p.log([50, 0]), p.current([50, 0]).tolist()) == (0, -np.inf, [0, 0])
    assert (p([]).shape, p.current([]).shape) == ((0,), (0, 2))
    assert "Density in 2D" in repr(p)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_probabilities(dim):
    p, cdf = normal(dim), stats.norm.cdf
    for condition, exact in {
        "x < 0.3": cdf(0.3),
        "x <= 0.11": cdf(0.11),  # along facets
        f"{SQUARES[dim]} < 1": stats.chi2.cdf(1, dim),
        "x < -1 or 0.2 < x < 0.7": cdf(-1) + cdf(0.7) - cdf(0.2),
        "x > 100": 0,
        lambda x: x > 1.5: cdf(-1.5),
    }.items():
        assert p.probability(condition) == pytest.approx(exact, abs=TOLS[dim] / 5), condition


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_distances_to_far_narrower_and_far_wider_gibbs_laws(dim):
    betas = [1e-3, 0.05, 0.5, 0.99, 1.7, 30, 1e4, 1e12]
    exact = [tv_of_variances(dim, beta) for beta in betas]
    assert normal(dim).tv_to_gibbs(betas) == pytest.approx(exact, abs=TOLS[dim] / 5)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_gibbs_law_is_its_own_nearest(dim):
    beta, tv = normal(dim).nearest_gibbs()
    assert (beta, tv) == (pytest.approx(1, abs=3 * TOLS[dim]), pytest.approx(0, abs=TOLS[dim] / 3))


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_nearest_gibbs_law_of_a_radial_density(dim):
    p = density_of(f"-({SQUARES[dim]})**2/4", dim, landscape=SQUARES[dim], radius=2.5)
    exact = optimize.minimize_scalar(
        lambda beta: radial_tv(lambda r: -(r**4) / 4, lambda r: -(r**2) / beta, dim), (1, 1.5), tol=1e-7
    )
    assert p.nearest_gibbs().tv == pytest.approx(exact.fun, abs=TOLS[dim] / 3)
    assert p.nearest_gibbs().beta == pytest.approx(exact.x, rel=math.sqrt(TOLS[dim]) / 3)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_a_density_with_a_jump(dim):
    tol, square = TOLS[dim] * (1, 10, 10)[dim - 1], SQUARES[dim]
    p = density_of(f"-({square}) + 2.3*({square} < 0.81)", dim, tol, landscape=square, radius=3)

    def log(r):
        return -(r**2) + 2.3 * (r < 0.9)

    total = radial_integral(lambda r: np.exp(log(r)), dim, [0.9])
    mean = radial_integral(lambda r: r**2 * np.exp(log(r)), dim, [0.9]) / total
    assert p.expectation(square) == pytest.approx(mean, abs=tol)
    for beta in (0.3, 1):
        exact = radial_tv(log, lambda r, beta=beta: -(r**2) / beta, dim, [0.9])
        assert p.tv_to_gibbs(beta) == pytest.approx(exact, abs=tol / 5)


def test_a_density_that_vanishes_outside_a_disc():
    p = density_of(lambda x, y: np.where(x**2 + y**2 < 2, 0, -np.inf), 2, 1e-6, landscape="x**2 + y**2")
    assert p([[0, 0], [3, 0]]) == pytest.approx([1 / (2 * math.pi), 0], rel=1e-7)
    assert p.log([3, 0]) == -np.inf
    assert p.tv_to_gibbs(5) == pytest.approx(math.exp(-2 / 5), abs=2e-7)


@quick
@given(st.integers(1, 2), st.floats(0.01, 5), st.floats(-6, 6), st.floats(-3, 3))
def test_distance_between_shifted_normal_laws_in_any_units(dim, shift, length, energy):
    length, energy = 10**length, 10**energy
    p, q = (
        gibbs(
            f"{energy}*(1e4 + ((x/{length} - {center})**2 + {'(y/L)**2' if dim == 2 else 0})/2)",
            energy,
            parameters={"L": length},
        )
        for center in (100, 100 + shift)
    )
    assert p.tv(q) == pytest.approx(2 * stats.norm.cdf(shift / 2) - 1, abs=2e-7)
    assert p.expectation("x/L") == pytest.approx(100, abs=1e-5)


@pytest.mark.parametrize("beta", [1e-4, 0.6])
def test_distance_between_meshes_of_different_scales(beta):
    p, q = normal(2, tol=1e-6), gibbs("(x**2 + y**2)/2", beta)
    assert [p.tv(q), q.tv(p)] == pytest.approx([tv_of_variances(2, beta)] * 2, abs=2e-7)
    assert p.tv(p) == pytest.approx(0, abs=1e-12)


def test_results_do_not_depend_on_the_order_of_calls():
    first, second = normal(2, tol=1e-4), normal(2, tol=1e-4)
    second.tv_to_gibbs([1e6, 1e-3]), second.probability("x < y**2"), second.expectation("exp(2*x)")
    assert first.nearest_gibbs() == second.nearest_gibbs()
    assert first.tv_to_gibbs(3) == second.tv_to_gibbs(3)
    assert first.expectation("x**2") == second.expectation("x**2")


def test_bad_questions_are_refused():
    p = normal(1, tol=1e-4)
    for call, message in [
        (lambda: p.tv_to_gibbs(0), "beta"),
        (lambda: p.tv_to_gibbs([1, np.nan]), "beta"),
        (lambda: p.tv_to_gibbs("1"), "beta"),
        (lambda: p.tv_to_gibbs([[1], [2, 3]]), "beta"),
        (lambda: p.probability("x"), "true or false"),
        (lambda: p.expectation("sqrt(x)"), "not finite"),
        (lambda: p.expectation("y"), "y"),
        (lambda: p.tv(3), "density"),
        (lambda: p.tv(normal(2, tol=1e-3)), "dim=1"),
        (lambda: density_of("-x**2", 1).nearest_gibbs(), "no landscape"),
        (lambda: density_of("-inf", 1), "is 0"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("function", ["1/(x - 0.3)**2", "exp(x**2)"])
def test_a_mean_that_does_not_exist_is_refused(function):
    with pytest.raises(ConvergenceError):
        normal(1, tol=1e-6).expectation(function)


@quick
@given(st.floats(-2, 2), st.floats(-2, 2), st.floats(-3, 0), st.floats(-2.5, 0))
def test_small_and_thin_regions_are_found(a, b, size, other):
    p, cdf, width, height = normal(2, tol=1e-6), stats.norm.cdf, 10**size, 10**other
    across, along = cdf(a + width) - cdf(a - width), cdf(b + height) - cdf(b)
    for condition, exact in {
        f"(x - {a})**2 + (y - {b})**2 < {width**2}": stats.ncx2.cdf(width**2, 2, a * a + b * b + 1e-30),
        f"abs(x - {a}) < {width} and {b} < y < {b + height}": across * along,
        f"not (x <= {a - width} or x >= {a + width}) and y > {b} and y < {b + height}": across * along,
    }.items():
        assert p.probability(condition) == pytest.approx(exact, abs=1e-6), condition


@quick
@given(st.floats(-3, 3))
def test_a_jump_anywhere_in_a_leaf_is_found(edge):
    assert normal(1).probability(lambda x: x < edge) == pytest.approx(stats.norm.cdf(edge), abs=2e-10)

"""The survey of a landscape, against known minima and level sets."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femhjb.functions.function import as_function
from femhjb.support.errors import InputError
from femhjb.survey import survey

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)

ROSENBROCK = "100*(y - x**2)**2 + (1 - x)**2"
MUELLER_BROWN = (
    "-200*exp(-(x-1)**2 - 10*y**2) - 100*exp(-x**2 - 10*(y-0.5)**2)"
    " - 170*exp(-6.5*(x+0.5)**2 + 11*(x+0.5)*(y-1.5) - 6.5*(y-1.5)**2)"
    " + 15*exp(0.7*(x+1)**2 + 0.6*(x+1)*(y-1) + 0.7*(y-1)**2)"
)


def look(landscape, temperature=1.0):
    return survey(as_function(landscape, name="landscape"), temperature)


@pytest.mark.parametrize(
    ("landscape", "temperature", "wells"),
    [
        (MUELLER_BROWN, 20, [(-0.558, 1.442), (0.623, 0.028), (-0.050, 0.467)]),
        (MUELLER_BROWN, 1e7, [(-0.558, 1.442), (0.623, 0.028), (-0.050, 0.467)]),
        (ROSENBROCK, 1, [(1, 1)]),
        ("10*abs(y - x**2) + (1 - x)**2", 1, [(1, 1)]),
        ("abs(x - 0.3) + abs(x + y) + 2*abs(z - y)", 1, [(0.3, -0.3, -0.3)]),
        ("Piecewise(((x + 3)**2 + 2, x < 0), (abs(x - 4)*11/4, True))", 500, [(4,), (-3,)]),
        ("min(x**2 + y**2 + 1, (x - 1000)**2 + (y - 377)**2)", 1, [(1000, 377), (0, 0)]),
        ("x**2 + y**2 - 9*exp(-((x - 1.3)**2 + (y + 0.7)**2)/0.0004)", 2, [(1.3, -0.7), (0, 0)]),
        ("cosh(x) + cosh(y - 40)", 1, [(0, 40)]),
        ("3*log(1 + (x - 2)**2 + y**2)", 1, [(2, 0)]),
        ("1e-12*x**2 - 100*exp(-x**2)", 1, [(0,)]),
        ("x**2 + sin(x)/x", 1, [(0,)]),
    ],
)
def test_finds_each_well_once_and_lowest_first(landscape, temperature, wells):
    np.testing.assert_allclose(look(landscape, temperature).wells.T, wells, atol=1e-3)


@seeded
@given(
    dim=st.integers(1, 3),
    length=st.sampled_from([1e-6, 1e-2, 1, 1e6]),
    energy=st.sampled_from([1e-20, 1, 1e9]),
    shift=st.sampled_from([0, 40, -1e4]),
    constant=st.sampled_from([0, 1e4, 1e8]),
    heat=st.sampled_from([0.1, 1, 1e4]),
)
def test_units_and_origin_do_not_matter(dim, length, energy, shift, constant, heat):
    centre = shift * np.array([1, -0.6, 0.3])[:dim]
    first, *others = (f"({name}/{length} - ({at}))" for name, at in zip("xyz", centre, strict=False))
    terms = [f"({first}**2 - 1)**2 + 0.3*{first} + {constant}", *(f"{other}**2" for other in others)]
    found = look(f"{energy}*({' + '.join(terms)})", heat * energy)
    expected = np.zeros((dim, 2))
    expected[0] = np.sort(np.roots([4, 0, -4, 0.3]))[[0, 2]]
    np.testing.assert_allclose(found.wells / length - centre[:, None], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("dim", "bowl", "temperature"), [(1, 0.1, 1e6), (2, 0.25, 2), (2, 0.25, 1e4), (3, 1, 1)]
)
def test_finds_the_whole_lattice_of_rastrigin(dim, bowl, temperature):
    found = look(" + ".join(f"{bowl}*{x}**2 - cos(2*pi*{x})" for x in "xyz"[:dim]), temperature)
    x = np.linspace(-50, 50, 200_000)
    rising = 2 * bowl * x + 2 * np.pi * np.sin(2 * np.pi * x) > 0
    count = (rising[1:] & ~rising[:-1]).sum() ** dim
    assert found.wells.shape == np.unique(found.wells.round(2), axis=1).shape == (dim, count)
    assert found.minimum == pytest.approx(-dim, abs=1e-10)
    assert (np.diff(found.depths) >= 0).all()


@pytest.mark.parametrize("square", ["x**2 + y**2", "x**2 + y**2 + z**2"])
def test_a_ring_gives_a_few_points_all_round(square):
    found = look(f"({square} - 1)**2")
    assert 12 <= len(found.depths) <= 48
    np.testing.assert_allclose(np.linalg.norm(found.wells, axis=0), 1, atol=1e-6)
    assert np.linalg.norm(found.wells.mean(axis=1)) < 0.2
    np.testing.assert_allclose(found.widths(0.04), 0.1, rtol=0.7)


@pytest.mark.parametrize("power", [1, 2, 4])
@pytest.mark.parametrize("level", [1e-6, 1, 1e6])
def test_widths_and_reach_of_a_power(power, level):
    found = look(f"abs(x - 2)**{power} + abs(y/5)**{power}")
    width = level ** (1 / power)
    assert found.widths(level) == pytest.approx([width], rel=0.2)
    farthest = 5 * width if power <= 2 else 626**0.25 * width
    assert farthest <= found.reach(np.array([2.0, 0.0]), level) <= 1.1 * farthest


def test_widths_stop_at_the_rim():
    np.testing.assert_allclose(look("(x**2 - 1)**2").widths(1e6), 1, rtol=0.6)


@pytest.mark.parametrize("level", [1e-6, 1e-2, 1, 40, 1e3, 1e6])
@pytest.mark.parametrize("centre", [(1, 1), (0, 0), (30, -4)])
def test_reach_follows_a_curved_valley(level, centre):
    angle = np.linspace(0, 2 * np.pi, 20_001)
    x = 1 + math.sqrt(level) * np.cos(angle)
    y = x**2 + math.sqrt(level) * np.sin(angle) / 10
    farthest = np.hypot(x - centre[0], y - centre[1]).max()
    assert farthest <= look(ROSENBROCK).reach(np.array(centre), level) <= 1.1 * farthest


def test_reach_of_logarithmic_growth():
    found = look("2*log(1 + x**2 + y**2)")
    assert 1 <= found.reach(np.zeros(2), 400) / math.exp(100) <= 1.1
    assert found.reach(np.zeros(2), 1e6) == math.inf


@seeded
@given(seed=st.integers(0, 10**6))
def test_random_landscapes_agree_with_a_dense_grid(seed):
    rng = np.random.default_rng(seed)
    dents = zip(rng.uniform(1, 5, 5), rng.uniform(1, 30, 5), *rng.uniform(-2.5, 2.5, (2, 5)), strict=True)
    terms = "".join(f" - {h}*exp(-{k}*((x - ({a}))**2 + (y - ({b}))**2))" for h, k, a, b in dents)
    f = as_function("(x**2 + y**2)/2" + terms, name="landscape")
    points = np.mgrid[-7:7:500j, -7:7:500j]
    values, found = f(points), survey(f, 1.0)
    assert values.min() - 0.05 <= found.minimum <= values.min()
    assert np.abs(f.with_gradient(found.wells)[1]).max() < 1e-4
    centre, level = rng.normal(size=2), rng.uniform(0.5, 12)
    farthest = np.linalg.norm(points[:, values <= found.minimum + level].T - centre, axis=1).max()
    assert farthest <= found.reach(centre, level) <= 1.1 * (farthest + 0.04)


def test_a_scalar_callable_may_overflow_far_out():
    found = look(lambda x, y: math.cosh(x - 1) + math.exp(y * y))
    np.testing.assert_allclose(found.wells.T, [(1, 0)], atol=1e-5)


@pytest.mark.parametrize(
    ("landscape", "cause"),
    [
        *(
            (f, "is unbounded below")
            for f in ("x", "-x**2", "x**2 - 0.1*x**3", "x**2 - 1e-6*x**4", "x**2 - exp(x)")
        ),
        *(
            (f, "is unbounded below")
            for f in ("x**2 + y", "(y - x**2)**2 - x", "x**2 + y**2 + z**2 - x*y*z/99")
        ),
        ("x**2 + 0*y", r"flat along the direction \(0, -?1\)"),
        ("(x - 0.3*y)**2", r"flat along the direction \(-?0.287, -?0.958\)"),
        *(
            (f, "is flat")
            for f in ("x**2 - 0.6*x*y + 0.09*y**2", "(x*y - 1)**2", "abs(x - y/3) + z**2", "exp(x)")
        ),
        *(
            (f, "is bounded")
            for f in ("-exp(-x**2)", "sin(x)", "3 + 0*x", "sin(x)*cos(y)", "-9/sqrt(1 + x**2)")
        ),
    ],
)
def test_refuses_a_landscape_that_does_not_confine(landscape, cause):
    with pytest.raises(InputError, match=f"{cause}.*no stationary law on the whole space"):
        look(landscape)


@pytest.mark.parametrize(
    "landscape",
    ["log(x)", "sqrt(x)", "1/x", "x - log(x)", "x**2 + sqrt(y)", "x**2 + 1/(x - 0.3)", "x**2 + 1/x**2"],
)
def test_refuses_a_landscape_that_is_not_finite(landscape):
    with pytest.raises(InputError, match="finite"):
        look(landscape)


def test_a_fall_that_overflows_is_unbounded():
    with pytest.raises(InputError, match="unbounded below"):
        look(lambda x: x * x - math.exp(x))


@pytest.mark.parametrize(
    "shape",
    [
        "R - D*exp(-S)",
        "R - D/(1 + S)",
        "R - D*max(0, 1 - S)",
        "R + cos(5*x) - D*exp(-S)",
        "-log(exp(-R) + 1e-12*exp(-S))",
        "min(R, S + 3)",
    ],
)
@pytest.mark.parametrize("seed", range(6))
def test_a_formula_hides_no_narrow_turned_well_far_away(shape, seed):
    rng, dim = np.random.default_rng(seed), seed % 3 + 1
    centre, widths = rng.uniform(8, 40, dim) * rng.choice([-1, 1], dim), 10 ** rng.uniform(-2.5, -1, dim)
    turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    offsets = [f"({x} - ({a}))" for x, a in zip("xyz", centre, strict=False)]
    terms = (f"({h})*{offsets[i]}*{offsets[j]}" for (i, j), h in np.ndenumerate(turn / widths**2 @ turn.T))
    parts = {"S": " + ".join(terms), "R": " + ".join(f"{x}^2" for x in "xyz"[:dim]), "D": centre @ centre + 5}
    found = look(shape.translate({ord(name): f"({part})" for name, part in parts.items()}))
    assert np.linalg.norm(found.wells.T - centre, axis=1).min() < widths.max()

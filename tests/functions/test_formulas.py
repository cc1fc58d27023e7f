import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from femhjb.functions.formulas.operations import DEFINITIONS, OPERATIONS
from femhjb.functions.function import as_function, require_finite
from femhjb.support.errors import InputError

POINTS = np.random.default_rng(0).uniform(-2, 2, (2, 200))
x, y = POINTS
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def read(source, **options):
    return as_function(source, name="f", **options)


SPELLINGS = {
    " -x^2 + .3 * y^2\r\n": -(x**2) + 0.3 * y**2,
    "2^x^2": 2 ** (x**2),
    "2x + 3(y+1) - (x-1)(x+1) + x y + x(y+1)": 2 * x + 3 * (y + 1) - (x**2 - 1) + x * y + x * (y + 1),
    "3x^2y + 2sin(x)cos(y) + 2e-3x + 2e^x": 3 * x**2 * y
    + 2 * np.sin(x) * np.cos(y)
    + 0.002 * x
    + 2 * np.exp(x),
    "np.exp(x) + math.cos(math.pi*y) + numpy.arctan(x)": np.exp(x) + np.cos(np.pi * y) + np.arctan(x),
    "ln(1 + X²) − 2πY × x⁻¹ ÷ 4": np.log(1 + x**2) - np.pi * y / x / 2,
    "√(x²+y²) + [x+1]^{2} + x.^2.*y": np.hypot(x, y) + (x + 1) ** 2 + x**2 * y,
    "2|x| + ||y| - 1|": 2 * abs(x) + abs(abs(y) - 1),
    "f(x, y) = x  # tilt\n + 01*y \\\n + 1_000": x + y + 1000,
    "lambda x, y: x if y > 0 else -x": x * np.sign(y),
    "-1 < x ≤ y": (x > -1) & (x <= y),
    "x > 0 & y > 0 | x < -1": (x > 0) & (y > 0) | (x < -1),
    "~(x > 0) && |y| < 1 || not x != 5": (x <= 0) & (abs(y) < 1),
    "(x > 0) + (y > 0) - (x >= y)": 1.0 * (x > 0) + (y > 0) - (x >= y),
    "Piecewise((x, x < 0), (y, y < 0), (2, True))": np.select([x < 0, y < 0], [x, y], 2),
    "np.where(x < y, Max(x, y, 0), min([x, 1]))": np.where(x < y, np.maximum(y, 0), np.minimum(x, 1)),
    "erf(x) + log(2 + y, 10) + x % 1 + y // 1": special.erf(x) + np.log10(2 + y) + x % 1 + y // 1,
    "Log[2, 4 + x^2] + Log[3,4+y] + Log[5 + x]": np.log2(4 + x**2)
    + np.log(4 + y) / np.log(3)
    + np.log(5 + x),
    "ArcTan[x, y] + ArcTan[x] + ArcCot[y]": np.arctan2(y, x) + np.arctan(x) + np.arctan(1 / y),
    "Piecewise[{{x, x < 0}}] + Piecewise[{{1, y < 0}, {2, y < 1}}, 3]": x * (x < 0) + 1 + (y > 0) + (y > 1),
    "Piecewise[(x, x < 0), (1, True)] + log[y + 3, 2]": np.where(x < 0, x, 1) + np.log2(y + 3),
    "V[q_, p_] := 1.5*^-1 q (* tilt *) + Clip[p, {0, 1}]": 0.15 * x + y.clip(0, 1),
    "If[x > 0 && !(y > 0), 2, Boole[y > 1]] + UnitStep[x]": 2 * (x > 0) * (y <= 0) + (y > 1) + (x >= 0),
    "step(x) + step(0) + delta(floor(y)) + select(step(y), 2, 3)": 4 + (x > 0) + (y // 1 == 0) - (y > 0),
    "k*r^2 + r; r = d - 1; d = 2*x; k = 3;": 3 * (2 * x - 1) ** 2 + 2 * x - 1,
    "e*u² + step*step(y); e = 1e-3; u = cube(x); step = recip(4)": 1e-3 * x**6 + (y > 0) / 4,
    "FUNC=sqrt2*x + pi_2*ln2": 2**0.5 * x + np.pi / 2 * np.log(2),
    "a = 2; % 1 width\n% more\nr = x - a;\nV = r^2;": (x - 2) ** 2,
    "f = @(q, p) q.^2 ... kinetic\n - 1./p;  % energy": x**2 - 1 / y,
    "@(u, v) (u ~= 1).*rem(v, 0.3) + fix(u) + round(v)": np.fmod(y, 0.3) + np.trunc(x) + np.round(y),
    "k = 2; @(x) k*x(1).^2 - x(:, 2)": 2 * x**2 - y,
    "@(X, v) X - v.^-2 + 2.^X": x - y**-2.0 + 2**x,
    "x.^2 + y.^2 % a bowl; 2D": x**2 + y**2,
    "x^2 // 1 + x^2 // 0.5 # 1//2 &": x**2 // 1 + x**2 // 0.5,
    "x\u00a0+\u2060 2\u2062y\u200e": x + 2 * y,
    "abs(x)**2.5 + y**-3 + abs(x)**0.3 + x**0": abs(x) ** 2.5 + y**-3.0 + abs(x) ** 0.3 + 1,
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_formulas_as_people_type_them(text):
    values = read(text)(POINTS)
    assert values.dtype == float
    assert_allclose(values, SPELLINGS[text], rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("x**", "lacks a value"),
        ("1/2x", "ambiguous"),
        ("1/2(x+1)", "ambiguous"),
        ("e^2x", "ambiguous"),
        ("|2|x|-1|", "operator is missing"),
        ("x^2\ny^2", "operator is missing"),
        ("1 000*x", "operator is missing"),
        ("0,5*x", "with a point"),
        ("exp(-0,5*x)", "with a point"),
        ("log(x^2+1,5)", "with a point"),
        ("max(x, 0,5)", "with a point"),
        ("1//2*x", "fraction"),
        ("x^4//4 - (3 // 2)x", "fraction"),
        ("(x + 1) // N", "comment starts"),
        ("x // Abs", "brackets"),
        ("log(2, x)", "base comes last"),
        ("Log(b, 1 + x^2)", "base comes last"),
        ("log[2](x)", "base or an index"),
        ("sqrt[3]{x}", "base or an index"),
        ("2 #^2 &", "Mathematica"),
        ("x.^2.^3", "from the left|MATLAB"),
        ("x.^2 % 3", "mod"),
        ("x.^2 % pi + 1", "mod"),
        ("@(x, y) [x -y]", "vector"),
        ("@(y, x) x", "in order"),
        ("@(a, b, c, d) a", "do not match"),
        ("@(q) q*x", "not one of its arguments"),
        ("@(x) x(1) + x", "index"),
        ("@(q, t) q*t", "not a variable"),
        ("x; y", "2 results"),
        ("V = x; W = y", "2 results"),
        ("x^2; x = 3", "other than x"),
        ("a; a = b; b = a + x", "by itself"),
        ("a = 1; a = 2; a*x", "already"),
        ("g = @(s) s^2; g(x)", "has arguments"),
        ("delta*x", "parameter"),
        (";", "empty"),
        ("xy", r"x\*y"),
        ("sin x", "brackets"),
        ("sin^2(x)", "brackets"),
        ("x[0]", "index"),
        ("x(1)", "index"),
        ("x1 + x2", "coordinates are"),
        ("y = x^2", "right-hand side"),
        ("k*x", "parameters="),
        ("sqr(x)", "'sqrt'"),
        ("x*t", "not a variable"),
        ("x & y", "comparisons"),
        ("sin(x", "missing"),
        ("Piecewise((x < 0, x), (True, 1))", "value, condition"),
        ("x.real", "attributes"),
        ("open('x')", "no function"),
        ("9**9**9**9", "not a finite"),
        pytest.param("(" * 5000 + "x", "nesting", id="brackets"),
        pytest.param("-" * 5000 + "x", "nesting", id="signs"),
        pytest.param("x+" * 2500 + "x", "terms", id="terms"),
        pytest.param("x+" * 40_000 + "x", "terms", id="many terms"),
        pytest.param("x" + " " * 100_000, "characters", id="length"),
    ],
)
def test_unclear_formulas_are_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


PIECES = (
    "x y 2 0 .5 e pi + - * / ^ % ( ) ( ) [ ] | , < == & ~ ² sin log max where Piecewise if else not = inf"
    " ; r r= @(r) @(x) Log[ Piecewise[{{ }} ! // .^ #"
)


@settings(seeded, max_examples=1500)
@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n"]), max_size=9).map("".join) | st.text(max_size=9))
def test_any_text_is_read_or_refused(text):
    try:
        function = read(text, dim=2)
        values, gradient = function.with_gradient(POINTS)
    except InputError as error:
        assert len(str(error)) > 20
    else:
        assert_array_equal(values, function(POINTS))
        assert gradient.shape == POINTS.shape and function.switches(POINTS).shape[1:] == x.shape


CALLS = [(name, len(operation.partials)) for name, operation in OPERATIONS.items()] + list(DEFINITIONS)


@pytest.mark.parametrize(
    ("name", "count"), [call for call in CALLS if not call[0].startswith(("logical", "ite", "Arc"))]
)
def test_each_derivative_rule_matches_differences(name, count):
    function = read(f"{name}({', '.join(['x*y/2 + 0.3', 'x - y/3', 'y + 1'][:count])})", dim=2)
    values, gradient = function.with_gradient(POINTS)
    slopes = (
        np.array([function(POINTS + h) - function(POINTS - h) for h in 1e-7 * np.eye(2)[:, :, None]]) / 2e-7
    )
    defined = np.isfinite(values)
    assert defined.sum() > 10
    assert_allclose(gradient[:, defined], slopes[:, defined], rtol=1e-5, atol=1e-7)


X, Y = sympy.symbols("x y", real=True)
EXPRESSIONS = st.recursive(
    st.sampled_from([X, Y, sympy.Float(0.1) * 3, sympy.Integer(-2), sympy.E]),
    lambda parts: st.builds(
        lambda combine, a, b: combine(a, b),
        st.sampled_from(
            [
                lambda a, b: a + b,
                lambda a, b: a - 3 * b,
                lambda a, b: a * b,
                lambda a, b: a / (1 + b**2),
                lambda a, b: sympy.sin(a) * b**3,
                lambda a, b: sympy.log(sympy.exp(sympy.tanh(a)) + 2 * sympy.cosh(sympy.cos(b))),
                lambda a, b: sympy.Piecewise((a, X < Y), (b, True)),
            ]
        ),
        parts,
        parts,
    ),
    max_leaves=5,
)


@settings(seeded, max_examples=50)
@given(EXPRESSIONS)
def test_values_and_gradients_agree_with_sympy(expression):
    values, gradient = read(expression, dim=2).with_gradient(POINTS)
    exact = sympy.lambdify((X, Y), [expression, expression.diff(X), expression.diff(Y)])(x, y)
    for found, wanted in zip((values, *gradient), exact, strict=True):
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


def test_sympy_keeps_every_digit_and_its_own_e():
    assert read((0.1 + 0.2) * X)(np.ones(1)) == 0.1 + 0.2
    assert read(sympy.E * X, parameters={"E": 5})(np.ones(1)) == np.e
    assert_array_equal(read((X > 0) & ~sympy.Eq(Y, 1))(POINTS), x > 0)


@pytest.mark.parametrize(
    ("text", "point", "value", "gradient"),
    [
        ("sqrt(x**2 + y**2) + 3*x", (0, 0), 0, (3, 0)),
        ("(x**2 + y**2)**1.5 + y", (0, 0), 0, (0, 1)),
        ("Piecewise((sqrt(x), x > 0), (x*y, True))", (-1, 2), -2, (2, -1)),
        ("sqrt(max(x, 0)) + y", (-1, 2), 2, (0, 1)),
        ("log(cosh(x))", (-1e4,), 1e4 - np.log(2), (-1,)),
        ("log(1 + exp(x)) + log1p(e^y)", (1e4, -1e4), 1e4, (1, 0)),
        ("-log(exp(-x**2) + 2*exp(-(x - 1)**2))", (101,), 1e4 - np.log(2), (200,)),
        ("1/(1 + exp(x))", (1e4,), 0, (0,)),
    ],
)
def test_gradients_are_finite_where_the_function_is(text, point, value, gradient):
    found, slope = read(text).with_gradient(np.array(point, float))
    assert_allclose([found, *slope], [value, *gradient], rtol=1e-14)


def test_a_long_sum_of_gaussians():
    centres = np.random.default_rng(1).uniform(-2, 2, (900, 2))
    function = read(" + ".join(f"exp(-(x - {a})**2 - (y - {b})**2)" for a, b in centres))
    offsets = POINTS - centres[:, :, None]
    terms = np.exp(-(offsets**2).sum(axis=1, keepdims=True))
    values, gradient = pickle.loads(pickle.dumps(function)).with_gradient(POINTS)
    assert_allclose(values, terms.sum(axis=(0, 1)))
    assert_allclose(gradient, (-2 * offsets * terms).sum(axis=0))


def test_parameters_win_over_built_in_names():
    function = read(
        "beta*x + gamma(y) + E - lambda^2", parameters={"beta": 2, "gamma": 3, "E": 4, "lambda": -5}
    )
    assert_allclose(function(POINTS), 2 * x + 3 * y - 21)


def test_dimension_variables_and_broadcasting():
    function = read("y*u + t", extra=("t", "u"))
    assert (function.dim, function.variables) == (2, {"y", "u", "t"})
    u = np.arange(3.0)[:, None]
    assert_allclose(function(POINTS, u=u, t=2, u1=0), y * u + 2)
    assert_array_equal(read(7)(POINTS, u=u), np.full((3, 200), 7.0))
    assert not np.shares_memory(read("x")(POINTS), POINTS)
    assert read("f(x, y) = x").dim == read("x + 0*y").dim == read(read("x"), dim=2).dim == 2
    assert read("x*y").with_gradient(np.ones((2, 3, 9000)))[1].sum() == 2 * 3 * 9000
    assert read("x*y").with_gradient(np.empty((2, 0)))[1].shape == (2, 0)
    with pytest.raises(InputError, match="not a variable"):
        read(function)


def test_switches_mark_the_kinks_in_space():
    assert read("x**2 + abs(y)**2").switches(POINTS).shape == (0, 200)
    rows = read("|x - 1| + max(x, y) + (y < 1)*|x - 1| + abs(u - x)", extra=("u",)).switches(POINTS)
    assert_array_equal(rows, [x > 1, x < y, y < 1])


def test_a_value_that_is_not_finite_is_returned_and_can_be_placed():
    points = np.array([[1.0, -2.0, -3.0], [0.0, 0.5, 0.0]])
    values = read("log(x) + y")(points)
    with pytest.raises(InputError, match=r"f is not finite at x = -2, y = 0\.5"):
        require_finite(values, points, "f")


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("And(x > 0, y < 1, x < y)", (x > 0) & (y < 1) & (x < y)),
        ("sympy.Or(x > 1, Not(y > 0))", (x > 1) | (y <= 0)),
        ("Piecewise((x, And(x > 0, y > 0)), (0, True))", x * ((x > 0) & (y > 0))),
    ],
)
def test_logic_may_be_written_as_functions(text, truth):
    assert_array_equal(as_function(text, name="f", dim=2)(POINTS), truth)


@pytest.mark.parametrize(
    "text", ["And(x, y)", "And(x > 0,1, y > 0)", "x > 0 And (y > 0)", "Not(x > 0, y > 0)"]
)
def test_doubtful_logic_is_refused(text):
    with pytest.raises(InputError):
        as_function(text, name="f", dim=2)


def test_arguments_by_position_leave_time_controls_and_parameters_their_meaning():
    function = read("@(t, q, k, p, u) t + k*q - p*u", dim=2, extra=("t", "u"), parameters={"k": 3})
    assert_allclose(pickle.loads(pickle.dumps(function))(POINTS, t=1, u=2), 1 + 3 * x - 2 * y)
    assert (read("@(q) q").dim, read("@(q, p) q").dim, read("@(p) p(3)").dim) == (1, 2, 3)
    for text, cause in ("@(r) r", "List them all"), ("@(u, v) v", "control"), ("k*x; k = 1", "already"):
        with pytest.raises(InputError, match=cause):
            read(text, dim=2, extra=("u",), parameters={"k": 3})


def test_definitions_are_shared_and_not_written_out():
    text = "; ".join(["a0", *(f"a{i} = (a{i + 1} + a{i + 1})/2" for i in range(300)), "a300 = x*y"])
    assert_allclose(read(text).with_gradient(POINTS)[1], [y, x])

"""What ControlProblem takes, gives back and refuses."""

import dataclasses
import json
import math
import pickle

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

from femhjb.problems.control import Actions, ControlProblem
from femhjb.support.errors import InputError

PLAIN = {"drift": ["u"], "volatility": 1, "cost": "x**2 + u**2", "controls": (-1, 1)}
RICH = {
    "drift": ["u1 - x", "k*u2*t"],
    "volatility": [[1, 0, "u1"], ["x", 2, 0]],
    "reward": "-u1**2 - y",
    "controls": Actions([(0, 1), (2, 3)]),
    "horizon": 2,
    "terminal": "x*y",
    "exit_value": "t",
    "parameters": {"k": 3},
}
POINTS = np.array([[0.5, -1.0], [2.0, 0.25]])


def test_coefficients_under_a_given_control():
    (x, y), u = POINTS, np.array([[0.0, 2.0], [1.0, 3.0]])
    cost, drift, diffusion = ControlProblem(**RICH).hamiltonian(POINTS, t=0.5).under(u)
    assert_allclose(cost, u[0] ** 2 + y)
    assert_allclose(drift, [u[0] - x, 1.5 * u[1]])
    assert_allclose(diffusion, np.array([[1 + u[0] ** 2, x], [x, x**2 + 4]]) / 2)


def test_defaults_and_properties():
    plain, rich = ControlProblem(**PLAIN), ControlProblem(**RICH)
    names = ("dim", "discount", "sign", "isotropic", "autonomous", "control_names")
    assert [getattr(plain, name) for name in names] == [1, 1, 1, True, True, ("u",)]
    assert [getattr(rich, name) for name in names] == [2, 0, -1, False, False, ("u1", "u2")]
    with pytest.raises(dataclasses.FrozenInstanceError):
        plain.discount = 2


@pytest.mark.parametrize(
    "arguments", [PLAIN, RICH, PLAIN | {"controls": (0, math.inf), "volatility": [1, "u"]}]
)
def test_plain_data_pickle_and_repr_give_the_problem_back(arguments):
    problem = ControlProblem(**arguments)
    data = problem.arguments()
    assert ControlProblem(**json.loads(json.dumps(data))).arguments() == data
    assert pickle.loads(pickle.dumps(problem)).arguments() == data
    assert f"drift={data['drift']!r}" in repr(problem)


def test_replace_changes_arguments_and_parameters():
    problem = ControlProblem(**RICH).replace(k=5, cost="y", exploration=0)
    cost, drift, _ = problem.hamiltonian(POINTS, t=1).under(np.array([[0.0, 0.0], [1.0, 1.0]]))
    assert_allclose([cost, drift[1]], [POINTS[1], [5, 5]])
    assert problem.exploration == 0
    assert ControlProblem(**PLAIN).replace(horizon=1).replace(horizon=None).terminal is None
    with pytest.raises(InputError, match="Did you mean 'discount'"):
        problem.replace(discont=1)


def test_every_form_of_function_gives_the_same_hamiltonian():
    x, u = sympy.symbols("x u")
    forms = [
        {"drift": ["sin(u)"], "cost": "x**2 + u**2"},
        {"drift": sympy.Matrix([sympy.sin(u)]), "cost": x**2 + u**2, "volatility": np.eye(1)},
        {"drift": lambda u: math.sin(u), "cost": lambda x, u: x**2 + u**2, "controls": np.array([-1, 1])},
    ]
    problems = (ControlProblem(**PLAIN | form) for form in forms)
    first, *others = (p.hamiltonian(POINTS[:1]).respond(POINTS[1:], POINTS[0]).value for p in problems)
    assert_allclose(others, [first, first], atol=1e-13)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": "x"}, "either cost"),
        ({"cost": None}, "either cost"),
        ({"cost": "t*u"}, "horizon"),
        ({"cost": "u1"}, "u1"),
        ({"cost": "y"}, "y"),
        ({"discount": 0}, "horizon"),
        ({"discount": -1}, "-1"),
        ({"exploration": math.nan}, "nan"),
        ({"horizon": 0}, "positive"),
        ({"terminal": "x"}, "horizon"),
        ({"horizon": 1, "terminal": "u"}, "u"),
        ({"drift": []}, "1 to 3"),
        ({"drift": [0] * 4}, "1 to 3"),
        ({"drift": [0, 0], "volatility": [1, 1]}, "2 rows"),
        ({"drift": [0, 0], "volatility": [[1, 0], [1]]}, "equal length"),
        ({"controls": (1, 0)}, "Swap"),
        ({"controls": (1, 1)}, "Actions"),
        ({"controls": [0, 1, 2]}, "Actions"),
        ({"controls": [(0, 1)] * 3}, "one or two"),
        ({"controls": "01"}, "interval"),
        ({"parameters": {"cost": 1}}, "another name"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        ControlProblem(**PLAIN | changes)


@pytest.mark.parametrize("values", [[], 3, "ab", [1, 1.0], [math.inf], [(1, 2), 3], [(1, 2, 3)]])
def test_bad_actions_are_refused(values):
    with pytest.raises(InputError, match=r"[Aa]ction"):
        Actions(values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost": "1/(x + 1)"}, "cost.*x = -1"),
        ({"drift": ["u*log(x)"]}, "drift.*x = -1"),
        ({"volatility": "sqrt(u + 0.5)"}, "volatility.*u = -0"),
        ({"cost": "1/u", "controls": Actions([1, 0])}, "cost.*u = 0"),
    ],
)
def test_a_coefficient_that_is_not_finite_is_named_with_its_place(changes, message):
    with pytest.raises(InputError, match=message):
        ControlProblem(**PLAIN | changes).hamiltonian(POINTS[:1]).respond(POINTS[1:], POINTS[0])


def test_only_a_default_discount_follows_the_horizon():
    endless = ControlProblem(drift=["u"], volatility=1, cost="x**2", controls=(-1, 1))
    finite = endless.replace(exploration=0.5).replace(horizon=2)
    assert (endless.discount, finite.discount, finite.replace(horizon=None).discount) == (1, 0, 1)
    assert endless.replace(discount=1).replace(horizon=2).discount == 1

import dataclasses
import json
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from femhjb.problems.temperature import TemperatureControl
from femhjb.support.errors import InputError
from femhjb.support.validation import integer

POINTS, GRADIENT = np.random.default_rng(0).normal(size=(2, 2, 6))
CURVATURE = np.array([-3.0, -0.2, 0.0, 1e-9, 0.5, 4.0])
x, y = POINTS
DRIFT = -np.array([2 * x + y, x])
FIRST_ORDER = x**2 + x * y + (DRIFT * GRADIENT).sum(axis=0)


def hamiltonian(**options):
    return TemperatureControl("x**2 + x*y", **options).hamiltonian(POINTS)


def test_the_response_is_the_soft_minimum_over_temperatures():
    mass, moment = integrate.quad_vec(lambda u: np.outer([1, u], np.exp(-u * CURVATURE / 0.3)), 0.1, 1)[0]
    soft = hamiltonian(exploration=0.3)
    response = soft.respond(GRADIENT, CURVATURE)
    assert_allclose(response.value, FIRST_ORDER - 0.3 * np.log(mass))
    assert_allclose(response.drift, DRIFT)
    assert_allclose(response.diffusion, moment / mass)
    assert_allclose(soft.policy(GRADIENT, CURVATURE).mean, moment / mass)


def test_bang_bang_and_constant_temperature_have_no_entropy():
    classical = hamiltonian(exploration=0).respond(GRADIENT, CURVATURE)
    assert_allclose(classical.value, FIRST_ORDER + np.minimum(0.1 * CURVATURE, CURVATURE))
    constant = hamiltonian(temperature_range=(0.4, 0.4)).respond(GRADIENT, CURVATURE)
    assert_allclose(constant.value, FIRST_ORDER + 0.4 * CURVATURE)
    assert_allclose(constant.diffusion, 0.4)


@pytest.mark.parametrize("where", [slice(1, 4), np.array([4, 0]), CURVATURE > 0])
def test_a_response_at_some_of_the_points(where):
    whole = hamiltonian().respond(GRADIENT, CURVATURE)
    some = hamiltonian().respond(GRADIENT[:, where], CURVATURE[where], where)
    for found, wanted in zip(some, whole, strict=True):
        assert_allclose(found, wanted[..., where])


def test_coefficients_under_a_given_temperature():
    response = hamiltonian().under(np.abs(POINTS[:1]))
    assert_allclose(np.vstack(response), [x**2 + x * y, *DRIFT, np.abs(x)])


def test_replace_changes_arguments_and_parameters():
    problem = TemperatureControl("x**2 + tilt*x", parameters={"tilt": 0})
    changed = problem.replace(tilt=0.3, exploration=0)
    assert (changed.exploration, changed.parameters, problem.parameters) == (0, {"tilt": 0.3}, {"tilt": 0})
    assert_allclose(changed.landscape(POINTS[:1]), x**2 + 0.3 * x)
    assert problem.replace(landscape="x**2 + y**2").dim == 2
    for wrong, right in (("tlit", "tilt"), ("exploraton", "exploration")):
        with pytest.raises(InputError, match=f"Did you mean '{right}'"):
            problem.replace(**{wrong: 1})


def test_a_problem_is_frozen_plain_data():
    problem = TemperatureControl("k*x**2", dim=2, gradient=("2*k*x", 0), parameters={"k": np.float32(2)})
    for copy in (
        pickle.loads(pickle.dumps(problem)),
        TemperatureControl(**json.loads(json.dumps(problem.arguments()))),
    ):
        assert repr(copy) == repr(problem)
        assert_allclose(copy.hamiltonian(POINTS).under(POINTS).drift, [-4 * x, 0 * y])
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.discount = 2


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"temperature_range": (1, 0.1)}, "Swap"),
        ({"temperature_range": (0, 1)}, "positive number, not 0"),
        ({"temperature_range": (1, math.inf)}, "not inf"),
        ({"temperature_range": 0.5}, "pair"),
        ({"temperature_range": "12"}, "pair"),
        ({"discount": 0}, "discount"),
        ({"discount": "1"}, "not '1'"),
        ({"discount": [1, 2]}, r"not \[1, 2\]"),
        ({"exploration": -1}, "non-negative"),
        ({"exploration": math.nan}, "not nan"),
        ({"exploration": True}, "not True"),
        ({"dim": 1.5}, "whole number from 1 to 3"),
        ({"parameters": {"x": 1}}, "a variable"),
        ({"parameters": {"discount": 1}}, "an argument"),
        ({"parameters": {"a b": 1}}, "one word"),
        ({"parameters": [1]}, "map names"),
    ],
)
def test_bad_arguments_are_refused(wrong, cause):
    with pytest.raises(InputError, match=cause):
        TemperatureControl("x**2", **wrong)


def test_a_count_may_be_written_as_a_float():
    assert [repr(integer("paths", count)) for count in (1e3, np.int64(1000))] == ["1000", "1000"]


def test_a_landscape_that_is_not_finite_names_the_point():
    with pytest.raises(InputError, match="not finite at x = -1"):
        TemperatureControl("log(x)").hamiltonian(np.array([[1.0, -1.0]]))

import itertools
import math

import numpy as np
import pytest
from skfem import MeshLine

import femhjb
from femhjb.adaptive.discrete import DiscreteSolution, solve_stationary
from femhjb.adaptive.estimate import ErrorEstimate
from femhjb.adaptive.loop import Unsolved, refine_until
from femhjb.adaptive.marking import bisections, next_mesh
from femhjb.adaptive.norm import ErrorNorm
from femhjb.adaptive.options import Options
from femhjb.adaptive.pair import WarmStart
from femhjb.domain.bounded import Bounded
from femhjb.domain.whole_space import WholeSpace
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.hjb.scheme import Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.mesh.geometry import Geometry

PROBLEM = femhjb.ControlProblem("-x", 1, cost="x**2", controls=femhjb.Actions([0]))
BALL = WholeSpace(np.zeros(1), 2.0)
START = WarmStart.cold(PROBLEM, femhjb.ball(1, 4, 1), 2)
TOL = 1e-3


def run(fields, **options):
    """The loop, with an estimator that blames the first cell and takes the rest from ``fields``."""

    def estimator(pair):
        blame = 1.0 * (np.arange(pair.geometry.cells) == 0)
        return ErrorEstimate(pair.geometry.cells, 0.0, blame)._replace(**fields(pair))

    options = Options(True, 10_000, False)._replace(**options)
    return refine_until(Unsolved(START, BALL, 3, TOL), estimator, TOL, options, "thing")


def errors(*values):
    sequence = itertools.chain(values, itertools.repeat(values[-1]))
    return lambda _: {"error": next(sequence)}


def test_it_refines_until_the_tolerance_is_met():
    outcome = run(errors(math.inf, 0.1, TOL))
    sizes = [each.unknowns for each in outcome.history]
    assert not outcome.failure and len(sizes) == 3 and sizes == sorted(set(sizes))


def test_the_first_result_stands_if_nothing_is_enforced():
    assert run(errors(0.5), enforced=False).require(lambda _, found: found.result) == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "stopped helping"), ({"adapt": False}, "adapt=False"), ({"max_unknowns": 30}, "more than 30")],
)
def test_a_failure_names_its_cause_and_keeps_the_best(options, cause):
    with pytest.raises(femhjb.ConvergenceError, match=f"thing did not reach tol=0.001: .*{cause}") as caught:
        run(errors(0.01, 0.02), **options).require(lambda _, found: found.error)
    assert caught.value.best == 0.01


def test_a_first_mesh_over_the_limit_is_not_solved():
    outcome = run(errors(0), max_unknowns=5)
    assert "from the start" in outcome.failure and outcome.best is None and not outcome.history


@pytest.mark.parametrize(("kind", "cause"), [(MemoryError, "memory ran out"), (NewtonError, "solver failed")])
def test_an_exception_ends_it_with_the_best_so_far(kind, cause):
    def fields(pair):
        if pair.geometry.cells > 8:
            raise kind("no")
        return {"error": 0.1}

    outcome = run(fields)
    assert cause in outcome.failure and outcome.best[1].error == 0.1


@pytest.mark.parametrize(
    "fields", [lambda _: {"reach": 20.0}, lambda pair: {"truncation": 20 / BALL.reach(pair.geometry)}]
)
def test_the_mesh_grows_as_far_as_the_estimator_asks(fields):
    outcome = run(fields)
    assert not outcome.failure and 20 <= BALL.reach(outcome.best[0].geometry) < 40


@pytest.mark.parametrize("fields", [{"reach": math.inf}, {"truncation": 1e9}])
def test_endless_growth_ends_with_no_result(fields):
    outcome = run(lambda _: fields)
    assert "may be infinite" in outcome.failure and outcome.best is None


@pytest.mark.parametrize("additive", [False, True])
def test_worse_cells_are_halved_more_often(additive):
    indicators = np.geomspace(1e-9, 1, 50)
    few, many = (bisections(indicators, additive, reduction, 2, 4) for reduction in (3, 100))
    assert (np.diff(many) >= 0).all() and (many >= few).all() and few[-1] > 0 == many[0]
    assert many.sum() > few.sum() and not bisections(indicators, additive, 1, 2, 4).any()


def test_the_norm_is_relative_in_the_region_and_fades_beyond():
    norm, x = ErrorNorm(PROBLEM, BALL, START.value.space, TOL), START.value.space.nodes[0].round(9)
    values = 50 + 100 * x**2
    assert norm(1e-6 * (x == 1), values) == pytest.approx(1e-6 / 150)
    assert norm(1e-6 * (x == 4), values) < 1e-12
    # A control might steer to a low value, so it has to be roughly right however far it is.
    assert norm(1e-6 * (x == 4), 2000 - values) > 1e-11


def test_viscosity_is_added_only_where_newton_cycles(monkeypatch):
    problem = femhjb.ControlProblem("u", 1, cost="x**2 + u**2", controls=(-1, 1))
    guess = WarmStart.cold(problem, femhjb.ball(1, 4, 0.5), 4).value
    norm, none = ErrorNorm(problem, BALL, guess.space, TOL), np.zeros(16)
    calm = solve_stationary(guess, none, norm, 1e-6)
    assert not calm.is_viscous

    def cycles(self, *arguments, **options):
        monkeypatch.undo()
        raise NewtonError("it cycles", 1.0 * (guess.space.nodes[0].round(9) == 1.25))

    monkeypatch.setattr(Scheme, "solve", cycles)
    viscous = solve_stationary(calm.value, none, norm, 1e-6).viscosity > 0
    assert sorted(guess.space.geometry.centroids[0, viscous]) == pytest.approx([0.75, 1.25, 1.75])


def test_no_cell_is_bisected_down_to_rounding():
    mesh = MeshLine(np.array([0, 1, 1 + 1e-13, 2]))
    space, problem = Space(Geometry(mesh), 2), femhjb.TemperatureControl("x^2")
    solved = DiscreteSolution.of(
        Timeline((ValueFunction(problem, space, np.zeros(space.size)),)), Bounded(mesh), 1e-3
    )
    finer, parents = next_mesh(solved, 3, ErrorEstimate(None, 1.0, np.ones(3)), 10, False, 10_000)
    assert finer.nelements > 3 and (parents == 1).sum() == 1

"""Linear systems, Newton's method and time steps."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from femhjb import tuning
from femhjb.fem import linear
from femhjb.fem.assembly import Operator, cell_matrices, stiffness_matrices
from femhjb.fem.linear import LinearSolveError, System
from femhjb.fem.newton import NewtonError, newton
from femhjb.fem.space import Space
from femhjb.fem.stepping import march
from femhjb.mesh.geometry import Geometry


def transport(space):
    """The cell matrices of u + b·∇u − Δu, which are not symmetric."""
    trial = Operator(1.0, 5 * np.cos(3 * space.points[::-1]))
    return stiffness_matrices(space) + cell_matrices(space, (Operator(space.weights), trial))


def error_of_solve(space, with_fixed, transposed, accuracy=1e-10):
    matrices, fixed = transport(space), space.nodes_on(space.geometry.on_boundary) if with_fixed else None
    rows, columns = np.broadcast_arrays(space.dofs.T[:, :, None], space.dofs.T[:, None])
    matrix = sparse.csr_array((matrices.ravel(), (rows.ravel(), columns.ravel())))
    if with_fixed:
        held = 1.0 * np.isin(np.arange(space.size), fixed)
        matrix = sparse.diags_array(1 - held) @ matrix + sparse.diags_array(held)
    exact = np.random.default_rng(0).normal(size=space.size)
    load = (matrix.T if transposed else matrix) @ exact
    found = System(space, matrices, fixed).solve(load, accuracy, transposed=transposed)
    return abs(found - exact).mean()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("with_fixed", [False, True])
class TestSystem:
    @pytest.mark.parametrize(("dim", "degree"), [(1, 1), (1, 6), (2, 1), (2, 2), (2, 5), (3, 1), (3, 4)])
    def test_a_factorisation_inverts_the_matrix(self, cube, dim, degree, with_fixed, transposed):
        space = Space(Geometry(cube(dim, 2, seed=0)), degree)
        assert error_of_solve(space, with_fixed, transposed) < 1e-10

    @pytest.mark.parametrize("degree", [2, 4])
    def test_the_iteration_alone_inverts_the_matrix(self, cube, monkeypatch, degree, with_fixed, transposed):
        monkeypatch.setitem(tuning.DIRECT, 3, 0)
        monkeypatch.setattr(linear, "_DIRECT_AS_LAST_RESORT", 0)
        space = Space(Geometry(cube(3, 3, seed=0)), degree)
        assert error_of_solve(space, with_fixed, transposed, 1e-6) < 1e-4

    def test_a_large_system_is_solved_to_a_fine_accuracy(self, cube, monkeypatch, with_fixed, transposed):
        monkeypatch.setitem(tuning.DIRECT, 3, 0)
        assert error_of_solve(Space(Geometry(cube(3, 3, seed=0)), 3), with_fixed, transposed) < 1e-8


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("factor", [0.0, np.nan])
def test_a_singular_or_undefined_matrix_is_an_error(cube, degree, factor):
    space = Space(Geometry(cube(2, 2)), degree)
    matrices = transport(space)
    matrices[(space.dofs == 0).any(axis=0)] *= factor
    with pytest.raises(LinearSolveError):
        System(space, matrices).solve(np.ones(space.size))


def test_an_undefined_load_is_an_error(cube):
    space = Space(Geometry(cube(2, 2)), 2)
    with pytest.raises(LinearSolveError, match="load"):
        System(space, transport(space)).solve(np.full(space.size, np.nan))


def square_roots(squares, built, residuals=None):
    def equation(values):
        (residuals if residuals is not None else []).append(values)

        def linearise():
            built.append(values)
            return SimpleNamespace(solve=lambda load, accuracy: load / (2 * values))

        return values**2 - squares, linearise

    return newton(equation, np.full(squares.size, 1.7), lambda step, _: abs(step).max(), 1e-12)


def test_newton_meets_its_tolerance_and_reuses_jacobians():
    squares, built, residuals = np.array([2.0, 3.0, 10.0]), [], []
    roots, _ = square_roots(squares, built, residuals)
    np.testing.assert_allclose(roots, np.sqrt(squares), rtol=0, atol=1e-12)
    assert len(built) < len(residuals)


def test_newton_gives_up_where_there_is_no_root():
    with pytest.raises(NewtonError):
        square_roots(np.array([-1.0]), [])


def riccati_stage(time, known, step, guess, jacobian):
    """y′ = −2ty², which 1/(1 + t²) solves."""
    return 2 * known / (1 + np.sqrt(1 + 8 * step * time * known)), None


def largest(error, _):
    return abs(error).max()


@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_marching_adds_at_most_the_tolerance_in_steps_of_order_five(tolerance):
    steps = list(march(riccati_stage, np.ones(1), 5, largest, tolerance))
    assert steps[-1].time == 5 and len(steps) < 12 * tolerance ** (-1 / 6)
    for count, step in enumerate(steps, start=1):
        assert abs(step.values[0] - 1 / (1 + step.time**2)) < count * tolerance
        assert step.rates == pytest.approx(-2 * step.time * step.values**2, abs=1e-9)


@pytest.mark.parametrize("angle", [0, 45, 70, 85, 88])
def test_stiff_modes_do_not_hold_the_steps_back_once_they_have_decayed(angle):
    """Beyond 52°, order five is unstable for some lengths, and has to give way."""
    rates, built = np.array([-1e4 * np.exp(1j * np.radians(angle)), -1]), []

    def stage(time, known, lag, guess, jacobian):
        if jacobian is None:
            built.append(lag)
        assert built[-1] == lag
        return known / (1 - lag * rates), True

    steps = list(march(stage, np.ones(2), 1, largest, 1e-6))
    assert sum(step.time > 0.1 for step in steps) < 40 and len(built) < len(steps) / 4
    assert abs(steps[-1].values - np.exp(rates)).max() < 3e-5


def test_marching_stops_where_the_solution_blows_up():
    def stage(time, known, step, guess, jacobian):
        """y′ = y², which 1/(1 − t) solves."""
        if 4 * step * known > 1:
            raise NewtonError
        return 2 * known / (1 + np.sqrt(1 - 4 * step * known)), None

    with pytest.raises(NewtonError, match="blow up"):
        list(march(stage, np.ones(1), 2, lambda error, values: abs(error / values)[0], 1e-4))


@pytest.mark.parametrize("transposed", [False, True])
def test_rough_solves_in_the_plane_stay_accurate_when_they_turn_to_a_factorisation(
    cube, monkeypatch, transposed
):
    monkeypatch.setitem(tuning.DIRECT, 2, 0)
    space, rng = Space(Geometry(cube(2, 24, seed=1)), 5), np.random.default_rng(1)
    rough, exact = (System(space, transport(space), rough=choice) for choice in (True, False))
    ways = []
    for load in rng.normal(size=(12, space.size)):
        wanted = exact.solve(load, transposed=transposed)
        assert abs(rough.solve(load, 1e-5, transposed) - wanted).max() < 1e-3 * abs(wanted).max()
        ways.append(rough.factorised)
    assert ways[-1] and not ways[0]

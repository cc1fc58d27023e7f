"""Quadrature, polynomial spaces and assembly."""

import math
from itertools import product

import numpy as np
import pytest
import skfem
from skfem.helpers import dot, mul

from femhjb.adaptive.options import unknowns_on
from femhjb.fem.assembly import (
    Operator,
    apply,
    cell_loads,
    cell_matrices,
    flux_matrices,
    isotropic_flux,
    stiffness_matrices,
)
from femhjb.fem.lattice import lattice
from femhjb.fem.space import Space
from femhjb.mesh.geometry import Geometry
from femhjb.mesh.quadrature import barycentric, cell_rule, facet_rule, simplex_rule
from femhjb.mesh.refinement import bisect

SPACES = [(1, 1), (1, 4), (1, 10), (2, 1), (2, 2), (2, 3), (2, 8), (3, 1), (3, 2), (3, 3), (3, 5)]


def exponents(count, degree):
    return [powers for powers in product(range(degree + 1), repeat=count) if sum(powers) == degree]


def simplex_mean(powers):
    """Dirichlet's formula for the mean of a product of powers of barycentric coordinates."""
    dim = len(powers) - 1
    return math.prod(map(math.factorial, (dim, *powers))) / math.factorial(dim + sum(powers))


def close(found, wanted, tol=1e-10):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tol * max(1, np.max(np.abs(wanted))))


class Ridges:
    """The polynomial Σ (1 + a·x)^degree over a few random a, at points ``(dim, ...)``."""

    def __init__(self, dim, degree):
        self.slopes, self.degree = np.random.default_rng(degree).uniform(-0.3, 1, (4, dim)), degree

    def derivative(self, order, points):
        bases = 1 + np.tensordot(self.slopes, points, 1)
        return math.perm(self.degree, order) * bases ** (self.degree - order)

    def __call__(self, points):
        return self.derivative(0, points).sum(axis=0)

    def gradient(self, points):
        return np.einsum("ri,r...->i...", self.slopes, self.derivative(1, points))

    def hessian(self, points):
        return np.einsum("ri,rj,r...->ij...", self.slopes, self.slopes, self.derivative(2, points))


@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_quadrature_is_positive_and_exact_to_its_degree(dim, count):
    points, weights = simplex_rule(dim, count)
    coordinates = barycentric(points).T
    assert (weights > 0).all() and (coordinates > 0).all()
    for powers in exponents(dim + 1, 2 * count - 1):
        assert weights @ (coordinates**powers).prod(axis=1) == pytest.approx(simplex_mean(powers), rel=1e-12)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_each_facet_rule_is_exact_opposite_its_vertex(dim):
    points, weights = facet_rule(dim, 3)
    facets = zip(np.split(barycentric(points).T, dim + 1), np.split(weights, dim + 1), strict=True)
    for vertex, (coordinates, shares) in enumerate(facets):
        close(coordinates[:, vertex], 0, 1e-15)
        for powers in exponents(dim, 5):
            values = (np.delete(coordinates, vertex, axis=1) ** powers).prod(axis=1)
            assert shares @ values == pytest.approx(simplex_mean(powers), rel=1e-12)


@pytest.mark.parametrize(("dim", "degree"), SPACES)
def test_polynomials_and_their_derivatives_are_reproduced_on_a_shuffled_mesh(cube, dim, degree):
    space, exact = Space(Geometry(cube(dim, 2, seed=1)), degree), Ridges(dim, degree)
    local, points = exact(space.nodes)[space.dofs], np.random.default_rng(0).random((dim, 50))
    cells = space.geometry.locate(points)
    close(space.interpolate(local, points, cells), exact(points))
    close(space.interpolate(space.gradient(local), points, cells), exact.gradient(points))
    close(space.interpolate(space.hessian(local), points, cells), exact.hessian(points), 1e-9)
    close(space.sample(space.laplacian(local)), np.trace(exact.hessian(space.points)), 1e-9)
    close(space.divergence(exact.gradient(space.points)), np.trace(exact.hessian(space.points)), 1e-9)
    close(space.fit(exact(space.points)), local)


@pytest.mark.parametrize(("dim", "degree"), SPACES)
def test_nodes_are_counted_once_and_the_boundary_is_found(cube, dim, degree):
    space = Space(Geometry(cube(dim, 2, seed=2)), degree)
    assert space.size == unknowns_on(space.mesh, degree) == (2 * degree + 1) ** dim
    on_boundary = abs(space.nodes - 0.5).max(axis=0) > 0.5 - 1e-12
    np.testing.assert_array_equal(space.nodes_on(space.geometry.on_boundary), np.flatnonzero(on_boundary))


@pytest.mark.parametrize(("dim", "degree"), [(1, 4), (2, 3), (3, 2)])
def test_transfer_to_a_finer_space_loses_nothing(cube, dim, degree):
    rng, coarse = np.random.default_rng(3), Space(Geometry(cube(dim, 2, seed=3)), degree)
    mesh, parents = bisect(coarse.mesh, rng.integers(3, size=coarse.geometry.cells))
    values, points = rng.normal(size=coarse.size), rng.random((dim, 100))

    def at_points(space, vector):
        return space.interpolate(vector[space.dofs], points, space.geometry.locate(points))

    refined, raised = Space(Geometry(mesh), degree), Space(coarse.geometry, degree + 1)
    for fine, hosts in [(refined, coarse.hosts(refined, parents)), (raised, None)]:
        close(at_points(fine, coarse.transfer(values, fine, hosts)), at_points(coarse, values))


@pytest.mark.parametrize(("dim", "degree"), [(1, 5), (2, 1), (2, 4), (3, 2)])
def test_assembly_equals_that_of_scikit_fem(cube, dim, degree):
    space, rng = Space(Geometry(cube(dim, 2, seed=4)), degree), np.random.default_rng(4)
    rule = space.rule.points, space.rule.weights / math.factorial(dim)
    basis = skfem.Basis(space.mesh, space.element, quadrature=rule)
    (mass,), lean, drift = (rng.normal(size=(rows, *space.weights.shape)) for rows in (1, dim, dim))

    def tested(w):
        return w + dot(lean.mT, w.grad)

    def same(matrices, form):
        total = np.zeros((space.size, space.size))
        np.add.at(total, (space.dofs.T[:, :, None], space.dofs.T[:, None]), matrices)
        close(total, skfem.BilinearForm(form).assemble(basis).toarray())

    test = Operator(space.weights, space.weights * lean)
    same(
        cell_matrices(space, (test, Operator(mass, drift)), (Operator(space.weights), Operator(2.0))),
        lambda u, w, _: (mass.T * u + dot(drift.mT, u.grad)) * tested(w) + 2 * u * w,
    )
    same(stiffness_matrices(space), lambda u, w, _: dot(u.grad, w.grad))
    close(space.add_up(cell_loads(space, test)), skfem.LinearForm(lambda w, _: tested(w)).assemble(basis))


@pytest.mark.parametrize("isotropic", [True, False])
@pytest.mark.parametrize(("dim", "degree"), [(1, 4), (2, 3), (3, 2)])
def test_fluxes_and_curvatures_obey_greens_identity_in_each_cell(cube, dim, degree, isotropic):
    space = Space(Geometry(cube(dim, 2, seed=5)), degree)
    root = np.eye(dim) if isotropic else np.random.default_rng(5).normal(size=(dim, dim))
    tensor = (root @ root.T)[:, :, None, None]
    curvature = space.weights if isotropic else tensor * space.weights
    inside = cell_matrices(space, (Operator(1.0), Operator(curvature=curvature)))
    flux = flux_matrices(space, None if isotropic else tensor * np.ones(space.dofs.shape))
    form = skfem.BilinearForm(lambda u, w, _: dot(mul(tensor, u.grad), w.grad))
    basis = skfem.Basis(space.mesh, space.element, intorder=2 * degree)
    close(flux - inside, form.elemental(basis).tolocal())


@pytest.mark.parametrize(("dim", "degree"), [(1, 3), (2, 3), (3, 2)])
def test_the_outer_flux_is_the_integral_over_the_boundary(cube, dim, degree):
    space, rng = Space(Geometry(cube(dim, 2, seed=6)), degree), np.random.default_rng(6)
    values, outer = rng.normal(size=space.size), np.flatnonzero(space.geometry.on_boundary.any(axis=0))
    loads = np.zeros(space.dofs.shape)
    loads[:, outer] = apply(
        flux_matrices(space, None, space.geometry.on_boundary), values[space.dofs[:, outer]]
    )
    basis = skfem.FacetBasis(space.mesh, space.element, intorder=2 * degree)
    matrix = skfem.BilinearForm(lambda u, w, at: dot(u.grad, at.n) * w).assemble(basis)
    close(space.add_up(loads), matrix @ values)


@pytest.mark.parametrize(("dim", "degree"), SPACES)
def test_the_lattice_has_the_energy_of_linear_functions_and_the_rise_of_polynomials(cube, dim, degree):
    element, exact = Space(Geometry(cube(dim, 1)), degree).element, Ridges(dim, degree)
    edges, slope = lattice(element), np.arange(1.0, dim + 1)
    energy = edges.weights @ (slope @ edges.steps) ** 2
    close((energy + energy.T) / 2, np.outer(slope, slope))
    first, second = exact(element.nodes)[edges.ends]
    close((exact.gradient(element.nodes) @ edges.means.T * edges.steps).sum(axis=0), second - first)


@pytest.mark.parametrize(("dim", "exactness"), [(1, 8), (2, 2), (2, 14), (2, 20), (3, 2), (3, 10), (3, 16)])
def test_the_cell_rules_are_positive_inside_and_exact(dim, exactness):
    points, weights = cell_rule(dim, exactness)
    coordinates = barycentric(points).T
    assert (weights > 0).all() and (coordinates > 0).all()
    for powers in exponents(dim + 1, exactness):
        assert weights @ (coordinates**powers).prod(axis=1) == pytest.approx(simplex_mean(powers), rel=1e-10)


@pytest.mark.parametrize(("dim", "degree"), SPACES)
def test_the_tabulated_flux_is_the_integral_over_the_facets(cube, dim, degree):
    space = Space(Geometry(cube(dim, 2, seed=7)), degree)
    local, matrices = np.random.default_rng(7).normal(size=space.dofs.shape), flux_matrices(space)
    close(isotropic_flux(space)[:], matrices)
    close(apply(isotropic_flux(space), local), apply(matrices, local))


def test_points_are_found_in_a_fine_regular_mesh_with_few_candidates(cube):
    geometry, points = Geometry(cube(3, 24)), np.random.default_rng(8).random((3, 1000))
    assert (geometry.depth(points, geometry.locate(points)) > -1e-9).all()
    assert geometry._bins[2].size <= 25 * geometry.cells

"""The NGSolve baseline: high-order Lagrange elements on a graded ball, with static condensation.

    python benchmarks/baseline_ngsolve.py --help

Newton's method solves ∫ ∇v·∇w + z w + τ (z − Δv) ∇f·∇w = 0, where at each quadrature point
H(z) + κ (z − Δv) = ρ v + ∇f·∇v − f. An unstabilised rung has κ = τ = 0.
"""

from itertools import product

import ladder
import ngsolve as ng
import numpy as np
from cases import Case, Job
from hamiltonian import solve_curvature
from netgen import csg, geom2d
from ngsolve.comp import IntegrationRuleSpace
from problem import Problem, compile_terrain
from sampled import NULL_SHIFT, density_figures

__all__ = ["ladders", "run"]

FINE_RADIUS = 2.0
FUNCTIONS = {name: getattr(ng, name) for name in ("exp", "sqrt", "sin", "cos")}
FUNCTIONS["tanh"] = lambda x: 1 - 2 / (ng.exp(2 * x) + 1)


class Quadrature:
    """Moves fields between NGSolve and flat arrays over the points of a rule exact to twice `order`."""

    def __init__(self, mesh: ng.Mesh, order: int) -> None:
        self.space = IntegrationRuleSpace(mesh, order=order)
        self.dx = ng.dx(intrules=self.space.GetIntegrationRules())

    def field(self, values: np.ndarray | float = 0.0) -> ng.GridFunction:
        field = ng.GridFunction(self.space)
        _array(field)[:] = values
        return field

    def sample(self, expression: ng.CF) -> np.ndarray:
        field = ng.GridFunction(self.space)
        field.Interpolate(expression)
        return _array(field).copy()


class CondensedSystem:
    """A bilinear form whose later factorisations reuse the ordering of the first."""

    def __init__(self, integrand: ng.CF, rule: Quadrature) -> None:
        self.form, self.inverse = ng.BilinearForm(integrand.Compile() * rule.dx, condense=True), None

    def solve(self, load: ng.BaseVector) -> ng.BaseVector:
        """Assemble with the current coefficients, and solve."""
        form = self.form.Assemble()
        if self.inverse is None:
            self.inverse = form.mat.Inverse(form.space.FreeDofs(coupling=True), inverse="umfpack")
        else:
            self.inverse.Update()
        identity = ng.IdentityMatrix()
        outer = (
            (identity + form.harmonic_extension) @ self.inverse @ (identity + form.harmonic_extension_trans)
        )
        return ((outer + form.inner_solve) * load).Evaluate()


class ValueEquation:
    """The HJB equation at one degree. `v` is the current iterate."""

    def __init__(
        self, problem: Problem, terrain: list[ng.CF], mesh: ng.Mesh, degree: int, stabilised: bool
    ) -> None:
        self.problem, self.rule = problem, Quadrature(mesh, degree)
        self.v = ng.GridFunction(ng.H1(mesh, order=degree))
        self.f = self.rule.sample(terrain[0])
        self.drift = ng.CF(tuple(terrain[1:])).Compile()
        self.z, self.gain, self.kappa = self.rule.field(), self.rule.field(), self.rule.field()
        kappa = self.kappa
        trial, test = self.v.space.TnT()

        def level(v: ng.CF) -> ng.CF:
            transport = problem.discount * v + self.drift * ng.grad(v)
            return transport + kappa * _laplacian(v) if stabilised else transport

        dz = self.gain * level(trial)
        jacobian = ng.grad(trial) * ng.grad(test) + dz * test
        residual = ng.grad(self.v) * ng.grad(test) + self.z * test
        if stabilised:
            speed = self.rule.sample(ng.Norm(self.drift)) + 1e-30
            length = self.rule.sample(ng.specialcf.mesh_size) / (3 * degree)
            length *= np.minimum(1, speed * length / (3 * problem.constants[0]))
            _array(kappa)[:] = length * speed
            streamline = self.rule.field(length / speed) * (self.drift * ng.grad(test))
            jacobian += (dz - _laplacian(trial)) * streamline
            residual += (self.z - _laplacian(self.v)) * streamline
        self._level = level(self.v)
        self._system = CondensedSystem(jacobian, self.rule)
        self._residual = ng.LinearForm(residual.Compile() * self.rule.dx)

    def temperature(self) -> np.ndarray:
        """Bring z up to date with v, and return β at the quadrature points."""
        level = self.rule.sample(self._level) - self.f
        return solve_curvature(level, _array(self.kappa), _array(self.z), self.problem.constants)

    def newton(self, last_step: float) -> None:
        """Iterate until a step at the vertices is under `last_step`; what is left is about its square."""
        for _ in range(15):
            _array(self.gain)[:] = 1 / (self.temperature() + _array(self.kappa))
            step = self._system.solve(self._residual.Assemble().vec)
            self.v.vec.data -= step
            if abs(step.FV().NumPy()[: self.v.space.mesh.nv]).max() < last_step:
                return

    def density(self) -> ng.CF:
        """A multiple of p = q / β, where ∇·(∇q + q ∇f / β) = 0."""
        space, dx = self.v.space, self.rule.dx
        (trial, test), coldness = space.TnT(), self.rule.field(1 / self.temperature())
        flux = ng.grad(trial) + coldness * trial * self.drift
        source = ng.LinearForm(self.rule.field(np.exp(3 * (self.f.min() - self.f))) * test * dx).Assemble()
        q = ng.GridFunction(space)
        q.vec.data = CondensedSystem(flux * ng.grad(test) + NULL_SHIFT * trial * test, self.rule).solve(
            source.vec
        )
        # 1/β is known at this rule's points only; its projection can be sampled anywhere.
        projected = ng.GridFunction(ng.L2(space.mesh, order=space.globalorder))
        moments = ng.LinearForm(coldness * projected.space.TestFunction() * dx).Assemble()
        projected.vec.data = projected.space.Mass(1).Inverse() * moments.vec
        return q * projected


def _array(field: ng.GridFunction) -> np.ndarray:
    return field.vec.FV().NumPy()


def _laplacian(v: ng.CF) -> ng.CF:
    return ng.Trace(v.Operator("hesse"))


def _graded_ball(dim: int, radius: float, width: float) -> ng.Mesh:
    if dim == 3:
        shape = csg.CSGeometry()
        inner, outer = (csg.Sphere(csg.Pnt(0, 0, 0), r) for r in (FINE_RADIUS, radius))
        shape.Add(outer - inner)
        shape.Add(inner, maxh=width)
    else:
        shape = geom2d.SplineGeometry()
        for r, inside, outside in ((radius, 1, 0), (FINE_RADIUS, 2, 1)):
            shape.AddCircle((0, 0), r, leftdomain=inside, rightdomain=outside)
        shape.SetDomainMaxH(2, width)
    return ng.Mesh(shape.GenerateMesh(maxh=width * radius / 1.5))


def run(
    case: Case,
    radius: float,
    degree: int,
    width: float,
    stabilised: bool,
    oversampling: int,
    threads: int = 1,
) -> tuple[list[float], int]:
    """The case's figures, and the number of unknowns. TV is summed at `oversampling` times the degree."""
    problem = case.problem
    terrain = compile_terrain(problem.landscape, problem.variables, [FUNCTIONS])(
        *(ng.x, ng.y, ng.z)[: problem.dim]
    )
    ng.SetNumThreads(threads)
    mesh = _graded_ball(problem.dim, radius, width)
    with ng.TaskManager():
        start = ValueEquation(problem, terrain, mesh, 2, stabilised=True)
        start.newton(3e-2)
        equation = ValueEquation(problem, terrain, mesh, degree, stabilised)
        equation.v.Set(start.v, dual=True)
        equation.newton(1e-3)
        rule = Quadrature(mesh, oversampling * degree)
        weights = ng.LinearForm(rule.space.TestFunction() * rule.dx).Assemble()
        volume = _array(weights)
        figures = density_figures(
            rule.sample(equation.density()) * volume, volume, rule.sample(terrain[0]), case.betas
        )
    return [*equation.v(mesh(*case.probes.T)).ravel(), *figures], equation.v.space.ndof


def ladders(job: Job) -> list[list[ladder.Rung]]:
    """Ever finer meshes, for each radius, degree and choice of stabilisation."""
    dim = job.case.problem.dim
    degrees, oversampling = ((6, 4), 3 if job.tol > 1e-5 else 8) if dim == 2 else ((4,), 2)
    return [
        [
            {"radius": radius, "degree": degree, "width": round(width, 3)}
            | {"stabilised": stabilised, "oversampling": oversampling}
            for width in (degree * dim / 14 * 0.8**step for step in range(12))
        ]
        for degree, stabilised, radius in product(degrees, (False, True), reversed(job.case.radii))
    ]


if __name__ == "__main__":
    ladder.main(ladder.Baseline("ngsolve", run, ladders, threaded=True))

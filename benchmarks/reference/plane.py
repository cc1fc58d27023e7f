"""Smooth 2D problems by 12th-order differences on a grid that is uniform in ξ = asinh(x / STRETCH).

Each linear system goes to GMRES, preconditioned by the factors of the monotone five-point scheme.
The density is the null vector of the transposed generator. Rounding spoils its well weights behind
barriers past about 15 in the log-density, and two resolutions then disagree.
"""

import numpy as np
from problem import Problem
from scipy import sparse
from scipy.ndimage import maximum_filter
from scipy.sparse.linalg import LinearOperator, gmres, splu

from reference.panels import Panels

__all__ = ["PlaneSolution"]

STRETCH = 1.2
HALF_WIDTH = 6


def _stencil(offsets: np.ndarray, derivative: int) -> np.ndarray:
    others = (np.delete(offsets, i) for i in range(len(offsets)))
    polynomials = (np.poly(rest) / np.prod(own - rest) for own, rest in zip(offsets, others, strict=True))
    return np.array([np.polyder(np.atleast_1d(p), derivative)[-1] for p in polynomials])


class _Axis:
    """Nodes between two `ends`, with differences and interpolation along them."""

    def __init__(self, ends: np.ndarray, spacing: float) -> None:
        first, last = np.arcsinh(ends / STRETCH)
        self.xi, self.step = np.linspace(
            first, last, int((last - first) * STRETCH / spacing) + 2, retstep=True
        )
        self.x, self.widths = STRETCH * np.sinh(self.xi), STRETCH * np.cosh(self.xi) * self.step

    def differences(self, half_width: int) -> list[sparse.csr_array]:
        """∂, ∂², and the damping that upwinds ∂. Stencils narrow towards the ends, which reflect."""
        n = len(self.x)
        first, second, damping = np.zeros((3, n, n))
        for width in range(1, half_width + 1):
            offsets = np.arange(-width, width + 1)
            rows = np.arange(width, n - width)[:, None]
            first[rows, rows + offsets] = central = _stencil(offsets, 1)
            second[rows, rows + offsets] = _stencil(offsets, 2)
            damping[rows, rows + offsets] = np.r_[_stencil(offsets[:-1], 1), 0] - central
        first[0, :2] = first[-1, -2:] = -0.5, 0.5
        second[0, :2] = second[-1, :-3:-1] = -1, 1
        damping[[0, -1]] = -second[[0, -1]] / 2
        second -= (self.step * np.tanh(self.xi))[:, None] * first
        h = self.widths[:, None]
        return [sparse.csr_array(matrix) for matrix in (first / h, second / h**2, damping / h)]

    def interpolation(self, x: np.ndarray, points: int = 2 * HALF_WIDTH) -> np.ndarray:
        """The matrix (len(x), nodes) of local Lagrange interpolation, constant past the ends."""
        place = ((np.arcsinh(x / STRETCH) - self.xi[0]) / self.step).clip(0, len(self.x) - 1)
        start = (place.astype(int) - points // 2 + 1).clip(0, len(self.x) - points)
        matrix = np.zeros((len(x), len(self.x)))
        for i in range(points):
            rest = np.delete(np.arange(points), i)
            matrix[np.arange(len(x)), start + i] = (((place - start)[:, None] - rest) / (i - rest)).prod(1)
        return matrix


class PlaneSolution:
    """The solution in a reflecting box, on whose sides f has risen by `depth` top temperatures.

    `spacing` is the grid's width at the origin, and `guess` a coarser solution. Points have shape (n, 2).
    """

    _value: np.ndarray

    def __init__(self, problem: Problem, spacing: float, depth: float, guess: "PlaneSolution | None") -> None:
        self.problem = problem
        self.axes = [_Axis(ends, spacing) for ends in _box(problem, depth)]
        self._nodes = np.meshgrid(*(axis.x for axis in self.axes), indexing="ij")
        self._volumes = np.outer(*(axis.widths for axis in self.axes))
        f, *self._gradient = (part.ravel() for part in problem.terrain(*self._nodes))
        (transport, laplacian), (rough_transport, rough_laplacian) = map(self._operators, (HALF_WIDTH, 1))
        discount = problem.discount * sparse.eye_array(f.size)
        v = np.zeros(f.size) if guess is None else guess._resample(guess._value, self.axes, 6).ravel()
        settled = False
        for step in range(40):
            level = problem.discount * v + transport @ v - f
            z, beta = problem.invert(level)
            heat = sparse.diags_array(beta)
            generator, rough = transport - heat @ laplacian, rough_transport - heat @ rough_laplacian
            if settled:
                break
            if guess is None or step % 3 == 0:
                factors = _factorise(rough + discount)
            change = _iterate(generator + discount, factors, beta * (laplacian @ v - z), 1e-3)
            v = v + change
            settled = (abs(change) / (1 + abs(v))).max() < (1e-3 if guess is None else 1e-7)
        else:
            raise ArithmeticError(f"Newton's method did not settle on {f.size} nodes")
        # Columns of the transposed generator sum to 0, so a sink and a source at one node cancel.
        pin = np.zeros(f.size)
        pin[f.argmin()] = 1 / spacing**2
        sink = sparse.diags_array(pin)
        mass = _iterate(generator.T + sink, _factorise(rough.T + sink), pin, 1e-10)
        self._value, self._level = v.reshape(self._volumes.shape), level.reshape(self._volumes.shape)
        self._density = mass.reshape(self._volumes.shape) / mass.sum() / self._volumes

    def value(self, points: np.ndarray) -> np.ndarray:
        return self._evaluate(self._value, points)

    def level(self, points: np.ndarray) -> np.ndarray:
        """ρ v + ∇f·∇v − f, which is H(Δv)."""
        return self._evaluate(self._level, points)

    def density(self, points: np.ndarray) -> np.ndarray:
        return self._evaluate(self._density, points)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and volumes over the domain."""
        return np.stack(self._nodes, -1).reshape(-1, 2), self._volumes.ravel()

    def mass_below(self, cut: float) -> float:
        """The probability of x < cut."""
        across, along = self.axes
        rule = Panels(np.r_[across.x[across.x < cut], cut], 4)
        return rule.weights.ravel() @ across.interpolation(rule.nodes.ravel()) @ self._density @ along.widths

    def tv_to_gibbs(self, beta: float) -> float:
        """∫ (p − G)⁺ by the trapezoidal rule on a finer grid, with Euler-Maclaurin terms at the kinks."""
        f = self.problem.terrain(*self._nodes)[0]
        gibbs = np.exp((f.min() - f) / beta)
        normaliser = (gibbs * self._volumes).sum()
        matters = maximum_filter((self._density - gibbs / normaliser) * self._volumes, 5) > 1e-13
        spans = (axis.x[matters.any(1 - i)][[0, -1]] for i, axis in enumerate(self.axes))
        across, along = (_Axis(span, STRETCH * self.axes[0].step / 8) for span in spans)
        gibbs = np.exp((f.min() - self.problem.terrain(across.x[:, None], along.x)[0]) / beta) / normaliser
        excess = (self._resample(self._density, [across, along]) - gibbs) * np.outer(
            across.widths, along.widths
        )
        crossed = excess[1:] * excess[:-1] < 0
        before, after = abs(excess[:-1][crossed]), abs(excess[1:][crossed])
        kinks = (before + after) / 6 - before * after / (before + after)
        return np.maximum(excess, 0).sum() + kinks.sum() / 2

    def _operators(self, half_width: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        """∇f·∇, upwinded by a smooth function of the cell Péclet number, and Δ."""
        transport, laplacian = [], []
        for i, (axis, gradient) in enumerate(zip(self.axes, self._gradient, strict=True)):
            other = sparse.eye_array(len(self.axes[1 - i].x))
            first, second, damping = (
                sparse.kron(*((other, matrix) if i else (matrix, other)), format="csr")
                for matrix in axis.differences(half_width)
            )
            widths = np.broadcast_to(np.expand_dims(axis.widths, 1 - i), self._volumes.shape).ravel()
            speed = gradient**2 / np.hypot(gradient, 2 * self.problem.temperature_range[0] / widths)
            transport.append(sparse.diags_array(gradient) @ first + sparse.diags_array(speed) @ damping)
            laplacian.append(second)
        return (transport[0] + transport[1]).tocsr(), laplacian[0] + laplacian[1]

    def _resample(self, field: np.ndarray, axes: list[_Axis], points: int = 2 * HALF_WIDTH) -> np.ndarray:
        across, along = (own.interpolation(new.x, points) for own, new in zip(self.axes, axes, strict=True))
        return across @ field @ along.T

    def _evaluate(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        (x, rows), (y, columns) = (np.unique(part, return_inverse=True) for part in points.T)
        return (self.axes[0].interpolation(x) @ field @ self.axes[1].interpolation(y).T)[rows, columns]


def _box(problem: Problem, depth: float) -> list[np.ndarray]:
    x = np.sinh(np.linspace(-5, 5, 501))
    f = problem.terrain(x[:, None], x)[0]
    core = np.hypot(x[:, None], x) < problem.reach
    inside = core | (f < np.median(f[core]) + depth * problem.temperature_range[1])
    return [x[inside.any(axis)][[0, -1]] + [-0.2, 0.2] for axis in (1, 0)]


def _factorise(matrix: sparse.sparray) -> sparse.linalg.SuperLU:
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _iterate(
    matrix: sparse.sparray, rough: sparse.linalg.SuperLU, load: np.ndarray, rtol: float
) -> np.ndarray:
    """Solve to a relative `rtol` in the preconditioned residual, which is close to the error."""
    product = LinearOperator(matrix.shape, lambda x: rough.solve(matrix @ x), dtype=float)
    return gmres(product, rough.solve(load), rtol=rtol, restart=60, maxiter=2)[0]

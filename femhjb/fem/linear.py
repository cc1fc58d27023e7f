"""Linear systems given by cell matrices: a direct solver, or a two-level iteration for large ones in 3D."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, SuperLU, gmres, splu

from femhjb.arrays import Array
from femhjb.fem.assembly import apply
from femhjb.fem.pattern import pattern_of
from femhjb.fem.quadrature import barycentric
from femhjb.fem.space import Space

__all__ = ["LinearSolveError", "System", "invert"]

_DIRECT_IN_3D = 3_000  # unknowns up to which a factorisation beats the iteration
_DIRECT_AS_LAST_RESORT = 80_000
_BACKWARD_ERROR = 1e-9


class LinearSolveError(ArithmeticError):
    """A matrix is singular, or a solve left too large a residual."""


class System:
    """The sum of cell matrices ``(cells, n, n)``, made ready for many solves.

    The unknowns at the nodes ``fixed`` take the value of the load there; their rows in ``matrices``
    are overwritten. If row i has been divided by exp(``row_scales[i]``), the coarse level undoes that.
    """

    def __init__(self, space: Space, matrices: Array, fixed: Array | None = None, row_scales: Array | None = None) -> None:
        self.space, self._pattern = space, pattern_of(space)
        outer = self._pattern.outer
        if not np.isfinite(matrices.sum()):
            raise LinearSolveError("the matrix is not finite")
        held = np.zeros(space.size, bool)
        if fixed is not None and fixed.size:
            held[fixed] = True
            node, cell = np.nonzero(held[space.dofs])
            numbers = space.dofs[node, cell]
            matrices[cell, node] = 0
            matrices[cell, node, node] = 1 / np.bincount(numbers)[numbers]

        # Static condensation of [[A, B], [C, D]], where D couples the nodes inside a cell.
        self._inner = invert(matrices[:, outer:, outer:])
        self._reduce = matrices[:, :outer, outer:] @ self._inner
        self._extend = self._inner @ matrices[:, outer:, :outer]
        condensed = matrices[:, :outer, outer:] @ self._extend
        entries = self._pattern.add_up(np.subtract(matrices[:, :outer, :outer], condensed, out=condensed))
        matrix = self._pattern.matrix(entries)
        self._solver: _Direct | _TwoLevel
        if space.dim < 3 or matrix.shape[0] <= _DIRECT_IN_3D or space.degree == 1:
            self._solver = _Direct(matrix)
        else:
            self._solver = _TwoLevel(space, matrix, entries, held[: self._pattern.size], row_scales)

    def solve(self, load: Array, accuracy: float = 1e-10, transposed: bool = False) -> Array:
        """The solution for one load ``(size,)``. An iteration stops at the relative ``accuracy``."""
        if not np.isfinite(load.sum()):
            raise LinearSolveError("the load is not finite")
        pattern = self._pattern
        inner, reduce, extend = self._inner, self._reduce, self._extend
        if transposed:
            inner, reduce, extend = inner.mT, extend.mT, reduce.mT
        inside = load[pattern.size :].reshape(len(inner), -1).T
        moved = np.bincount(pattern.dofs.ravel(), apply(reduce, inside).T.ravel(), pattern.size)
        skeleton = self._solver.solve(load[: pattern.size] - moved, accuracy, transposed)
        return np.r_[skeleton, (apply(inner, inside) - apply(extend, skeleton[pattern.dofs].T)).T.ravel()]


class _Direct:
    """SuperLU, kept to the diagonal and to an ordering made for a symmetric pattern."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix, self._factors = matrix, _factorise(matrix)

    def solve(self, load: Array, accuracy: float, transposed: bool) -> Array:
        matrix = self._matrix.T if transposed else self._matrix
        solution, residual = np.zeros_like(load), load
        for _ in range(4):
            solution = solution + self._factors.solve(residual, "N" if transposed else "T")
            residual = load - matrix @ solution
            worst = abs(residual).max()
            if (
                worst <= _BACKWARD_ERROR * abs(load).max()
                or worst <= 1e-13 * (abs(matrix) @ abs(solution)).max()
            ):
                return solution
        raise LinearSolveError(
            f"a direct solve left a residual of {worst:.1e} for a load of {abs(load).max():.1e}"
        )


class _TwoLevel:
    """GMRES, preconditioned by a solve on linear elements and then on each cell's own nodes."""

    def __init__(self, space: Space, matrix: sparse.csr_array, entries: Array, fixed: Array, row_scales: Array | None) -> None:
        pattern = pattern_of(space)
        self._matrix, self._dofs = matrix, pattern.dofs
        self._rescue: _Direct | None = None
        self._diagonal = abs(matrix.diagonal())
        rows = self._diagonal[pattern.dofs][:, :, None]
        self._blocks = np.empty(pattern.slots.shape, np.float32)
        for start in range(0, len(rows), 512):
            part = slice(start, start + 512)
            self._blocks[part] = invert(entries.take(pattern.slots[part]) / rows[part])
        self._share = 1 / np.bincount(pattern.dofs.ravel())

        cells = space.node_cells[: pattern.size]
        local = space.gather(np.broadcast_to(np.arange(space.element.size)[:, None], space.dofs.shape))[
            : pattern.size
        ]
        hats = barycentric(space.element.nodes).T[local] * ~fixed[:, None]
        node, corner = np.nonzero(hats > 1e-12)
        vertex, hats = space.mesh.t[corner, cells[node]], hats[node, corner]
        used, vertex = np.unique(vertex, return_inverse=True)
        self._prolong = sparse.csr_array((hats, (node, vertex)), shape=(pattern.size, used.size))
        if row_scales is not None:
            largest = np.full(used.size, -np.inf)
            np.maximum.at(largest, vertex, row_scales[node])
            hats = hats * np.exp(row_scales[node] - largest[vertex])
        self._restrict = sparse.csr_array((hats, (vertex, node)), shape=(used.size, pattern.size))
        self._pushed = matrix @ self._prolong
        coarse = self._restrict @ self._pushed
        self._coarse = _factorise(coarse + sparse.diags_array(1e-12 * coarse.diagonal()))

    def solve(self, load: Array, accuracy: float, transposed: bool) -> Array:
        if self._rescue is None:
            matrix = self._matrix.T if transposed else self._matrix
            cycle = self._transposed_cycle if transposed else self._cycle
            operator = LinearOperator(matrix.shape, lambda x: cycle(matrix @ x), dtype=float)
            # SciPy tests the true residual of what it is given, which here is close to the error itself.
            solution, failed = gmres(operator, cycle(load), rtol=accuracy, restart=80, maxiter=4)
            if not failed:
                return solution
            if load.size > _DIRECT_AS_LAST_RESORT:
                raise LinearSolveError(f"GMRES did not reach a relative residual of {accuracy:.0e}")
            self._rescue = _Direct(self._matrix)
        return self._rescue.solve(load, accuracy, transposed)

    def _cycle(self, residual: Array) -> Array:
        coarse = self._coarse.solve(self._restrict @ residual, "T")
        residual = (residual - self._pushed @ coarse) / self._diagonal
        return self._prolong @ coarse + self._share * self._smooth(self._blocks, residual)

    def _transposed_cycle(self, residual: Array) -> Array:
        smooth = self._smooth(self._blocks.mT, self._share * residual) / self._diagonal
        return smooth + self._restrict.T @ self._coarse.solve(
            self._prolong.T @ residual - self._pushed.T @ smooth
        )

    def _smooth(self, blocks: Array, residual: Array) -> Array:
        scale = abs(residual).max() or 1.0
        local = blocks @ (residual / scale).astype(np.float32).take(self._dofs)[:, :, None]
        return scale * np.bincount(self._dofs.ravel(), local.ravel(), residual.size)


def _factorise(matrix: sparse.csr_array) -> SuperLU:
    """The factors of the transpose, whose columns are our rows as they lie in memory."""
    try:
        return splu(
            matrix.T, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True}
        )
    except RuntimeError as error:
        raise LinearSolveError(str(error)) from error


def invert(blocks: Array) -> Array:
    """The inverses of small dense matrices ``(..., n, n)``."""
    try:
        return np.linalg.inv(blocks)
    except np.linalg.LinAlgError as error:
        raise LinearSolveError("a block of the matrix is singular") from error

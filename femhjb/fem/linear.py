"""Linear systems given by cell matrices: a direct solver, or a two-level iteration for large ones."""

import logging

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, SuperLU, gmres

from femhjb import tuning
from femhjb.fem.assembly import apply
from femhjb.fem.pattern import Pattern, factorise, pattern_of
from femhjb.fem.space import Space
from femhjb.mesh.quadrature import barycentric
from femhjb.support.arrays import Array
from femhjb.support.threads import in_parts

__all__ = ["LinearSolveError", "System", "invert"]

_DIRECT_AS_LAST_RESORT = 80_000
_MOST_SWEEPS = 5
_SINGLE = 1e-6
_CHUNK = 100_000  # numbers in the matrices of a batch of cells: few enough to stay in the cache
_BACKWARD_ERROR = 1e-9


class LinearSolveError(ArithmeticError):
    """A matrix is singular, or a solve left too large a residual."""


class System:
    """The sum of cell matrices ``(cells, n, n)``, made ready for many solves.

    The unknowns at the nodes ``fixed`` take the value of the load there; their rows in ``matrices``
    are overwritten. If row i has been divided by exp(``row_scales[i]``), the coarse level undoes that.
    In 2D the solver is direct, unless only ``rough`` solutions are wanted, as for Newton's steps.
    """

    def __init__(
        self,
        space: Space,
        matrices: Array,
        fixed: Array | None = None,
        row_scales: Array | None = None,
        *,
        rough: bool = False,
    ) -> None:
        skeleton = space.size - space.element.interior_dofs * len(matrices)
        small = space.dim == 1 or skeleton <= tuning.DIRECT[space.dim] or space.degree == 1
        self.space, self._pattern = space, pattern_of(space, small or space.dim < 3)
        direct = small or (space.dim == 2 and not rough)
        held = np.zeros(space.size, bool)
        if fixed is not None and fixed.size:
            held[fixed] = True
            node, cell = np.nonzero(held[space.dofs])
            numbers = space.dofs[node, cell]
            matrices[cell, node] = 0
            matrices[cell, node, node] = 1 / np.bincount(numbers)[numbers]

        self._inner, self._reduce, self._extend, condensed = _condense(matrices, self._pattern.outer)
        self._solver: _Direct | _TwoLevel
        if direct:
            self._solver = _Direct(self._pattern, condensed)
        else:
            self._solver = _TwoLevel(space, self._pattern, condensed, held, row_scales)

    @property
    def factorised(self) -> bool:
        """Whether the solver is direct, from the start or because iterating did not pay."""
        return isinstance(self._solver, _Direct) or self._solver.factors is not None

    def solve(
        self, load: Array, accuracy: float = 1e-10, transposed: bool = False, scale: float = np.inf
    ) -> Array:
        """The solution for one load ``(size,)``.

        An iteration stops at an error of ``accuracy`` times the solution's size, or ``scale`` if less.
        """
        if not np.isfinite(load.sum()):
            raise LinearSolveError("the load is not finite")
        pattern = self._pattern
        inner, reduce, extend = self._inner, self._reduce, self._extend
        if transposed:
            inner, reduce, extend = inner.mT, extend.mT, reduce.mT
        inside = load[pattern.size :].reshape(len(inner), -1).T
        moved = np.bincount(pattern.dofs.ravel(), apply(reduce, inside).T.ravel(), pattern.size)
        skeleton = self._solver.solve(load[pattern.nodes] - moved, accuracy, transposed, scale)
        solution = np.empty(load.size)
        solution[pattern.nodes] = skeleton
        solution[pattern.size :] = (apply(inner, inside) - apply(extend, skeleton[pattern.dofs].T)).T.ravel()
        return solution


def _condense(matrices: Array, outer: int) -> tuple[Array, Array, Array, Array]:
    """D⁻¹, BD⁻¹, D⁻¹C and A − BD⁻¹C, of [[A, B], [C, D]], where D couples the nodes inside a cell."""
    rim, core = slice(outer), slice(outer, None)
    A, B, C, D = (matrices[:, rows, columns] for rows in (rim, core) for columns in (rim, core))
    inner, reduce, extend, condensed = (np.empty(block.shape) for block in (D, B, C, A))

    def eliminate(part: slice) -> None:
        if not np.isfinite(matrices[part].sum()):
            raise LinearSolveError("the matrix is not finite")
        inner[part] = invert(D[part])
        np.matmul(B[part], inner[part], out=reduce[part])
        np.matmul(inner[part], C[part], out=extend[part])
        np.subtract(A[part], B[part] @ extend[part], out=condensed[part])

    in_parts(eliminate, len(matrices), _CHUNK // matrices[0].size + 1)
    return inner, reduce, extend, condensed


class _Direct:
    """A sparse factorisation, with iterative refinement."""

    def __init__(self, pattern: Pattern, matrices: Array) -> None:
        self._matrix = pattern.matrix(pattern.add_up(matrices))
        self._factors = _factorise(self._matrix, pattern.ordered)

    def solve(self, load: Array, accuracy: float, transposed: bool, scale: float) -> Array:
        matrix = self._matrix.T if transposed else self._matrix
        solution, residual, size = np.zeros_like(load), load, abs(load).max()
        for _ in range(4):
            solution = solution + self._factors.solve(residual, "N" if transposed else "T")
            residual = load - matrix @ solution
            worst = abs(residual).max()
            # Rounding leaves a residual in proportion to the solution, but not one as large as the load.
            if worst <= _BACKWARD_ERROR * size + 1e-300 or worst <= min(
                0.01 * size, 1e-13 * (abs(matrix) @ abs(solution)).max()
            ):
                return solution
        raise LinearSolveError(f"a direct solve left a residual of {worst:.1e} for a load of {size:.1e}")


class _TwoLevel:
    """GMRES on the cell matrices, preconditioned on linear elements and then on each cell's nodes."""

    def __init__(
        self, space: Space, pattern: Pattern, matrices: Array, fixed: Array, row_scales: Array | None
    ) -> None:
        self._pattern, self._matrices, dofs = pattern, matrices, pattern.dofs
        nodes = pattern.nodes[dofs, None]
        self.factors: _Direct | None = None
        # In 2D, iterate only until that has cost as much as a factorisation.
        self._budget = 0.7 * pattern.size**0.5 if space.dim < 3 else np.inf
        # Each cell has a say in a node in proportion to its part of the diagonal.
        parts = abs(np.einsum("cii->ci", matrices))[:, :, None] + 1e-300
        self._diagonal = self._add_up(parts)
        shares = parts / self._diagonal[dofs, None]
        # Single precision is enough for the blocks, unless the rows span many orders of magnitude.
        precision = np.float32 if row_scales is None else np.float64
        entries, self._blocks = pattern.add_up(matrices), np.empty(matrices.shape, precision)

        def invert_blocks(part: slice) -> None:
            blocks = entries.take(pattern.slots[part]) / self._diagonal[dofs[part], None]
            self._blocks[part] = invert(blocks) * shares[part]

        in_parts(invert_blocks, len(dofs), _CHUNK // matrices[0].size + 1)
        corners = space.mesh.t.T
        hats = barycentric(space.element.nodes).T[: pattern.outer].round(14) * ~fixed[nodes]
        tests = hats
        if row_scales is not None:
            scales = np.where(hats > 0, row_scales[nodes], -1e300)
            largest = np.full(space.mesh.nvertices, -1e300)
            np.maximum.at(largest, corners, scales.max(axis=1))
            tests = hats * np.exp(scales - largest[corners][:, None])

        some = np.empty(pattern.size, np.intp)  # a place in the cells' nodes for each of ours
        some[dofs] = np.arange(dofs.size).reshape(dofs.shape)
        vertices, width = space.mesh.nvertices, corners.shape[1]

        def by_nodes(local: Array) -> sparse.csr_array:
            entries, columns = local.reshape(-1, width)[some], corners[some // pattern.outer]
            starts = width * np.arange(pattern.size + 1, dtype=np.int32)
            return sparse.csr_array((entries.ravel(), columns.ravel(), starts), (pattern.size, vertices))

        self._corners, self._pushed = corners, matrices @ hats
        self._prolong, self._restrict = by_nodes(hats), by_nodes(tests).T
        rows, columns = np.broadcast_arrays(corners[:, :, None], corners[:, None])
        coarse = sparse.csr_array(((tests.mT @ self._pushed).ravel(), (rows.ravel(), columns.ravel())))
        diagonal = coarse.diagonal()
        self._coarse = _factorise(coarse + sparse.diags_array(1e-12 * diagonal + (diagonal == 0)))

    def solve(self, load: Array, accuracy: float, transposed: bool, scale: float) -> Array:
        if self.factors is None:
            matrices, cycle = (
                (self._matrices.mT, self._transposed_cycle) if transposed else (self._matrices, self._cycle)
            )
            operator = LinearOperator(
                (load.size, load.size), lambda x: cycle(self._apply(matrices, x)), dtype=float
            )
            # SciPy tests the true residual of what it is given, which here is close to the error itself.
            solution, goal = np.zeros_like(load), None
            for _ in range(_MOST_SWEEPS):
                start = cycle(load - self._apply(matrices, solution) if goal else load)
                size = np.linalg.norm(start)
                goal = goal or accuracy * min(size, scale * np.sqrt(load.size))
                # Blocks in single precision are linear only to about this, so go on from the true residual.
                reach = max(goal, _SINGLE * size)
                length, restarts = (
                    (100, 3) if np.isinf(self._budget) else (int(np.clip(self._budget, 1, 40)), 1)
                )
                step, failed = gmres(operator, start, rtol=0, atol=reach, restart=length, maxiter=restarts)
                solution += step
                if failed:
                    break
                if reach <= goal:
                    return solution
            # Whoever asks for a rough step has cheaper remedies than a factorisation that takes minutes.
            if np.isinf(self._budget) and load.size > _DIRECT_AS_LAST_RESORT / (6 if accuracy > 1e-3 else 1):
                raise LinearSolveError(f"GMRES did not reach a relative residual of {accuracy:.0e}")
            logging.getLogger("femhjb").info(
                "GMRES is slow on %d unknowns, so they are factorised.", load.size
            )
            self.factors = _Direct(self._pattern, self._matrices)
        return self.factors.solve(load, accuracy, transposed, scale)

    def _cycle(self, residual: Array) -> Array:
        self._budget -= 1
        coarse = self._coarse.solve(self._restrict @ residual, "T")
        residual = (residual - self._add_up(self._pushed @ coarse[self._corners, None])) / self._diagonal
        return self._prolong @ coarse + self._apply(self._blocks, residual)

    def _transposed_cycle(self, residual: Array) -> Array:
        self._budget -= 1
        smooth = self._apply(self._blocks.mT, residual) / self._diagonal
        pulled = np.bincount(
            self._corners.ravel(), (smooth[self._pattern.dofs][:, None] @ self._pushed).ravel()
        )
        return smooth + self._restrict.T @ self._coarse.solve(self._prolong.T @ residual - pulled)

    def _apply(self, matrices: Array, vector: Array) -> Array:
        scale = abs(vector).max() or 1.0  # single precision has a narrow range
        local = (vector / scale).astype(matrices.dtype).take(self._pattern.dofs)[:, :, None]
        products = np.empty_like(local)
        in_parts(
            lambda part: np.matmul(matrices[part], local[part], out=products[part]),
            len(local),
            8 * _CHUNK // matrices[0].size,
        )
        return scale * self._add_up(products)

    def _add_up(self, local: Array) -> Array:
        return np.bincount(self._pattern.dofs.ravel(), local.ravel(), self._pattern.size)


def _factorise(matrix: sparse.csr_array, ordered: bool = False) -> SuperLU:
    try:
        return factorise(matrix, ordered)
    except RuntimeError as error:
        raise LinearSolveError(str(error)) from error


def invert(blocks: Array) -> Array:
    """The inverses of small dense matrices ``(..., n, n)``."""
    try:
        return np.linalg.inv(blocks)
    except np.linalg.LinAlgError as error:
        raise LinearSolveError("a block of the matrix is singular") from error

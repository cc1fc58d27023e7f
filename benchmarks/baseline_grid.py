"""The grid baseline: policy iteration on nested uniform grids, with a sparse direct solver.

    python benchmarks/baseline_grid.py --help

Differences are central, with just enough added diffusion to keep the scheme monotone.
"""

from collections.abc import Callable

import ladder
import numpy as np
from cases import Case, Job
from hamiltonian import solve_curvature
from problem import compile_terrain
from sampled import NULL_SHIFT, density_figures
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

__all__ = ["ladders", "run"]


class Grid:
    """Cell centres of a reflecting cube, `cells` along each side. Fields are flat."""

    def __init__(self, terrain: Callable, dim: int, radius: float, cells: int) -> None:
        self.shape, self.h = (cells,) * dim, 2 * radius / cells
        self.index = np.indices(self.shape).reshape(dim, -1)
        self.f, *gradient = terrain(*((self.index + 0.5) * self.h - radius))
        self.gradient = np.array(gradient)

    def jumps(self, diffusion: np.ndarray | float, drift: np.ndarray) -> sparse.csr_array:
        """The generator diffusion·∂² + drift·∂, summed over the axes. `drift` is (dim, nodes)."""
        dim, cells = len(self.shape), self.shape[0]
        up = (diffusion / self.h**2 + drift / (2 * self.h)) * (self.index < cells - 1)
        down = (diffusion / self.h**2 - drift / (2 * self.h)) * (self.index > 0)
        bands = {0: -(up + down).sum(0)}
        for axis in range(dim):
            stride = cells ** (dim - 1 - axis)
            bands |= {stride: up[axis, :-stride], -stride: down[axis, stride:]}
        return sparse.diags_array(list(bands.values()), offsets=list(bands), format="csr")

    def doubled(self, field: np.ndarray) -> np.ndarray:
        return ndimage.zoom(field.reshape(self.shape), 2, order=1, mode="nearest", grid_mode=True).ravel()


def _resolve(generator: sparse.sparray, shift: float, load: np.ndarray) -> np.ndarray:
    """Solve (shift − generator) x = load."""
    matrix = (shift * sparse.eye_array(load.size) - generator).tocsc()
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(load)


def run(case: Case, radius: float, cells: int) -> tuple[list[float], int]:
    """The case's figures, and the number of unknowns. `cells` is a multiple of 4."""
    problem = case.problem
    terrain = compile_terrain(problem.landscape, problem.variables)
    grids = [Grid(terrain, problem.dim, radius, cells // coarsening) for coarsening in (4, 2, 1)]
    v, z = np.zeros((2, grids[0].f.size))
    beta = np.full_like(v, problem.constants[0])
    for grid in grids:
        laplacian = grid.jumps(1.0, np.zeros_like(grid.gradient))
        descent = grid.jumps(np.maximum(abs(grid.gradient) * grid.h / 2 - beta, 0), -grid.gradient)
        change = np.inf
        for _ in range(16):
            level = problem.discount * v - descent @ v - grid.f
            beta = solve_curvature(level, np.zeros_like(v), z, problem.constants)
            generator = descent + sparse.diags_array(beta) @ laplacian
            if change < 1e-3:
                break
            step = _resolve(generator, problem.discount, beta * (laplacian @ v - z))
            v, change = v + step, abs(step).max()
        if grid is not grids[-1]:
            v, z, beta = map(grid.doubled, (v, z, beta))
    mass = _resolve(generator.T, NULL_SHIFT, np.exp(3 * (grid.f.min() - grid.f)))
    values = ndimage.map_coordinates(
        v.reshape(grid.shape), (case.probes.T + radius) / grid.h - 0.5, mode="reflect"
    )
    return [*values, *density_figures(mass, 1.0, grid.f, case.betas)], v.size


def ladders(job: Job) -> list[list[ladder.Rung]]:
    """Ever finer grids for each radius. A second-order scheme is not tried below 1e-4."""
    radii = job.case.radii if job.tol >= 1e-4 else ()
    return [[{"radius": radius, "cells": 4 * round(8 * 1.4**step)} for step in range(14)] for radius in radii]


if __name__ == "__main__":
    ladder.main(ladder.Baseline("grid", run, ladders, threaded=False))

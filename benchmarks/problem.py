"""A temperature-control problem as the reference solvers and the baselines read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy
from hamiltonian import solve_curvature

__all__ = ["Problem", "compile_terrain"]


def compile_terrain(landscape: str, variables: str, modules: object = "numpy") -> Callable:
    """A function of the coordinates that lists f and ∇f. SymPy executes `landscape`: pass trusted text."""
    symbols = {name: sympy.Symbol(name, real=True) for name in variables}
    f = sympy.sympify(landscape, locals=symbols)
    return sympy.lambdify(list(symbols.values()), [f, *map(f.diff, symbols.values())], modules, cse=True)


_compiled = cache(compile_terrain)


@dataclass(frozen=True)
class Problem:
    """ρ v + ∇f·∇v − f = H(Δv) on the whole space.

    A radial landscape is written in `r`, any other in `x, y, z`. `kinks` lists the places on a line
    or a radius where f is not smooth. Every well that matters lies within `reach` of the origin.

    Each k of `transverse` adds a coordinate y to the `dim` others, and k y² to f. Then v gains a multiple
    of y², and neither the temperature nor the law of the other coordinates depends on y.
    """

    landscape: str
    dim: int
    temperature_range: tuple[float, float]
    discount: float
    exploration: float
    radial: bool = False
    kinks: tuple[float, ...] = ()
    reach: float = 2.0
    transverse: tuple[float, ...] = ()

    @property
    def curvatures(self) -> np.ndarray:
        """The coefficient k / (ρ + 4k) of each transverse y² in v."""
        return np.array([k / (self.discount + 4 * k) for k in self.transverse])

    @property
    def constants(self) -> tuple[float, float, float]:
        """(a, c, λ)."""
        low, high = self.temperature_range
        return float(low), float(high), float(self.exploration)

    @property
    def variables(self) -> str:
        return "r" if self.radial else "xyz"[: self.dim]

    def terrain(self, *coordinates: np.ndarray) -> list[np.ndarray]:
        """f and then the components of ∇f."""
        return _compiled(self.landscape, self.variables)(*coordinates)

    def invert(self, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The z with H(z) = level, and the temperature H′(z), both shaped as `level`."""
        z = np.zeros(level.size)
        temperature = solve_curvature(level.ravel(), np.zeros(level.size), z, self.constants)
        return z.reshape(level.shape), temperature.reshape(level.shape)

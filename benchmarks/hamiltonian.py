"""The Hamiltonian of temperature control, compiled, for the reference solvers and the baselines.

    H(z) = −λ ln ∫_a^c exp(−u z / λ) du,        λ = 0: min(a z, c z)

H is increasing and concave, and H′(z) is the temperature.
"""

import math

import numba
import numpy as np

__all__ = ["solve_curvature"]


@numba.njit(cache=True, error_model="numpy")
def _value_and_slope(z: float, a: float, c: float, exploration: float) -> tuple[float, float]:
    favoured = a if z > 0 else c
    if exploration == 0 or a == c:
        return favoured * z, favoured
    y = max(abs(z) * (c - a) / exploration, 1e-300)
    tail = math.expm1(-y)
    inwards = 1 / 2 - y / 12 + y**3 / 720 - y**5 / 30240 if y < 0.05 else 1 / y + (1 + tail) / tail
    value = favoured * z - exploration * math.log((a - c) * (tail / y))
    return value, favoured + inwards * (c - a if z > 0 else a - c)


@numba.njit(cache=True, error_model="numpy")
def solve_curvature(
    level: np.ndarray, relaxation: np.ndarray, z: np.ndarray, constants: tuple[float, float, float]
) -> np.ndarray:
    """Overwrite the guess `z` with the root of H(z) + relaxation·z = level, and return H′ there.

    The arrays are flat, and `constants` is (a, c, λ). Concavity makes Newton's method converge
    from any guess.
    """
    a, c, exploration = constants
    temperature = np.empty_like(z)
    for i in range(z.size):
        for _ in range(200):
            value, temperature[i] = _value_and_slope(z[i], a, c, exploration)
            change = (level[i] - value - relaxation[i] * z[i]) / (temperature[i] + relaxation[i])
            z[i] += change
            if abs(change) <= 1e-11 * (abs(z[i]) + exploration / c):
                break
    return temperature

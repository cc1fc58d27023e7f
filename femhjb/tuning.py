"""The numbers that were chosen by measurement."""

__all__ = ["degree", "layers"]

EVEN_REACH = {1: 1.15, 2: 1.08, 3: 1.03}
FIRST_REACH = {1: 3, 2: 3, 3: 1.75}
GROWTH = 1.4, 4.0
BY_CHANCE = 0.4
LOW_ORDER_FLUX = 0.03
LOW_ORDER_CELL = 3.0
AIM = 0.2
ORDER = 0.9
ASPECT = 4
COARSE_DEGREE = {1: 5, 2: 4, 3: 3}
COARSE_TOL = 6e-2
VALUE_SAFETY = {1: 1.0, 2: 1.4, 3: 1.0}
POLICY_GAIN = {1: 0.1, 2: 2.5, 3: 3.0}


def degree(dim: int, tol: float) -> int:
    return {1: 8, 2: 7 if tol > 2e-5 else 8 if tol > 2e-6 else 9, 3: 5 if tol > 5e-4 else 6}[dim]


def layers(dim: int, tol: float) -> int:
    """How many layers of cells the ball starts with. An even mesh does more per cell than a bisected one."""
    limits = {1: (1, 1, 1, 1, 1e-2, 1e-2, 1e-2, 1e-2), 2: (1, 1, 1, 1e-2, 5e-4, 2e-5), 3: (1, 1, 5e-3, 2e-4)}
    return sum(tol <= limit for limit in limits[dim])

"""The numbers that were chosen by measurement. docs/tuning.md has the evidence for each.

Numbers elsewhere are limits, shares of a tolerance or margins of one estimate. Dicts go by the dimension.
"""

__all__ = ["at_tolerance"]

# Speed. No result's accuracy rests on these.

#: The degree, and the even layers of cells in the ball, for tolerances above each key.
DEGREES = {1: {0.0: 8}, 2: {2e-5: 7, 2e-6: 8, 0: 9}, 3: {5e-4: 5, 0: 6}}
LAYERS = {1: {1e-2: 4, 0: 8}, 2: {1e-2: 3, 5e-4: 4, 2e-5: 5, 0: 6}, 3: {5e-3: 2, 2e-4: 3, 0: 4}}
#: In radii of the ball, how far the even layers reach, and how far the first mesh does at most.
EVEN_REACH = {1: 1.15, 2: 1.08, 3: 1.03}
FIRST_REACH = {1: 3, 2: 3, 3: 1.75}
#: The least and the greatest factor by which a truncation error makes a mesh grow.
GROWTH = 1.4, 4.0
#: The degree and the tolerance of the solve that finds the region.
COARSE_DEGREE, COARSE_TOL = {1: 5, 2: 4, 3: 3}, 6e-2
#: In 2D, the degree that predicts the errors of much higher ones, and the factor that each further one gains.
PREDICTING_DEGREE, DEGREE_GAIN = 5, 3.5
#: The share of the tolerance at which the next mesh aims, and of the degree that counts as its order.
AIM, ORDER = 0.2, 0.9
#: How much longer than thick a bisected cell may become along a front.
ASPECT = 4
#: The rounds in which a radial problem gets a new mesh of shells, and the layers at the centre of those.
SHELL_ROUNDS, SHELL_LAYERS = 3, {2: 5, 3: 2}
#: The rise of u to a pass, below which a density is a good start for the next mesh.
GENTLE_BARRIER = 30
#: The rise of u that the bulk of the mass spans, and the steepest cell of high order in and past that bulk.
STEEPEST = {1: (12, 20, 14), 2: (12, 24, 14), 3: (5, 16, 9)}
#: The contraction for which Newton's method keeps an old Jacobian.
REUSE = 0.2
#: The unknowns on the skeleton of a mesh, up to which a factorisation beats GMRES.
DIRECT = {2: 15_000, 3: 3_000}

# Accuracy. These turn the difference of two degrees into an estimate of the answer's error.

#: The error of v over the largest difference; and further factors for 1D, and for kinks in more dimensions.
VALUE_SAFETY = {1: 1.0, 2: 1.4, 3: 1.0}
LINE_SAFETY, KINK_SAFETY = 10, 1.7
#: The error of the policy at the lower degree over that at the higher.
POLICY_GAIN = {1: 0.1, 2: 2.5, 3: 3.0}
#: The error that cells' contributions of random sign leave, over their root sum of squares.
BY_CHANCE = 0.4
#: How much of the roughness of u in a cell is carried on to the mass beyond it.
ROUGH_POTENTIAL = 0.15
#: The error of edge fluxes over their departure from equilibrium: carried on, and in their own cell.
LOW_ORDER_FLUX, LOW_ORDER_CELL = 0.03, 3.0


def at_tolerance(table: dict[float, int], tol: float) -> int:
    return next(entry for limit, entry in table.items() if tol > limit)

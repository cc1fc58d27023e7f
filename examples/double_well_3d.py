"""Temperature control in three dimensions, for f = (x² − 1)² + 0.3x + y² + z².

With temperatures u in [a, c], discount ρ and exploration λ, the value solves

    ρv + ∇f·∇v − f = −λ ln ∫ exp(−u Δv/λ) du.

As f is quadratic in y and z, so is v, and the temperature depends on x alone: a hot slab covers the barrier.
"""

from pathlib import Path

import femhjb


def main(folder=Path("results"), tol=1e-3):
    landscape = "(x**2 - 1)**2 + 0.3*x + y**2 + z**2"
    solution = femhjb.solve(
        femhjb.TemperatureControl(landscape, temperature_range=(0.2, 1), exploration=0.2), tol=tol
    )
    nearest = solution.stationary_density().nearest_gibbs()

    print(solution)
    print("temperature at x = -1, 0, 1:", solution.temperature([[-1, 0, 0], [0, 0, 0], [1, 0, 0]]).round(2))
    print(f"nearest Gibbs law: beta = {nearest.beta:.3f}, TV = {nearest.tv:.3f}")
    print(
        "wrote", solution.export(folder / "double_well_3d.vtu"), solution.plot(folder / "double_well_3d.png")
    )
    return solution


if __name__ == "__main__":
    main()

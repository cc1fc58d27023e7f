"""The best temperature for Langevin dynamics in the tilted double well f = (x² − 1)² + 0.3x.

With temperatures u in [a, c], discount ρ and exploration λ, the value solves

    ρv + f′v′ − f = −λ ln ∫ exp(−u v″/λ) du.

The process runs hot on the barrier and cold in the wells. So it leaves less mass in the upper well than
the nearest Gibbs law does.
"""

from pathlib import Path

import femhjb


def main(folder=Path("results"), tol=1e-6):
    problem = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x", temperature_range=(0.1, 1), exploration=0.1)
    solution = femhjb.solve(problem, tol=tol)
    density = solution.stationary_density()
    nearest = density.nearest_gibbs()
    gibbs = femhjb.gibbs(problem.landscape, nearest.beta)

    print(solution)
    print("temperature at x = -1, 0, 1:", solution.temperature([-1, 0, 1]).round(3))
    print(f"nearest Gibbs law: beta = {nearest.beta:.4f}, TV = {nearest.tv:.4f}")
    print(
        f"mass at x > 0: {density.probability('x > 0'):.4f}, under that law {gibbs.probability('x > 0'):.4f}"
    )
    print(
        "wrote", solution.export(folder / "double_well_1d.vtu"), solution.plot(folder / "double_well_1d.png")
    )
    return solution, gibbs


if __name__ == "__main__":
    main()

"""How far the optimally cooled process is from every Gibbs law, for f = (x² − 1)² + 0.3x + y².

With temperatures u in [a, c], discount ρ and exploration λ, the value v and the stationary density p solve

    ρv + ∇f·∇v − f = −λ ln ∫ exp(−u Δv/λ) du,        ∇·(p∇f) + Δ(βp) = 0,

where β(x) is the mean of u under the optimal policy. As β varies, p is no Gibbs law exp(−f/β)/Z.
"""

from pathlib import Path

import femhjb


def main(folder=Path("results"), tol=1e-4):
    problem = femhjb.TemperatureControl(
        "(x**2 - 1)**2 + 0.3*x + y**2", temperature_range=(0.1, 1), exploration=0.1
    )
    solution = femhjb.solve(problem, tol=tol)
    density = solution.stationary_density()
    nearest = density.nearest_gibbs()

    print(solution)
    for beta in (0.1, 0.25, 0.5, 1):
        print(f"TV distance to the Gibbs law at beta = {beta:<4}: {density.tv_to_gibbs(beta):.4f}")
    print(f"nearest Gibbs law: beta = {nearest.beta:.4f}, TV = {nearest.tv:.4f}")
    print(
        "wrote", solution.export(folder / "double_well_2d.vtu"), solution.plot(folder / "double_well_2d.png")
    )
    return solution


if __name__ == "__main__":
    main()

"""Theorem 20 of Tang, Zhang and Zhou: the stationary law ρ_λ is continuous in λ, in total variation.

Claim: the distance between ρ_λ and ρ_λ′ vanishes as λ′ → λ, from either side. On this landscape it does
so in proportion to |λ′ − λ|, which is more than the theorem states. The theorem also assumes that v_λ has
bounded third derivatives, which is not checked here.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

CHANGES = (0.5, 0.1, 0.03, 0.01, 0.003)


def main(folder=Path("results"), explorations=(1, 0.1, 0.01), changes=CHANGES, tol=3e-6):
    """Returns for each λ the distances ``(2, changes)`` to λ′ = λ(1 + change) and to λ′ = λ(1 − change)."""
    problem = femhjb.TemperatureControl(femhjb.landscapes.two_wells)

    def stationary(exploration):
        return femhjb.solve(problem.replace(exploration=exploration)).stationary_density(tol=tol)

    figure, distances = Figure((6, 4), dpi=200, layout="constrained"), {}
    axes = figure.subplots()
    print(f"Total variation, to within {2 * tol:g}:")
    print("|lambda'/lambda - 1|", *(f"{change:9g}" for change in changes))
    for exploration in explorations:
        density = stationary(exploration)
        distances[exploration] = above, below = np.array(
            [
                [density.tv(stationary(exploration * (1 + side * size))) for size in changes]
                for side in (1, -1)
            ]
        )
        for side, row in ("above", above), ("below", below):
            print(f"{side} lambda = {exploration:<5g}", *(f"{distance:9.6f}" for distance in row))
        (line,) = axes.loglog(changes, above, "o-", markersize=4, label=rf"$\lambda = {exploration:g}$")
        axes.loglog(changes, below, "s", color=line.get_color(), fillstyle="none", markersize=6)
    axes.plot([], [], "ko", markersize=4, label=r"$\lambda' > \lambda$")
    axes.plot([], [], "ks", fillstyle="none", markersize=6, label=r"$\lambda' < \lambda$")
    axes.loglog(changes, changes, "k--", linewidth=1, label="slope 1")
    axes.set(xlabel=r"$|\lambda' - \lambda|\,/\,\lambda$")
    axes.set(ylabel=r"total variation between $\rho_\lambda$ and $\rho_{\lambda'}$")
    axes.legend(frameon=False, ncols=2, loc="lower right")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "stability.png")
    return distances


if __name__ == "__main__":
    main()

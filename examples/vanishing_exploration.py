"""Theorem 15 of Tang, Zhang and Zhou: v_λ tends to the classical value v at the rate λ ln(1/λ).

Claim: on the ball of radius 2, sup|v_λ − v| / (λ ln(1/λ)) levels off, so the rate is attained. The level
is 1/ρ, for the discount ρ: where Δv = z ≠ 0, smoothing raises the Hamiltonian by about λ ln(|z|/λ), and
this is paid for a discounted time of 1/ρ. The temperature tends to a switch between its two extremes.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

EXPLORATIONS = (1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
SMOOTH = 0.1  # the λ whose temperature is drawn


def main(folder=Path("results"), explorations=EXPLORATIONS, tol=5e-6):
    """Returns sup|v_λ − v| for each λ, and the temperatures on the ball for λ = 0.1 and λ = 0."""
    problem = femhjb.TemperatureControl(femhjb.landscapes.two_wells)
    solutions = {
        exploration: femhjb.solve(problem.replace(exploration=exploration), tol=tol, radius=2.1)
        for exploration in {0, SMOOTH, *explorations}
    }
    x = np.linspace(-2, 2, 401)
    grid = np.stack(np.meshgrid(x, x), axis=-1)
    inside = np.linalg.norm(grid, axis=-1) <= 2
    points, gaps = grid[inside], {}
    classical = solutions[0].value(points)

    print("lambda   sup|v_lambda - v|   over lambda ln(1/lambda)")
    for exploration in explorations:
        gaps[exploration] = gap = abs(solutions[exploration].value(points) - classical).max()
        ratio = f"{gap / (exploration * np.log(1 / exploration)):.2f}" if exploration < 1 else "-"
        print(f"{exploration:<8g} {gap:17.5f}   {ratio:>5}")
    print(f"Each supremum is within {2 * tol * abs(classical).max():.0e}.")

    figure = Figure((11, 3.5), dpi=160, layout="constrained")
    rate, *maps = figure.subplots(1, 3, width_ratios=(1.25, 1, 1))
    small = np.geomspace(min(explorations), 0.3)
    rate.loglog(list(gaps), list(gaps.values()), "o", label=r"$\sup\,|v_\lambda - v|$")
    rate.loglog(small, small * np.log(1 / small), "k-", linewidth=1, label=r"$\lambda\,\ln(1/\lambda)$")
    rate.loglog(small, small, "k:", linewidth=1, label=r"$\lambda$")
    rate.set(xlabel=r"exploration $\lambda$", title="Distance to the classical value")
    rate.legend(frameon=False)
    temperatures = [solutions[exploration].temperature(points) for exploration in (SMOOTH, 0)]
    titles = rf"Smooth, $\lambda = {SMOOTH}$", r"Bang-bang, $\lambda = 0$"
    for axes, temperature, title in zip(maps, temperatures, titles, strict=True):
        field = np.full(inside.shape, np.nan)
        field[inside] = temperature
        colours = axes.pcolormesh(x, x, field, cmap="plasma", vmin=0.1, vmax=1)
        axes.plot(*femhjb.landscapes.two_wells.minima.T, "w+")
        axes.set(aspect=1, title=title, xlabel="$x$", ylabel="$y$", xticks=[-2, 0, 2], yticks=[-2, 0, 2])
    figure.colorbar(colours, ax=maps, label="temperature", shrink=0.9)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "vanishing_exploration.png")
    return gaps, temperatures


if __name__ == "__main__":
    main()

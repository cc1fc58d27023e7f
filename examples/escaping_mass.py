"""Theorem 18 (ii) of Tang, Zhang and Zhou: however small λ is, ρ_λ does not gather at the minimiser.

Claim: the mass further than δ from the minimiser falls with λ, and levels off at the positive mass that
the bang-bang process leaves there, since the temperature never drops below the bottom a of its range.
That floor is small for a wide δ. It is lower even than under the Gibbs law at a, as the control empties
the upper well.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

EXPLORATIONS = np.geomspace(10, 1e-4, 16)


def main(folder=Path("results"), explorations=EXPLORATIONS, distances=(0.1, 0.25, 0.5), tol=1e-5):
    """Returns the masses ``(explorations, distances)``, then those at λ = 0 and of the Gibbs law at a."""
    landscape = femhjb.landscapes.two_wells
    problem = femhjb.TemperatureControl(landscape)
    x, y = landscape.minima[0]

    def away(name, density):
        masses = [density.probability(f"hypot(x - {x}, y - {y}) > {distance}") for distance in distances]
        print(f"{name:<17}", *(f"{mass:12.5f}" for mass in masses))
        return np.array(masses)

    def stationary(exploration):
        return femhjb.solve(problem.replace(exploration=exploration), tol=tol).stationary_density()

    print("mass further than", *(f"{distance:12g}" for distance in distances))
    masses = np.array([away(f"lambda = {weight:.2g}", stationary(weight)) for weight in explorations])
    floor = away("lambda = 0", stationary(0))
    coldest = away("Gibbs law at a", femhjb.gibbs(landscape, problem.temperature_range[0]))

    figure = Figure((6, 4), dpi=200, layout="constrained")
    axes = figure.subplots()
    for distance, curve, level in zip(distances, masses.T, floor, strict=True):
        (line,) = axes.loglog(explorations, curve, "o-", markersize=4, label=rf"$\delta = {distance}$")
        axes.axhline(level, color=line.get_color(), linestyle="--", linewidth=1)
    axes.plot([], [], "k--", linewidth=1, label=r"bang-bang, $\lambda = 0$")
    axes.set(xlabel=r"exploration $\lambda$", ylabel=r"mass further than $\delta$ from the minimiser")
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.07))
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "escaping_mass.png")
    return masses, floor, coldest


if __name__ == "__main__":
    main()

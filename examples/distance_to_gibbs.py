"""Theorem 18 (iii) of Tang, Zhang and Zhou: ρ_λ keeps a positive distance from every Gibbs law.

Claim: for each λ, the distance in total variation to exp(−f/β)/Z has a positive floor over β. The floor
depends on λ. It peaks near λ = 0.3, and falls like 1/λ for a large λ, as the policy becomes uniform.
So no one floor serves for all λ.

For f = x² + y² the floor is zero: v is quadratic, so the temperature is constant and ρ_λ is a Gibbs law.
That landscape has an unbounded gradient, and the theorem does not cover it.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

LANDSCAPES = {"Two wells": femhjb.landscapes.two_wells, "Quadratic": "x**2 + y**2"}
EXPLORATIONS = 10 ** (np.arange(8, -13, -1) / 4)
DRAWN = (1, 0.1, 0.01)  # the λ whose whole curve over β is drawn


def main(folder=Path("results"), explorations=EXPLORATIONS, count=40, tol=1e-4):
    """Returns the nearest Gibbs laws, as ``{landscape: {λ: (beta, tv)}}``."""
    figure, nearest = Figure((11, 3.7), dpi=160, layout="constrained"), {}
    *curves, floors = figure.subplots(1, 3)
    for axes, (name, landscape) in zip(curves, LANDSCAPES.items(), strict=True):
        nearest[name] = {}
        for exploration in sorted({*explorations, *DRAWN}, reverse=True):
            problem = femhjb.TemperatureControl(landscape, exploration=exploration)
            density = femhjb.solve(problem, tol=tol).stationary_density()
            nearest[name][exploration] = beta, tv = density.nearest_gibbs()
            if exploration in DRAWN:
                betas = np.sort([*np.geomspace(0.05, 1.5, count), *beta * np.geomspace(0.9, 1 / 0.9, 9)])
                label = rf"$\lambda = {exploration:g}$"
                (line,) = axes.semilogx(betas, density.tv_to_gibbs(betas), label=label)
                axes.plot(beta, tv, "o", color=line.get_color(), markersize=4, clip_on=False)
        axes.set(title=name, xlabel=r"temperature $\beta$ of the Gibbs law", ylim=(0, 0.4), xlim=(0.05, 1.5))
        axes.set_xticks([0.1, 0.2, 0.5, 1], ["0.1", "0.2", "0.5", "1"])

    print(f"The nearest Gibbs law, with distances to within {tol:g}:")
    print("lambda  ", *(f"{name + ': beta':>18}      TV" for name in nearest))
    for exploration in nearest["Two wells"]:
        cells = ("{:18.3f}  {:.4f}".format(*laws[exploration]) for laws in nearest.values())
        print(f"{exploration:<8.3g}", *cells)

    laws = nearest["Two wells"]
    floors.loglog(list(laws), [law.tv for law in laws.values()], "k.-", linewidth=1)
    for number, exploration in enumerate(DRAWN):
        floors.plot(exploration, laws[exploration].tv, f"C{number}o")
    floors.set(title="The floor for two wells", xlabel=r"exploration $\lambda$")
    floors.set_ylabel(r"least total variation over $\beta$")
    curves[0].set_ylabel(r"total variation to $\rho_\lambda$")
    figure.legend(*curves[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "distance_to_gibbs.png")
    return nearest


if __name__ == "__main__":
    main()

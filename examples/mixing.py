"""Theorem 18 (i) of Tang, Zhang and Zhou: the optimal process converges to its stationary law ρ_λ.

The distance in total variation falls from any start. In the long run it falls exponentially, at the
spectral gap of the generator, which is set by the slow exchange of mass between the two wells.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

STARTS = {"in the shallow well": (1.0, -0.4), "on the slope": (0.0, 1.5), "in the deep well": (-1.05, 0.25)}


def main(folder=Path("results"), starts=STARTS, count=12, tol=1e-4):
    """Returns the spectral gap, the times, and for each start the distances at those times."""
    solution = femhjb.solve(femhjb.TemperatureControl(femhjb.landscapes.two_wells, exploration=0.1), tol=tol)
    stationary, gap = solution.stationary_density(), solution.relaxation_rate()
    times = 3.5 / gap * (np.arange(1, count + 1) / count) ** 2
    print(f"spectral gap {gap:.4f}")

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    distances = {}
    for name, start in starts.items():
        distances[name] = tv = np.array([density.tv(stationary) for density in solution.evolve(start, times)])
        decay = np.log(tv[-2] / tv[-1]) / (times[-1] - times[-2])
        print(f"start {name}: TV {tv[0]:.3f} at t = {times[0]:.2f}, {tv[-1]:.4f} at t = {times[-1]:.0f}")
        print(f"  last rate of decay {decay:.4f}")
        axes.semilogy(times, tv, "o-", markersize=4, label=f"start {name}")
    axes.semilogy(times, 1.6 * np.exp(-gap * times), "k--", linewidth=1, label=f"slope of the gap, {gap:.4f}")
    axes.set(xlabel="time", ylabel=r"total variation to $\rho_\lambda$", xlim=0)
    axes.legend(frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "mixing.png", dpi=200)
    return gap, times, distances


if __name__ == "__main__":
    main()

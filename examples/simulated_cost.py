"""Theorem 11 of Tang, Zhang and Zhou: v_λ is the cost that the optimal process really pays.

Claim: from each start, the mean discounted cost of simulated paths, entropy included, agrees with v_λ to
within the sampling error, for a small and a large exploration weight λ alike.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb


def main(folder=Path("results"), paths=1000, starts=7, explorations=(0.03, 0.3)):
    """Returns each simulated mean's distance from v_λ in standard errors, ``(explorations, starts)``."""
    line = np.linspace([-1.6, 0.5], [1.6, -0.6], 200)  # through both wells
    points = np.linspace(line[0], line[-1], starts)
    figure = Figure(figsize=(6.4, 5.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1.3))
    rng, scores = np.random.default_rng(0), []

    print("lambda       x       y   value   simulated cost")
    for number, exploration in enumerate(explorations):
        problem = femhjb.TemperatureControl(
            femhjb.landscapes.two_wells, discount=0.5, exploration=exploration
        )
        solution = femhjb.solve(problem, radius=2)
        # By time 20 the discount has left less than 1e-4 of the cost unpaid.
        costs = np.array([solution.simulate(point, 20, paths=paths, seed=rng).payoff for point in points])
        values, means = solution.value(points), costs.mean(axis=1)
        errors = costs.std(axis=1, ddof=1) / np.sqrt(paths)
        scores.append((means - values) / errors)
        for (x, y), value, mean, error in zip(points, values, means, errors, strict=True):
            print(f"{exploration:6g} {x:7.2f} {y:7.2f} {value:7.4f}   {mean:.4f} +/- {error:.4f}")

        color = f"C{number}"
        above.plot(line[:, 0], solution.value(line), color, label=f"$v_λ$, λ = {exploration:g}")
        above.errorbar(points[:, 0], means, 2 * errors, fmt="o", color=color, markersize=4)
        below.plot(points[:, 0], scores[-1], "o", color=color, markersize=4)

    above.set(
        ylabel="discounted cost", title=f"The value (lines) and the mean cost of {paths:,} paths (dots)"
    )
    above.legend()
    below.axhspan(-2, 2, color="0.92", zorder=0)
    below.set(xlabel="x of the start, on a line through both wells", ylabel="difference, in\nstandard errors")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "simulated_cost.png", dpi=150)
    print(f"The largest difference is {np.abs(scores).max():.1f} standard errors.")
    return np.array(scores)


if __name__ == "__main__":
    main()

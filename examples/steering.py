"""Steering round a vortex to a target, with a bounded sideways push. The policy sharpens as λ → 0.

    dX = (−X/2 − Y + u) dt + 0.4 dB₁,    dY = (X − Y/2) dt + 0.4 dB₂,    |u| ≤ 1,
    v = c + (−x/2 − y) ∂v/∂x + (x − y/2) ∂v/∂y + 0.08 Δv − λ ln ∫ exp(−u ∂v/∂x / λ) du.

The cost c is 1, but for a dip at the target (0.5, 0.5). The mean push tends to −sign(∂v/∂x).
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb


def main(folder=Path("results"), explorations=(0.1, 0.02, 0.004), tol=1e-4):
    problem = femhjb.ControlProblem(
        drift=["-x/2 - y + u", "x - y/2"],
        volatility=0.4,
        cost="1 - exp(-2*((x - 0.5)**2 + (y - 0.5)**2))",
        controls=(-1, 1),
    )
    x = np.linspace(-1.5, 1.5, 201)
    points, variances = np.stack(np.meshgrid(x, x), axis=-1).reshape(-1, 2), []
    figure = Figure((11, 6.4), dpi=160, layout="constrained")
    panels = figure.subplots(2, len(explorations), sharex=True, sharey=True)
    for exploration, (upper, lower) in zip(explorations, panels.T, strict=True):
        policy = femhjb.solve(problem.replace(exploration=exploration), tol=tol, radius=2.2).policy(points)
        variances.append(policy.variance.mean())
        print(f"lambda = {exploration:<5}: over the square, the variance of u averages {variances[-1]:.4f}")
        mean = upper.pcolormesh(x, x, policy.mean.reshape(x.size, -1), cmap="RdBu_r", vmin=-1, vmax=1)
        variance = lower.pcolormesh(
            x, x, policy.variance.reshape(x.size, -1), cmap="Purples", vmin=0, vmax=1 / 3
        )
        upper.set_title(f"λ = {exploration}")
    for axes in panels.flat:
        axes.plot(0.5, 0.5, "*", color="gold", markeredgecolor="black", markersize=13)
        axes.set(aspect=1, xlabel="$x$", ylabel="$y$", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        axes.label_outer()
    figure.colorbar(mean, ax=panels[0], label="mean of $u$")
    figure.colorbar(variance, ax=panels[1], label="variance of $u$")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "steering.png")
    return variances


if __name__ == "__main__":
    main()

"""An exploratory linear-quadratic problem with control in the noise, beside its closed form.

    dX = (−X + u/2) dt + (0.3X + u) dB,        r = −(x² + xu + u² + x + 2u),
    v = λ ln ∫ exp([r + (−x + u/2) v′ + (0.3x + u)² v″/2] / λ) du.

With v = ax²/2 + bx + c the exponent is quadratic in u, so the policy is Gaussian, with variance λ/(2 − a)
and mean ((0.8a − 1)x + b/2 − 2)/(2 − a). Matching powers of x gives a, b and c.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb


def closed_form(x, exploration):
    """The value, and the policy's mean and variance."""
    a = np.roots([3.55, -5.42, -3]).min()  # (2.91a + 2)(2 − a) = (0.8a − 1)²
    slope, variance = (0.8 * a - 1) / (2 - a), exploration / (2 - a)
    b = -(1 + 2 * slope) / (2 - slope / 2)
    c = (b / 2 - 2) ** 2 / (4 - 2 * a) + exploration / 2 * np.log(2 * np.pi * variance)
    return a * x**2 / 2 + b * x + c, slope * x + (b / 2 - 2) / (2 - a), np.full_like(x, variance)


def main(folder=Path("results"), tol=1e-6):
    problem = femhjb.ControlProblem(
        drift=["-x + u/2"],
        volatility="0.3*x + u",
        reward="-(x**2 + x*u + u**2 + x + 2*u)",
        controls=(-np.inf, np.inf),
    )
    x, errors = np.linspace(-2, 2, 41), {}
    figure = Figure((11, 3.2), dpi=160, layout="constrained")
    panels = dict(
        zip(["Value", "Mean of the policy", "Variance of the policy"], figure.subplots(1, 3), strict=True)
    )
    for exploration in (1, 0.5, 0.1):
        solution = femhjb.solve(problem.replace(exploration=exploration), tol=tol, radius=2)
        found = np.array([solution.value(x), solution.policy(x).mean, solution.policy(x).variance])
        exact = closed_form(x, exploration)
        errors[exploration] = abs(found - exact).max(axis=1)
        print(
            "lambda = {:<3}: errors of the value {:.0e}, mean {:.0e}, variance {:.0e}".format(
                exploration, *errors[exploration]
            )
        )
        for (title, axes), ours, theirs in zip(panels.items(), found, exact, strict=True):
            axes.plot(x, ours, label=f"λ = {exploration}")
            axes.plot(x[::4], theirs[::4], "k.", label="closed form" if exploration == 0.1 else "")
            axes.set(title=title, xlabel="$x$")
    panels["Mean of the policy"].legend(frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "linear_quadratic.png")
    return errors


if __name__ == "__main__":
    main()

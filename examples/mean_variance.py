"""The exploratory mean-variance portfolio, beside its closed form.

Wealth X, of which u is held in a stock with volatility σ and Sharpe ratio s, follows dX = σu (s dt + dB).
The least variance at time 1 with mean z, for a Lagrange multiplier w, solves

    −∂v/∂t = −λ ln ∫ exp(−[σsu v′ + σ²u² v″/2] / λ) du,        v(1, x) = (x − w)² − (w − z)².

The policy is Gaussian. Its mean does not depend on λ or t, and its variance falls as the horizon nears.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

SIGMA, SHARPE, TARGET, EXPLORATION = 0.2, 0.5, 1.4, 2.0
W = (TARGET * np.exp(SHARPE**2) - 1) / np.expm1(SHARPE**2)  # so that a wealth of 1 grows to the target


def closed_form(x, t):
    """The value, and the policy's mean and variance."""
    growth, last = SHARPE**2 * (1 - t), EXPLORATION / (2 * SIGMA**2)
    bonus = EXPLORATION / 2 * (1 - t) * (np.log(2 * np.pi * last) + growth / 2)
    value = (x - W) ** 2 * np.exp(-growth) - (W - TARGET) ** 2 - bonus
    return value, SHARPE / SIGMA * (W - x), np.full_like(x, last * np.exp(growth))


def main(folder=Path("results"), tol=1e-5):
    problem = femhjb.ControlProblem(
        drift=["sigma*s*u"],
        volatility="sigma*u",
        cost=0,
        controls=(-np.inf, np.inf),
        exploration=EXPLORATION,
        horizon=1,
        terminal="(x - w)**2 - (w - target)**2",
        parameters={"sigma": SIGMA, "s": SHARPE, "w": W, "target": TARGET},
    )
    solution = femhjb.solve(problem, tol=tol, center=2, radius=2)
    x, errors = np.linspace(0, 4, 41), {}
    figure = Figure((11, 3.2), dpi=160, layout="constrained")
    panels = dict(
        zip(["Value", "Mean of the holding", "Variance of the holding"], figure.subplots(1, 3), strict=True)
    )
    for t in (0, 0.5, 0.9):
        found = np.array([solution.value(x, t), solution.policy(x, t).mean, solution.policy(x, t).variance])
        exact = closed_form(x, t)
        errors[t] = (abs(found - exact) / np.maximum(1, np.abs(exact))).max(axis=1)
        print("t = {:<3}: errors of the value {:.0e}, mean {:.0e}, variance {:.0e}".format(t, *errors[t]))
        for (title, axes), ours, theirs in zip(panels.items(), found, exact, strict=True):
            axes.plot(x, ours, label=f"$t$ = {t}")
            axes.plot(x[::4], theirs[::4], "k.", label="closed form" if t == 0.9 else "")
            axes.set(title=title, xlabel="wealth $x$")
    panels["Mean of the holding"].legend(frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "mean_variance.png")
    return errors


if __name__ == "__main__":
    main()

"""Theorem 21 of Tang, Zhang and Zhou: on a finite horizon too, v_λ tends to the classical value v.

Temperature control up to time T, on two Gaussian wells in a rounded cone, in one dimension:

    −∂v/∂t + f′v′ − f = −λ ln ∫ exp(−u v″/λ) du,        v(T, x) = 0.

Claim: sup|v_λ − v| over |x| ≤ 2 and all times vanishes with λ. The theorem gives no rate. The numbers
approach T λ ln(1/λ): the rate of the infinite horizon, with the time left in place of 1/ρ.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb

LANDSCAPE = "2*sqrt(1 + x**2) - 2.5*exp(-2*(x + 1.2)**2) - 2*exp(-2*(x - 1.2)**2)"
SLOPE = "2*x/sqrt(1 + x**2) + 10*(x + 1.2)*exp(-2*(x + 1.2)**2) + 8*(x - 1.2)*exp(-2*(x - 1.2)**2)"
HORIZON = 1


def main(folder=Path("results"), explorations=(0.3, 0.1, 0.03, 0.01, 0.003), tol=5e-4):
    """Returns for each λ the supremum of |v_λ − v| over x, at even times from 0 to the horizon."""
    problem = femhjb.ControlProblem(
        drift=[f"-({SLOPE})"], volatility="sqrt(2*u)", cost=LANDSCAPE, controls=(0.1, 1), horizon=HORIZON
    )
    x, times = np.linspace(-2, 2, 401), np.linspace(0, HORIZON, 41)

    def values(exploration):
        solution = femhjb.solve(problem.replace(exploration=exploration), tol=tol, radius=2)
        return np.array([solution.value(x, t) for t in times])

    figure = Figure((11, 3.7), dpi=160, layout="constrained")
    start, history, rate = figure.subplots(1, 3)
    classical, gaps = values(0), {}
    print("lambda   sup|v_lambda - v|   over T lambda ln(1/lambda)")
    for exploration in explorations:
        smooth = values(exploration)
        gaps[exploration] = gap = abs(smooth - classical).max(axis=1)
        ratio = gap.max() / (HORIZON * exploration * np.log(1 / exploration))
        print(f"{exploration:<8g} {gap.max():17.4f}   {ratio:5.2f}")
        start.plot(x, smooth[0], linewidth=1.2, label=rf"$\lambda = {exploration:g}$")
        history.plot(times, gap)
    print(f"Each supremum is within {2 * tol * abs(classical).max():.0e}.")

    start.plot(x, classical[0], "k--", linewidth=1, label=r"$\lambda = 0$")
    start.set(title="The value at time 0", xlabel="$x$")
    history.set(
        title=r"The largest $|v_\lambda - v|$ at each time", xlabel="time $t$", xlim=(0, HORIZON), ylim=0
    )
    small = np.geomspace(min(explorations), max(explorations))
    rate.loglog(explorations, [gap.max() for gap in gaps.values()], "ko", label="computed")
    rate.loglog(
        small, HORIZON * small * np.log(1 / small), "k", linewidth=1, label=r"$T\lambda\,\ln(1/\lambda)$"
    )
    rate.set(title="The largest at any time", xlabel=r"exploration $\lambda$", ylim=(0.01, 1))
    rate.legend(frameon=False)
    figure.legend(*start.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "finite_horizon.png")
    return gaps


if __name__ == "__main__":
    main()

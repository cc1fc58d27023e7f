"""The comparison of Gao, Xu and Zhou: four schedules of the temperature, each started in the wrong well.

Every schedule gets the same number of tuning trials and the same number of gradient calls. Its best
setting is then run again on fresh noise. The score is the mean of f − min f over the last half of the calls.
The settings are our own, so this does not reproduce the published figure.

Claim: the tuned state-dependent temperature leaves the wrong well, but replica exchange ends lower, since
the copy that it reports has no noise. The order of the other three depends on the number of calls.
"""

import time
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import femhjb
from femhjb import Constant, PowerLaw, ReplicaExchange, anneal

CASES = {  # the landscape, a temperature near the height of its barrier, and step sizes
    "1D": (femhjb.landscapes.piecewise_double_well, 6.0, (0.1, 0.4)),
    "2D": (femhjb.landscapes.two_wells, 0.8, (0.05, 0.15)),
}


def described(schedule):
    return ", ".join(f"{name} = {value:g}" for name, value in vars(schedule).items())


def candidates(landscape, barrier):
    """Six settings for each schedule, as ``{name: {setting: schedule}}``, and the seconds of each solve."""
    solutions, seconds = {}, []
    for top, share in product((1, 5), (0.003, 0.015, 0.075)):
        options = {"temperature_range": (barrier / 100, top * barrier), "exploration": share * barrier}
        started = time.perf_counter()
        solution = femhjb.solve(femhjb.TemperatureControl(landscape, discount=0.2, **options), tol=1e-3)
        seconds.append(time.perf_counter() - started)
        solutions[f"hottest {top * barrier:g}, exploration {share * barrier:g}"] = solution
    families = {
        "constant": [Constant(barrier * share) for share in (0.1, 0.15, 0.2, 0.3, 0.5, 1)],
        "power law": [PowerLaw(barrier * share, power) for share, power in product((2, 10), (0.5, 0.75, 1))],
        "replica exchange": [ReplicaExchange(barrier * share) for share in (0.2, 0.3, 0.5, 1, 2, 4)],
    }
    named = {
        name: {described(schedule): schedule for schedule in family} for name, family in families.items()
    }
    return named | {"state-dependent": solutions}, seconds


def curve(landscape, schedule, step_size, calls, paths, seed):
    """The mean of f − min f and its standard error, after 1, 2, ... ``calls`` gradient calls a path."""
    steps = max(calls // 50, 2)
    while True:  # what a step of a solution costs is known only afterwards
        run = anneal(
            landscape, landscape.minima[1], schedule, steps=steps, step_size=step_size, paths=paths, seed=seed
        )
        if run.calls_per_path[-1] >= calls:
            break
        steps = int(1.2 * steps * calls / run.calls_per_path[-1]) + 1
    excess = run.mean_landscape - landscape.minimum
    return [
        np.interp(np.arange(1, calls + 1), run.calls_per_path, part) for part in (excess, run.standard_error)
    ]


def main(folder=Path("results"), cases=("1D", "2D"), calls=800, paths=1000, trial_paths=100):
    """Returns the scores, as ``{case: {schedule: score}}``."""
    figure, scores = Figure(figsize=(10, 4), layout="constrained"), {}
    for axes, case in zip(figure.subplots(1, len(cases), squeeze=False)[0], cases, strict=True):
        landscape, barrier, step_sizes = CASES[case]
        families, seconds = candidates(landscape, barrier)
        print(
            f"{case}: {calls} gradient calls a path. One PDE solve took {np.mean(seconds):.2f} s on average."
        )
        scores[case] = {}
        for name, family in families.items():
            trials = {
                (setting, size): curve(landscape, family[setting], size, calls, trial_paths, 0)[0][
                    calls // 2 :
                ].mean()
                for setting, size in product(family, step_sizes)
            }
            setting, size = min(trials, key=trials.get)
            mean, error = curve(landscape, family[setting], size, calls, paths, 1)
            scores[case][name] = mean[calls // 2 :].mean()
            band = error[calls // 2 :].mean()
            print(f"  {name:17}{scores[case][name]:z.4f} +/- {band:.4f}   {setting}, step {size:g}")
            axes.plot(np.arange(1, calls + 1), mean, label=name)
            axes.fill_between(np.arange(1, calls + 1), mean - 2 * error, mean + 2 * error, alpha=0.25)
        print(f"  Best first: {', '.join(sorted(scores[case], key=scores[case].get))}.")
        axes.set(yscale="log", ylim=(3e-3, 10), xlabel="gradient calls a path")
        axes.set(
            ylabel="mean of f − min f, with 95% bands", title=f"{case} (PDE solve: {np.mean(seconds):.2f} s)"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "schedules.png", dpi=150)
    return scores


if __name__ == "__main__":
    main()

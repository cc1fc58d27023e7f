"""The commands that compare many runs. Their docstrings are their help."""

import inspect
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import femhjb
from femhjb.cli.inputs import SWEEPABLE, covering, make_folder, problem_from
from femhjb.cli.report import Report, aligned, shown, write_csv
from femhjb.support.errors import InputError

__all__ = ["SCHEDULES", "anneal", "sweep"]

SCHEDULES = ("optimal", "constant", "power-law", "replica-exchange")

_Lines = dict[str, list[tuple[float, float]]]


def sweep(arguments: Namespace) -> Report:
    """Solve for every combination of the values given, on all cores, and tabulate the results."""
    given = vars(arguments)
    named: dict[str, list[float]] = defaultdict(list)
    for name, values in arguments.parameter:
        named[name] += values
    own = {key: given[key] for key in SWEEPABLE if given[key]}
    swept: dict[str, Any] = own | named
    if not swept:
        raise InputError(
            "Give the values to sweep over, as in --exploration 1 0.1 0.01 or --parameter a=1,2."
        )
    firsts = {key: values[0] for key, values in own.items()}
    problem, options = problem_from(given | firsts | {"parameter": [(k, v[:1]) for k, v in named.items()]})
    if taken := named.keys() & {*options, *inspect.signature(femhjb.sweep).parameters}:
        raise InputError(f"The parameter {taken.pop()!r} has the name of an option. Give it another name.")
    make_folder(folder := arguments.output)
    rows = femhjb.sweep(problem, store=folder and folder / "store", **options, **swept)
    files = _write(folder, "sweep", rows, *_sweep_lines(rows, swept))
    failures = [row["failure"] for row in rows if row["failure"]]
    table = aligned([row | {"failure": row["failure"] and "failed"} for row in rows])
    failure = f"{len(failures)} of {len(rows)} rows failed. The first: {failures[0]}" if failures else None
    return Report({"rows": rows}, table, files, failure)


def anneal(arguments: Namespace) -> Report:
    """Run Langevin dynamics on a landscape under the optimal temperature, or under other schedules."""
    problem, options = problem_from(vars(arguments))
    if not isinstance(problem, femhjb.TemperatureControl):
        raise InputError("anneal needs a landscape, and this is a general control problem.")
    options = covering("--start", [arguments.start], problem.dim, options)
    beta = problem.temperature_range[1] if arguments.beta is None else arguments.beta
    schedules: dict[str, Callable[[], Any]] = {
        "optimal": lambda: femhjb.solve(problem, **options),
        "constant": lambda: femhjb.Constant(beta),
        "power-law": lambda: femhjb.PowerLaw(beta, arguments.exponent),
        "replica-exchange": lambda: femhjb.ReplicaExchange(beta),
    }
    make_folder(arguments.output)
    settings = {key: vars(arguments)[key] for key in ("steps", "step_size", "paths", "seed")}
    runs = {
        name: femhjb.anneal(problem.landscape, [arguments.start], schedules[name](), **settings)
        for name in dict.fromkeys(arguments.schedule)
    }
    results = [
        {
            "schedule": name,
            "mean_landscape": float(run.mean_landscape[-1]),
            "standard_error": float(run.standard_error[-1]),
            "best_value": float(run.best_value),
            "best_point": run.best_point.tolist(),
            "gradient_calls": int(run.gradient_calls),
        }
        for name, run in runs.items()
    ]
    means = {name: run.mean_landscape.tolist() for name, run in runs.items()}
    rows = [{"step": k + 1} | {name: means[name][k] for name in means} for k in range(arguments.steps)]
    lines: _Lines = {name: list(enumerate(values, 1)) for name, values in means.items()}
    files = _write(arguments.output, "anneal", rows, "step", {"mean_landscape": lines})
    return Report({"runs": results}, aligned(results), files)


def _sweep_lines(rows: list[dict[str, Any]], swept: dict[str, list[Any]]) -> tuple[str, dict[str, _Lines]]:
    """The parameter with the most values, and over it a line of each result for each value of the others."""
    variable = max(swept, key=lambda name: len(swept[name]))
    others = [name for name in swept if name != variable and len(swept[name]) > 1]
    end, axis = 0, variable
    if variable == "temperature_range":
        end = int(len({high for _, high in swept[variable]}) > 1)
        axis = ("lowest temperature", "highest temperature")[end]
    charts: dict[str, _Lines] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        label = ", ".join(f"{name} = {shown(row[name])}" for name in others)
        for key, value in row.items():
            if key not in swept and isinstance(value, float) and np.isfinite(value):
                charts[key][label].append((np.ravel(row[variable])[end], value))
    return axis, charts


def _write(
    folder: Path | None, name: str, rows: list[dict[str, Any]], variable: str, charts: dict[str, _Lines]
) -> list[Path]:
    """Write the table and, if there is anything to draw, the picture. Returns their paths."""
    if folder is None:
        return []
    from femhjb.plotting.figure import write_charts

    files = [folder / f"{name}.csv"]
    write_csv(files[0], rows)
    if charts:
        files.append(folder / f"{name}.png")
        write_charts(files[1], variable, charts)
    return files

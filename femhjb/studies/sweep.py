"""One problem solved for every combination of some of its parameters."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from femhjb.mesh.files import as_mesh
from femhjb.problems.fixed_policy import Model
from femhjb.problems.temperature import TemperatureControl
from femhjb.solution import Solution, tolerance
from femhjb.solver import solve
from femhjb.studies.fingerprint import fingerprint
from femhjb.studies.store import Store
from femhjb.studies.workers import run_here, run_on_cluster
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.errstate import default_errstate
from femhjb.support.progress import status_line
from femhjb.support.validation import number, quoted, replaced

__all__ = ["sweep"]

_MOST_ROWS = 100_000

Row = dict[str, Any]


@default_errstate()
def sweep(
    problem: Model,
    *,
    client: Any = None,
    store: Any = None,
    measure: Callable[[Solution], Any] | None = None,
    progress: Any = None,
    **parameters: Any,
) -> list[Row]:
    """Solve for each combination of the ``parameters``, as in ``exploration=[1, 0.1, 0.01]``.

    Args:
        problem: The problem whose arguments or named parameters are varied.
        client: A Dask client. By default this machine's cores do the work.
        store: A folder that keeps each result as it comes, so that a broken-off sweep resumes.
        measure: A function of a solution that returns a dict of results, or one result.
        progress: As for `solve`, but it counts rows.
        parameters: The values of each parameter, and any options of `solve`, which all rows share.

    Returns:
        A dict for each combination, the last parameter varying fastest. It holds the parameters, the
        results, and ``failure``: None, or a message, in which case the results are None. By default the
        results are ``nearest_beta``, ``nearest_tv``, ``mean_landscape`` and ``error``; for a problem with
        no landscape, ``value`` at the centre of the domain and ``error``.
    """
    if isinstance(problem, type) or not hasattr(problem, "hamiltonian"):
        raise InputError(f"sweep takes a problem, such as TemperatureControl('x**2'), not {quoted(problem)}.")
    if measure is not None and not callable(measure):
        raise InputError(f"measure must be a function of a solution, not {quoted(measure)}.")
    if client is not None and (isinstance(client, type) or not hasattr(client, "scheduler_info")):
        raise InputError(f"client must be a Dask client (distributed.Client), not {quoted(client)}.")
    names = inspect.signature(solve).parameters.keys() - problem.parameters.keys()
    options = _checked({name: parameters.pop(name) for name in sorted(names & parameters.keys())})
    combinations = _combinations(problem, parameters)
    folder = None if store is None else Store(store)
    mesh = options.get("mesh")
    method = folder and fingerprint((solve, options | {"mesh": mesh and (mesh.p, mesh.t)}, measure))

    outcomes: dict[int, Row | str] = {}
    jobs, keys = {}, {}
    for row, changes in enumerate(combinations):
        try:
            varied = problem.replace(**changes)
        except InputError as error:
            outcomes[row] = _message(error)
            continue
        keys[row] = key = method and fingerprint((method, type(varied), varied.arguments()))
        if folder and key and (kept := folder.read(key)) is not None:
            outcomes[row] = kept
        else:
            jobs[row] = partial(_attempt, varied, options, measure or _summary)

    with status_line(progress) as show:

        def deliver(row: int, outcome: Row | str | Exception) -> None:
            outcomes[row] = _message(outcome) if isinstance(outcome, Exception) else outcome
            if folder and (key := keys[row]) and isinstance(outcome, dict):
                folder.write(key, outcome)
            show(f"sweep: {len(outcomes)} of {len(combinations)} rows")

        if client is None:
            run_here(jobs, deliver)
        else:
            run_on_cluster(jobs, deliver, client)
    return _table(combinations, [outcomes[row] for row in range(len(combinations))])


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options of `solve` that were given. A mesh file is read once, so that workers need not see it."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() & {"tol", "radius", "degree", "max_unknowns"}:
        number(f"{name}, which all rows share,", options[name], positive=True)
    if "tol" in options:
        tolerance(options["tol"], math.nan)
    if "mesh" in options:
        options["mesh"] = as_mesh(options["mesh"])
    return options


def _combinations(problem: Model, parameters: dict[str, Any]) -> list[Row]:
    arguments = dict.fromkeys(inspect.signature(type(problem)).parameters) | problem.arguments()
    replaced(arguments, dict.fromkeys(parameters))  # refuses unknown names
    axes = [_values(name, given, problem.dim) for name, given in parameters.items()]
    if (count := math.prod(map(len, axes))) > _MOST_ROWS:
        raise InputError(f"The sweep has at least {count:,} rows; the limit is {_MOST_ROWS:,}. Split it up.")
    return [dict(zip(parameters, values, strict=True)) for values in itertools.product(*axes)]


def _values(name: str, given: Any, dim: int) -> list[Any]:
    """The values that a parameter takes. One bare value serves too, even if it is itself a list."""
    given = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    values = list(itertools.islice(given, _MOST_ROWS + 1))
    if not values:
        raise InputError(f"{name}={quoted(given)} has no values to sweep over. Give at least one.")
    if name in ("temperature_range", "controls") or (name == "drift" and dim > 1):
        return [given] if all(np.isscalar(value) for value in values) else values
    return values


def _attempt(problem: Model, options: dict[str, Any], measure: Callable[[Solution], Any]) -> Row | str:
    """The results for one row, or why there are none."""
    try:
        results = measure(solve(problem, progress=False, **options))
    except Exception as error:
        return _message(error)
    results = results._asdict() if hasattr(results, "_asdict") else results
    return dict(results) if isinstance(results, Mapping) else {"measure": results}


def _summary(solution: Solution) -> Row:
    if not isinstance(solution.problem, TemperatureControl):
        vertices = solution.mesh.p
        middle = (vertices.min(axis=1) + vertices.max(axis=1)) / 2
        center = [middle if solution.center is None else solution.center]
        value = float(solution.value(center)[0]) if solution.holds(center)[0] else None
        return {"value": value, "error": float(solution.error)}
    density = solution.stationary_density()
    nearest = density.nearest_gibbs()
    return {
        "nearest_beta": float(nearest.beta),
        "nearest_tv": float(nearest.tv),
        "mean_landscape": density.expectation(solution.problem.landscape),
        "error": float(max(solution.error, density.error)),
    }


def _message(error: Exception) -> str:
    return (
        str(error) if isinstance(error, InputError | ConvergenceError) else f"{type(error).__name__}: {error}"
    )


def _table(combinations: list[Row], outcomes: list[Row | str]) -> list[Row]:
    """Rows that all have the same keys. A result does not displace a parameter of its name."""
    blank = dict.fromkeys(name for outcome in outcomes if isinstance(outcome, dict) for name in outcome)
    return [
        changes
        | blank
        | ({"failure": outcome} if isinstance(outcome, str) else outcome | {"failure": None})
        | changes
        for changes, outcome in zip(combinations, outcomes, strict=True)
    ]

"""Words about a solution or a density: titles of pictures, and tables for notebooks. Nothing is computed."""

from collections.abc import Mapping
from html import escape
from typing import Any

from femhjb.plotting.results import DensityLike, SolutionLike
from femhjb.problems.temperature import TemperatureControl

__all__ = [
    "density_html",
    "density_text",
    "density_title",
    "solution_html",
    "solution_text",
    "solution_title",
]


def solution_title(solution: SolutionLike) -> str:
    problem, arguments = solution.problem, solution.problem.arguments()
    if isinstance(problem, TemperatureControl):
        parts = [f"f = {_text(arguments['landscape'])}", f"β ∈ {_text(arguments['temperature_range'])}"]
    else:
        shown = ("drift", "volatility", "cost", "reward", "terminal")
        parts = [f"{name} {_text(arguments[name])}" for name in shown if name in arguments]
    constants = {"λ": problem.exploration, **problem.parameters}
    return ",   ".join(
        parts + [f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{value:g}" for name, value in constants.items()]
    )


def density_title(density: DensityLike) -> str:
    return f"f = {_text(density.landscape.source)}" if density.landscape else ""


def solution_html(solution: SolutionLike) -> str:
    """A table of the problem, the accuracy and the work done."""
    arguments = {
        name: value for name, value in solution.problem.arguments().items() if value not in (None, {})
    }
    kind = f"{type(solution.problem).__name__} in {solution.problem.dim}D"
    return _table(f"Solution of a {kind}", arguments | _facts(solution))


def solution_text(solution: SolutionLike) -> str:
    """The problem, the accuracy and the work done, in four lines."""
    lines = "Solution of {problem!r}\n  holds {holds}\n  error {error}\n  {size}, found in {time}"
    return lines.format(problem=solution.problem, **_facts(solution))


def density_html(density: DensityLike) -> str:
    """A table of the landscape, the place and the accuracy."""
    return _table(f"Density in {density.dim}D", _density_facts(density))


def density_text(density: DensityLike) -> str:
    """The same, a line each."""
    lines = (f"\n  {name} {_text(value)}" for name, value in _density_facts(density).items())
    return f"Density in {density.dim}D{''.join(lines)}"


def _density_facts(density: DensityLike) -> dict[str, Any]:
    return {
        **({"landscape": density.landscape.source} if density.landscape else {}),
        **density.parameters,
        "mass": _place(density),
        "error": f"{density.error:.1e} in total variation (tol {density.tol:g})",
    }


def _facts(solution: SolutionLike) -> dict[str, str]:
    promise = "no tolerance enforced" if solution.tol is None else f"tol {solution.tol:g}"
    cells = solution.mesh.nelements
    return {
        "holds": _place(solution),
        "error": f"{solution.error:.1e} ({promise})",
        "size": f"{solution.unknowns:,} unknowns of degree {solution.degree} on {cells:,} cells",
        "time": f"{sum(step.seconds for step in solution.history):.2g} s",
    }


def _place(result: SolutionLike | DensityLike) -> str:
    if result.center is None:
        return "on the given mesh"
    return f"within {result.radius:.3g} of ({', '.join(f'{x:.4g}' for x in result.center)})"


def _text(value: Any) -> str:
    """An argument of a problem on one line."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_text(entry)}" for name, entry in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if callable(value):
        name = getattr(value, "__name__", "")
        return name if name.isidentifier() else "a Python function"
    return f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())


def _table(caption: str, rows: Mapping[str, Any]) -> str:
    """Cells are code, which a notebook does not search for mathematics."""
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    lines = [
        f"<tr>{cell('th', escape(name))}{cell('td', f'<code>{escape(_text(value))}</code>')}</tr>"
        for name, value in rows.items()
    ]
    return f"<table><caption>{escape(caption)}</caption>{''.join(lines)}</table>"

"""Words about a `Solution` or a `Density`, for pictures, prompts and notebooks. Nothing is computed."""

from collections.abc import Mapping
from html import escape
from typing import Any

__all__ = ["as_html", "as_text", "as_title"]


def as_title(result: Any) -> str:
    """The problem or the landscape on one line."""
    if not hasattr(result, "problem"):
        return f"f = {_text(result.landscape.source)}" if result.landscape else ""
    problem, arguments = result.problem, result.problem.arguments()
    if "landscape" in arguments:
        parts = [f"f = {_text(arguments['landscape'])}", f"β ∈ {_text(arguments['temperature_range'])}"]
    else:
        shown = ("drift", "volatility", "cost", "reward", "terminal")
        parts = [f"{name} {_text(arguments[name])}" for name in shown if name in arguments]
    constants = {"λ": problem.exploration, **problem.parameters}
    return ",   ".join(
        parts + [f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{value:g}" for name, value in constants.items()]
    )


def as_text(result: Any) -> str:
    """A heading, and the facts below it."""
    if hasattr(result, "problem"):
        lines = "Solution of {problem!r}\n  holds {holds}\n  error {error}\n  {size}, found in {time}"
        return lines.format(problem=result.problem, **_facts(result))
    facts = (f"\n  {name} {_text(value)}" for name, value in _facts(result).items())
    return f"Density in {result.dim}D{''.join(facts)}"


def as_html(result: Any) -> str:
    """A table of the problem and the facts. Cells are code, which a notebook does not search for formulas."""
    if problem := getattr(result, "problem", None):
        caption = f"Solution of a {type(problem).__name__} in {problem.dim}D"
        rows = {name: value for name, value in problem.arguments().items() if value not in (None, {})}
    else:
        caption, rows = f"Density in {result.dim}D", {}
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    lines = [
        f"<tr>{cell('th', escape(name))}{cell('td', f'<code>{escape(_text(value))}</code>')}</tr>"
        for name, value in (rows | _facts(result)).items()
    ]
    return f"<table><caption>{escape(caption)}</caption>{''.join(lines)}</table>"


def _facts(result: Any) -> dict[str, Any]:
    """The place and the accuracy, with the landscape of a density or the work done for a solution."""
    place = "on the given mesh"
    if result.domain.unbounded:
        place = f"within {result.radius:.3g} of ({', '.join(f'{x:.4g}' for x in result.center)})"
    promise = "no tolerance enforced" if result.tol is None else f"tol {result.tol:g}"
    if hasattr(result, "problem"):
        cells = result.mesh.nelements
        return {
            "holds": place,
            "error": f"{result.error:.1e} ({promise})",
            "size": f"{result.unknowns:,} unknowns of degree {result.degree} on {cells:,} cells",
            "time": f"{sum(step.seconds for step in result.history):.2g} s",
        }
    return {
        **({"landscape": result.landscape.source} if result.landscape else {}),
        **result.parameters,
        "mass": place,
        "error": f"{result.error:.1e} in total variation ({promise})",
    }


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

"""Pictures, in a file, a window or a notebook."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from femhjb.density import Density
from femhjb.output.panels import Picture
from femhjb.solution import Solution
from femhjb.views.panels import compose
from femhjb.views.subject import Subject, checked_path, subjects_of
from femhjb.views.summary import density_title, solution_title

__all__ = ["plot_density", "plot_solution"]


def plot_solution(
    solution: Solution,
    path: Any = None,
    *,
    panels: Any = None,
    bounds: Any = None,
    title: str | None = None,
    t: Any = None,
    start: Any = None,
    density: bool = True,
) -> Path | None:
    """Write a ``.png``, ``.pdf`` or ``.svg`` file or, with no ``path``, open a pyvista window.

    In a notebook the picture appears inline instead.

    Args:
        panels: The names of the panels, by default all. Temperature control has "landscape", "value",
            "temperature", "density", "nearest_gibbs" and "tv". Other problems have "value",
            "policy_mean", "policy_variance" and "density".
        bounds: A pair (low, high) for each coordinate. By default the part that matters is framed.
        title: Plain text, by default a description of the problem.
        t: On a finite horizon, a time or a list of times.
        start: On a finite horizon, the point or density from which the density shown evolves.
        density: Whether to include the density, if there is one. It may need a finer solve.
    """
    present = _presenter(path)
    subjects = subjects_of(solution, t, 5 if solution.problem.dim == 1 else 3, density, start)
    return present(
        compose(subjects, solution_title(solution) if title is None else str(title), panels, bounds)
    )


def plot_density(
    density: Density, path: Any = None, *, panels: Any = None, bounds: Any = None, title: str | None = None
) -> Path | None:
    """As `plot_solution`. A landscape adds "landscape", "nearest_gibbs" and "tv" to the panel "density"."""
    present = _presenter(path)
    return present(
        compose(
            [Subject(None, density)], density_title(density) if title is None else str(title), panels, bounds
        )
    )


def _presenter(path: Any) -> Callable[[Picture], Path | None]:
    """Refuse a bad destination before any work is done."""
    from femhjb.output.figure import write_picture
    from femhjb.output.screen import require_screen, show

    if path is None:
        require_screen()
        return show
    target = checked_path(path, (".png", ".pdf", ".svg"))

    def write(picture: Picture) -> Path:
        write_picture(target, picture)
        return target

    return write

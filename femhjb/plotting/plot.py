"""Pictures: in a file, a window or a notebook, or on the caller's axes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from femhjb.plotting.snapshot import Snapshot, snapshots_of
from femhjb.plotting.summary import as_title
from femhjb.support.errors import InputError
from femhjb.support.validation import output_path, quoted

__all__ = ["plot_density", "plot_solution"]


def plot_solution(
    solution: Any, path: Any = None, *, t: Any = None, start: Any = None, density: bool = True, **options: Any
) -> Path | None:
    """Draw a solution. For ``path`` and the other ``options``, see `plot`.

    Args:
        t: On a finite horizon, a time or a list of times.
        start: On a finite horizon, the point or density from which the density shown evolves.
        density: Whether to include the density, if there is one. It may need a finer solve.
    """
    snapshots = partial(snapshots_of, solution, t, 5 if solution.problem.dim == 1 else 3, density, start)
    return plot(snapshots, as_title(solution), path, **options)


def plot_density(density: Any, path: Any = None, **options: Any) -> Path | None:
    """Draw a density. For ``path`` and the ``options``, see `plot`."""
    return plot(lambda: [Snapshot(None, density)], as_title(density), path, **options)


def plot(
    snapshots: Callable[[], list[Snapshot]],
    description: str,
    path: Any,
    *,
    panels: Any = None,
    bounds: Any = None,
    title: str | None = None,
    cmap: Any = None,
    ax: Any = None,
) -> Path | None:
    """Write a ``.png``, ``.pdf`` or ``.svg`` file, draw on ``ax``, or else open a pyvista window.

    In a notebook the picture appears inline instead of in a window. The ``snapshots`` are computed only
    once the destination is known to be good.

    Args:
        panels: The names of the panels, by default all. Temperature control has "landscape", "value",
            "temperature", "density", "nearest_gibbs" and "tv". Other problems have "value",
            "policy_mean", "policy_variance" and "density".
        bounds: A pair (low, high) for each coordinate. By default the part that matters is framed.
        title: Plain text, by default the ``description``. On ``ax``, it replaces the panels' titles.
        cmap: A colour map of matplotlib, or its name, for every 2D and 3D field.
        ax: Axes of matplotlib, one for each panel.
    """
    from matplotlib.axes import Axes

    from femhjb.plotting import figure, screen
    from femhjb.plotting.panels import compose

    present: Callable[..., None]
    if ax is not None:
        places, description = list(np.array(ax, object).flat), ""
        if path is not None:
            raise InputError(
                f"Give ax or the path {quoted(path)}, not both. Save the axes with figure.savefig."
            )
        if not all(isinstance(place, Axes) for place in places):
            raise InputError(f"ax must be matplotlib axes, as plt.subplots gives them, not {quoted(ax)}.")
        present = partial(figure.draw_on, places)
    elif path is not None:
        present = partial(figure.write_picture, path := output_path(path, ".png", ".pdf", ".svg"))
    elif screen.in_notebook():
        present = screen.show_inline
    else:
        screen.require_window()
        present = screen.show_window
    title = description if title is None else str(title)
    present(compose(snapshots(), title, panels, bounds, cmap, interactive=present is screen.show_window))
    return path

"""Files for ParaView and pyvista."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from femhjb.plotting.results import DensityLike, SolutionLike
from femhjb.plotting.simplices import Simplices
from femhjb.plotting.subject import Subject, subjects_of
from femhjb.plotting.tessellation import tessellate
from femhjb.plotting.vtu import write_pvd, write_vtu
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import quoted

__all__ = ["checked_path", "export_density", "export_solution"]

_STEPS = 21


def export_solution(
    solution: SolutionLike, path: Any, *, t: Any = None, start: Any = None, density: bool = True
) -> Path:
    """Write the fields, wherever the solution holds, to a ``.vtu`` file or a ``.pvd`` time series.

    Args:
        t: On a finite horizon, the time of a ``.vtu`` file, 0 by default, or the times of a series,
            by default 21 even ones.
        start: On a finite horizon, the point or density from which the exported density evolves.
        density: Whether to include the density, if there is one. It may need a finer solve.
    """
    path = checked_path(path, (".vtu", ".pvd"))
    series = path.suffix.lower() == ".pvd"
    subjects = subjects_of(solution, t, _STEPS if series else 1, density, start)
    if series:  # ParaView's temporal filters need one grid for all times
        grid = tessellate(subjects[0].domain, [each.density.log for each in subjects if each.density])
        write_pvd(path, grid, ((each.t or 0.0, each.fields(grid.points, each.names)) for each in subjects))
    elif len(subjects) == 1:
        write_vtu(path, *_sampled(subjects[0]))
    else:
        raise InputError(
            f"A .vtu file holds one time, not t={quoted(t)}. For a series, end the path in .pvd."
        )
    return path


def export_density(density: DensityLike, path: Any) -> Path:
    """Write a ``.vtu`` file of the density and its current, and of any landscape and nearest Gibbs law."""
    path = checked_path(path, (".vtu",))
    write_vtu(path, *_sampled(Subject(None, density)))
    return path


def checked_path(path: Any, suffixes: Collection[str]) -> Path:
    """The path of a file to write, which must end in one of the ``suffixes``."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in suffixes:
        shown = os.fspath(path) if isinstance(path, os.PathLike) else path
        raise InputError(
            f"path must be the name of a file that ends in {' or '.join(suffixes)}, not {quoted(shown)}."
        )
    return Path(os.path.expanduser(path))


def _sampled(subject: Subject) -> tuple[Simplices, dict[str, Array]]:
    grid = subject.grid()
    return grid, subject.fields(grid.points, subject.names)

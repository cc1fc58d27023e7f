"""The commands that deal with one solution or one mesh. Their docstrings are their help."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import femhjb
from femhjb.cli.inputs import covering, make_folder, problem_from
from femhjb.cli.report import Report, shown
from femhjb.mesh.geometry import Geometry
from femhjb.problems.files import as_plain
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError
from femhjb.support.validation import number

__all__ = ["mesh", "plot", "solve"]

_SAVED = "solution.npz"


def solve(arguments: Namespace) -> Report:
    """Find the value function and, for a landscape, the stationary density and its nearest Gibbs law."""
    problem, options = problem_from(vars(arguments))
    betas = [number("--beta", beta, positive=True) for beta in arguments.beta]
    if betas and not isinstance(problem, femhjb.TemperatureControl):
        raise InputError("--beta compares with the Gibbs laws of a landscape, and this problem has none.")
    options = covering("--at", arguments.at, problem.dim, options)
    make_folder(arguments.output)
    solution = femhjb.solve(problem, **options)
    data = _summary(solution, arguments.at, betas)
    lines = [f"v{shown(row['point'])} = {shown(row['value'])}, mean control {shown(row['mean_control'])}"
             for row in data["values"]]  # fmt: skip
    if nearest := data["nearest_gibbs"]:
        lines.append(f"nearest Gibbs law: beta {nearest['beta']:.4g}, TV distance {shown(nearest['tv'])}")
        lines += [f"TV distance at beta {row['beta']:g}: {shown(row['tv'])}" for row in data["tv_to_gibbs"]]
        lines.append(f"stationary mean of the landscape: {shown(data['mean_landscape'])}")
    files = _write(solution, data, arguments.output) if arguments.output else []
    return Report(data, [repr(solution), *lines], files)


def plot(arguments: Namespace) -> Report:
    """Show a saved solution in a window, or write its picture."""
    path = arguments.solution
    solution = femhjb.load(path / _SAVED if path.is_dir() else path)
    file = solution.plot(arguments.output, panels=arguments.panels, cmap=arguments.cmap)
    return Report({}, [], [file] if file else [])


def mesh(arguments: Namespace) -> Report:
    """Make a mesh of a ball, or check and convert a mesh file."""
    dim, radius, size = arguments.dim, arguments.radius, arguments.cell_size
    if arguments.file is None:
        radius = 1.0 if radius is None else radius
        result = femhjb.ball(2 if dim is None else dim, radius, radius / 4 if size is None else size)
    elif (dim, radius, size) != (None, None, None):
        raise InputError("--dim, --radius and --cell-size describe a ball. Give them or a file, not both.")
    else:
        result = femhjb.read_mesh(arguments.file)
    geometry = Geometry(result)
    data = {
        "dim": geometry.dim,
        "vertices": int(result.nvertices),
        "cells": geometry.cells,
        "measure": float(geometry.volumes.sum()),
    }
    text = "{dim}D mesh of {vertices:,} vertices and {cells:,} cells, of measure {measure:.6g}".format(**data)
    return Report(data, [text], [femhjb.write_mesh(result, arguments.output)] if arguments.output else [])


def _summary(solution: femhjb.Solution, points: Any, betas: list[float]) -> dict[str, Any]:
    problem = solution.problem
    points = points or ([] if solution.center is None else [solution.center.tolist()])
    data = {
        "problem": problem.arguments(),
        **{key: getattr(solution, key) for key in ("error", "tol", "unknowns", "degree", "center", "radius")},
        "values": [
            {
                "point": point,
                "value": solution.value([point]).item(),
                "mean_control": solution.policy([point]).mean[0].tolist(),
            }
            for point in points
        ],
        **dict.fromkeys(["nearest_gibbs", "tv_to_gibbs", "mean_landscape", "density_error"]),
    }
    if isinstance(problem, femhjb.TemperatureControl):
        density = solution.stationary_density()
        data |= {
            "nearest_gibbs": density.nearest_gibbs()._asdict(),
            "tv_to_gibbs": [{"beta": beta, "tv": density.tv_to_gibbs(beta)} for beta in betas],
            "mean_landscape": density.expectation(problem.landscape),
            "density_error": density.error,
        }
    return data


def _write(solution: femhjb.Solution, data: dict[str, Any], folder: Path) -> list[Path]:
    """The numbers are written first, so that they outlast a failure to draw."""
    saved, summary, picture = solution.save(folder / _SAVED), folder / "summary.json", folder / "solution.png"
    with replacing(summary) as draft:
        draft.write_text(json.dumps(as_plain(data), indent=2) + "\n")
    fields = solution.export(
        folder / ("solution.vtu" if solution.problem.horizon is None else "solution.pvd")
    )
    solution.plot(picture)
    return [saved, summary, fields, picture]

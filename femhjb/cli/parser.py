"""The commands, their options and their help."""

import argparse
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from femhjb import __version__
from femhjb.cli import commands, studies
from femhjb.problems.files import LANDSCAPES
from femhjb.support.errors import InputError
from femhjb.support.validation import suggestion

__all__ = ["parse"]

_SOLVE = """\
  femhjb solve "(x^2-1)^2 + 0.3*x + y^2" --exploration 0.1 --output run/
  femhjb solve "-x^2 + x^4 + tilt*x" --parameter tilt=0.2 --beta 0.2 0.5
  femhjb solve mueller_brown --temperature-range 2 50 --exploration 10
  femhjb solve problem.toml --at 0.5 0 --json"""
_SWEEP = """\
  femhjb sweep problem.toml --exploration 1 0.1 0.01 --output study/
  femhjb sweep "(x^2-1)^2 + tilt*x" --parameter tilt=0,0.1,0.3 --discount 1 2"""
_ANNEAL = """\
  femhjb anneal double_well_1d --start 1 --steps 500 --step-size 0.01
  femhjb anneal three_hole --start 0 1.5 --schedule optimal constant --beta 0.4 --output race/"""
_PLOT = """\
  femhjb plot run/
  femhjb plot run/solution.npz --panels temperature density --output figure.pdf"""
_MESH = """\
  femhjb mesh --dim 2 --radius 3 --cell-size 0.5 --output disc.msh
  femhjb mesh part.inp --output part.vtu"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The options of one command, with the function that carries it out as ``run``."""
    # A leading space keeps argparse from taking -x^2 or -1e-3 for an option.
    words = [f" {word}" if re.match(r"-(?!-|[ho]$)", word) else word for word in argv]
    arguments, unknown = _parser().parse_known_args(words)
    if unknown:
        known = re.findall(r"--[\w-]+", arguments.command.format_usage())
        hint = (
            suggestion(unknown[0], known) or f" Quote a formula, and see '{arguments.command.prog} --help'."
        )
        raise InputError(f"Unknown argument {unknown[0].strip()!r}.{hint}")
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="femhjb",
        description="Solve the exploratory HJB equation by adaptive finite elements.",
        epilog=f"examples:\n{_SOLVE}\n\nexit status: 2 for bad input, 1 for no convergence, 130 after Ctrl-C",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"femhjb {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[..., Any], examples: str, target: str, written: str) -> argparse.ArgumentParser:
        summary = run.__doc__ or ""
        sub = subparsers.add_parser(
            run.__name__,
            help=summary,
            description=textwrap.fill(summary, 78),
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        sub.add_argument("-o", "--output", type=_path, metavar=target, help=f"write {written}")
        sub.set_defaults(run=run, command=sub)
        return sub

    sub = command(commands.solve, _SOLVE, "FOLDER", ".npz, VTU, PNG and summary.json there")
    _add_problem(sub)
    add = sub.add_argument
    add("--beta", type=float, nargs="+", default=[], help="report the TV distance to these Gibbs laws")
    add(
        "--at",
        type=float,
        nargs="+",
        action="append",
        default=[],
        metavar="X",
        help="report the value and the mean control at this point (the centre); repeat it for more",
    )

    resumed = "sweep.csv and sweep.png there, and resume from it if a sweep was broken off"
    _add_problem(command(studies.sweep, _SWEEP, "FOLDER", resumed), swept=True)

    sub = command(studies.anneal, _ANNEAL, "FOLDER", "anneal.csv and anneal.png there")
    _add_problem(sub)
    add = sub.add_argument
    add("--start", type=float, nargs="+", required=True, metavar="X", help="the point where paths start")
    add(
        "--schedule",
        choices=studies.SCHEDULES,
        nargs="+",
        default=["optimal"],
        metavar="NAME",
        help=f"one or more of {', '.join(studies.SCHEDULES)} (optimal)",
    )
    add("--beta", type=float, help="the temperature of the schedules other than optimal (the range's top)")
    add("--exponent", type=float, default=0.5, help="of power-law, which is beta/(1+k)^exponent (0.5)")
    add("--steps", type=int, default=1000, help="the number of steps (1000)")
    add("--step-size", type=float, default=0.01, help="the length of a step in time (0.01)")
    add("--paths", type=int, default=1000, help="the number of independent runs (1000)")
    add("--seed", type=int, help="fixes the random numbers")

    add = command(commands.plot, _PLOT, "FILE", "a .png, .pdf or .svg file, and open no window").add_argument
    add("solution", type=_path, help="a saved solution, or the folder that solve wrote")
    add("--panels", nargs="+", metavar="NAME", help="such as value, temperature, density or tv (all)")
    add("--cmap", metavar="NAME", help="a colour map of matplotlib, for every field")

    add = command(commands.mesh, _MESH, "FILE", ".msh, .vtu, .vtk, .xdmf, .inp or .mesh").add_argument
    add("file", type=_path, nargs="?", help="a mesh to read; with none, a ball is made")
    add("--dim", type=int, help="of the ball (2)")
    add("--radius", type=float, help="of the ball (1)")
    add("--cell-size", type=float, help="of the ball's cells (a quarter of the radius)")
    return parser


def _path(word: str) -> Path:
    return Path(word.lstrip()).expanduser()


def _assignment(word: str) -> tuple[str, list[float]]:
    name, _, values = word.partition("=")
    try:
        return name.strip(), [float(value) for value in values.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write NAME=NUMBER, as in tilt=0.3, not {word!r}") from None


def _add_problem(parser: argparse.ArgumentParser, swept: bool = False) -> None:
    """The problem and the options of its solve. If ``swept``, the problem's arguments take many values."""
    parser.add_argument(
        "problem",
        type=str.strip,
        help=f"a formula in x, y, z, a TOML problem file, or a named landscape: {', '.join(LANDSCAPES)}",
    )
    each: dict[str, Any] = {"nargs": "+", "action": "extend"} if swept else {}
    add = parser.add_argument_group("the problem (these override a file)").add_argument
    add(
        "--temperature-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        action="append" if swept else "store",
        help="the temperatures to choose from (0.1 1)" + "; repeat it to sweep" * swept,
    )
    add("--discount", type=float, metavar="RHO", help="the discount rate (1)", **each)
    add("--exploration", type=float, metavar="LAMBDA", help="the weight of entropy (0.1)", **each)
    add("--horizon", type=float, metavar="T", help="the final time of a control problem", **each)
    add("--dim", type=int, help="the dimension, if the formula does not show it")
    add(
        "--parameter",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE" + ",..." * swept,
        help="a named constant of the formulas; repeat it for more",
    )
    add = parser.add_argument_group("the solve").add_argument
    add("--tol", type=float, help="the error allowed (1e-4, and 1e-3 in 3D)")
    add("--radius", type=float, help="answers are wanted in at least this ball")
    add("--center", type=float, nargs="+", metavar="X", help="the centre of that ball (the origin)")
    add("--mesh", type=_path, metavar="FILE", help="solve on this domain, not on the whole space")
    add("--degree", type=int, help="of the elements, 1 to 10")
    add("--adapt", action=argparse.BooleanOptionalAction, help="whether the mesh may be refined (it may)")
    add("--max-unknowns", type=float, metavar="N", help="give up beyond this many")

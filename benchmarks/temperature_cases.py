"""Random problems of temperature control, and their truths from `reference`."""

import hashlib
import os
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from frame import Dice, Frame
from problem import Problem
from reference import Questions, Reference, solve_reference, temperature_moments
from truth import Case, Field, Figure, Law, Truth, call

__all__ = ["FAMILIES"]


def _line(dice: Dice, dim: int = 1, scaled: bool = False) -> Case:
    shape, problem = _line_problem(dice, dim)
    passage = (dice.between(0.9, 1.5), dice.between(0.2, 0.7) if dim == 2 else dice.between(-1, 0))
    tol = dice.pick(1e-3, 1e-4, 1e-4, 1e-5, 1e-6, 1e-7) if dim == 1 else dice.pick(1e-3, 1e-4, 1e-4, 1e-5)
    units = (dice.unit(), dice.unit()) if scaled else (1, 1)
    spread = dice.pick(1, 3, 30) if dim == 2 or scaled else 0
    return _case(dice, shape, problem, tol, dice.between(-0.6, 0.6), passage, spread=spread, units=units)


def _plane(dice: Dice, turned: bool = False) -> Case:
    tol, spread = dice.pick(1e-3, 1e-4, 1e-4, 1e-5), turned * dice.pick(1, 3, 30)
    return _case(dice, *_plane_problem(dice), tol, 0.0, spread=spread, turned=turned)


def _solid(dice: Dice) -> Case:
    """Mild problems in 3D that vary along a line, or with the distance from an axis or from a point."""
    shape, dim = dice.pick(("slab", 1), ("cylinder", 2), ("ball", 3))
    s, tilted = ("x", "x") if dim == 1 else ("r", "r**2")
    landscape = dice.pick(
        f"{dice.between(0.3, 1)}*({s}**2 - 1)**2 + {dice.between(-0.3, 0.3)}*{tilted}",
        f"{dice.between(0.6, 1.2)}*{s}**2 + {dice.between(-1, 1.5)}*exp(-{s}**2)",
    )
    transverse = tuple(dice.scale(0.7, 2) for _ in range(3 - dim))
    constants = (dice.scale(0.2, 0.4), dice.scale(0.6, 1.2)), dice.scale(0.5, 2), dice.scale(0.3, 3)
    problem = Problem(landscape, dim, *constants, dim > 1, transverse=transverse)
    tol, cut = dice.pick(1e-2, 3e-3, 1e-3), dice.between(-0.6, 0.6)
    return _case(dice, shape, problem, tol, cut, spread=dice.pick(0, 3), turned=dim < 3)


def _double_well(dice: Dice, deep: bool) -> Case:
    """A barrier of 20 to 400 in the log-density between wells of like weight, or one well that is rare."""
    low = dice.scale(0.015, 0.05 if deep else 0.1)
    barrier = dice.pick(dice.scale(25, 400), dice.between(200, 400)) * deep
    bias = dice.between(-1, 1) if deep else dice.scale(8, 80)
    height = (1.3 * barrier or bias * dice.between(1, 3)) * low  # the way up is partly warm
    landscape = f"{height:.3g}*(x**2 - 1)**2 + {dice.pick(-1, 1) * bias * low / 2:.3g}*x"
    span = (low, dice.pick(dice.scale(0.5, 1.5), dice.scale(0.3, 1) if deep else low))
    exploration = dice.scale(0.01, 0.05) * (span[1] > low)
    transverse = (dice.scale(0.5, 3),) * (deep or dice.pick(0, 0, 1))
    problem = Problem(landscape, 1, span, dice.scale(0.5, 2), exploration, transverse=transverse)
    tol = dice.pick(1e-3, 1e-4) if transverse else dice.pick(1e-3, 1e-4, 1e-6)
    return _case(dice, "slanted" if transverse else "line", problem, tol, 0.0, turned=True, weigh=True)


def _far_well(dice: Dice) -> Case:
    """A second well, 5 to 40 thermal lengths away and much narrower, about as low as the first."""
    low, place, width = dice.scale(0.5, 2), dice.scale(5, 40) * dice.pick(-1, 1), dice.scale(0.05, 1)
    rise, well = dice.between(-4, 4) * low, f"((x - {place})/{width})**2"
    shape = dice.pick("dent", "mixture")
    if shape == "dent":
        landscape = f"x**2/2 - {place**2 / 2 - rise:.5g}*exp(-{well})"
    else:  # a smooth minimum of two parabolas
        landscape = f"(x**2 + {well} + {rise:.3g} - sqrt((x**2 - {well} - {rise:.3g})**2 + 100))/4"
    span = (low, dice.pick(low, round(low * dice.between(1.1, 2), 3)))
    breaks = tuple((place + width * np.linspace(-4, 4, 33)).tolist())
    constants = span, dice.scale(0.5, 2), dice.scale(0.1, 3) * (span[1] > low)
    transverse = (dice.scale(0.5, 3),) * dice.pick(0, 0, 1)
    problem = Problem(landscape, 1, *constants, False, breaks, abs(place) + 2, transverse)
    return _case(dice, shape, problem, dice.pick(1e-3, 1e-4), place / 2, turned=True, weigh=True)


def _case(
    dice: Dice,
    shape: str,
    problem: Problem,
    tol: float,
    cut: float,
    passage: tuple[float, float] | None = None,
    *,
    spread: float = 0,
    turned: bool = False,
    weigh: bool = False,
    units: tuple[float, float] = (1, 1),
) -> Case:
    """The problem moved by up to `spread`, in these units of length and energy.

    With `weigh`, there is a well on each side of x = `cut`.
    """
    (length, energy), dim = units, problem.dim + len(problem.transverse)
    shift = np.array([round(length * dice.between(-spread, spread), 9) for _ in range(dim)])
    turn = dice.turn(dim) if turned else np.eye(dim)
    frame = Frame(turn, shift, length, length**2 / energy, problem.dim * problem.radial)
    across = zip(problem.transverse, "xyz"[problem.dim :], strict=False)
    landscape = frame.rewrite(problem.landscape + "".join(f" + {k}*{y}**2" for k, y in across), energy)
    low, high = problem.temperature_range
    text = call(
        "TemperatureControl",
        repr(landscape),
        temperature_range=(low * energy, high * energy),
        discount=problem.discount / frame.time,
        exploration=problem.exploration * energy,
    )
    betas = () if problem.transverse else np.geomspace(max(low, 0.03), min(high, 2), 3).round(4).tolist()
    probes = dice.ball(dim, problem.reach)
    questions = Questions(probes[:60, : problem.dim], tuple(betas), cut, passage)
    ball = dice.pick({}, {"radius": dice.pick(1.2, 2.0) * length, "center": shift.tolist()})

    def truth(folder: Path) -> Truth:
        reference = _stored(folder, problem, questions, tol)
        return _truth(reference, questions, frame, energy, landscape, probes, weigh)

    return Case(shape, text, {"tol": tol, **ball}, truth)


def _stored(folder: Path, problem: Problem, questions: Questions, tol: float) -> Reference:
    """The reference, kept under a name that changes with the problem and with the solvers' source."""
    here = Path(__file__).parent
    sources = [here / "problem.py", here / "hamiltonian.py", *sorted(here.glob("reference/*.py"))]
    key = b"".join([repr((problem, questions, tol)).encode(), *map(Path.read_bytes, sources)])
    path = folder / f"{hashlib.sha256(key).hexdigest()[:16]}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(f".{os.getpid()}")
        part.write_bytes(pickle.dumps(solve_reference(problem, questions, tol / 10)))
        part.replace(path)
    return pickle.loads(path.read_bytes())


def _truth(
    reference: Reference,
    questions: Questions,
    frame: Frame,
    energy: float,
    landscape: str,
    probes: np.ndarray,
    weigh: bool,
) -> Truth:
    """In units L of length and E of energy, v becomes L²(v − λ ln E / ρ)."""
    problem, length = reference.solutions[0].problem, frame.length

    def field(name: str, unit: float, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        along, across = np.split(frame.unplace(points), [problem.dim], axis=1)
        if name == "value":
            rest = across**2 @ problem.curvatures - problem.exploration * np.log(energy) / problem.discount
            coarse, fine = (solution.value(along) + rest for solution in reference.solutions)
        else:
            coarse, fine = (temperature_moments(solution, along)[name] for solution in reference.solutions)
        return unit * fine, unit * abs(fine - coarse)

    def figure(name: str, text: str, unit: float = 1, index: object = ..., **bounds: float) -> Figure:
        truth, doubt = reference.figures[name][index], reference.errors[name][index]
        return Figure(name, text, unit * truth, unit * doubt, **bounds)

    policy = [Field("temperature", "s.temperature({})", partial(field, "temperature", energy), 0)]
    if "variance" in reference.figures:
        policy.append(Field("variance", "s.policy({}).variance", partial(field, "variance", energy**2), 0))
    below, above = (f"p.probability({frame.rewrite(f'x {side} {questions.cut}')!r})" for side in "<>")
    figures = [
        *(figure("tv", f"p.tv_to_gibbs({beta * energy})", 1, i) for i, beta in enumerate(questions.betas)),
        figure("mass", below, factor=2),
        replace(figure("mean_landscape", f"p.expectation({landscape!r})", energy, factor=10), promise="mean"),
    ]
    for name, text in (("mass", below), ("mass_above", above)):
        if weigh and 1e-290 < reference.figures[name] < 0.5:
            figures.append(replace(figure(name, text, factor=100, floor=0), promise="weight"))
    nodes = None
    if not problem.transverse:  # otherwise only the marginal is known
        volume = length**problem.dim
        nodes = frame.place(reference.points), reference.volumes * volume, reference.density / volume
    dynamics = []
    if "rate" in reference.figures:
        dynamics.append(figure("rate", "s.relaxation_rate()", 1 / frame.time, factor=10, floor=0))
    if "hitting_time" in reference.figures:
        distance, target = questions.passage
        start = frame.place(distance * np.eye(problem.dim)[0]).tolist()
        text = f"s.hitting_time({frame.rewrite(f'{problem.variables} < {target}')!r})([{start}])[0]"
        text += f" if s.holds([{start}])[0] else None"
        dynamics.append(figure("hitting_time", text, frame.time, factor=100, floor=0))
    value = Field("value", "s.value({})", partial(field, "value", length**2))
    law = Law("density", "s.stationary_density()", figures, nodes, reference.errors["density"])
    return Truth(frame.place(probes), [value], policy, [law], dynamics)


def _line_problem(dice: Dice, dim: int) -> tuple[str, Problem]:
    shape = dice.pick("polynomial", "bowl", "cone", "exponential", "ripples", "kinks", "deep", "wide")
    low = dice.scale(0.03, 0.5)
    high = float(f"{low * dice.scale(2, 40):.3g}")
    exploration = dice.pick(
        0.0, dice.scale(1e-3, 0.03), dice.scale(0.03, 1), dice.scale(0.03, 1), dice.scale(1, 100)
    )
    if shape == "deep":
        low, high = dice.scale(0.01, 0.05), dice.scale(0.3, 2)
        exploration = dice.pick(0.0, dice.scale(0.005, 0.1), dice.scale(0.005, 0.1))
    if shape == "wide":
        low, high = dice.scale(2e-5, 1e-2), dice.scale(2, 200)
    landscape, kinks = _profile(dice, dice.pick("polynomial", "bowl") if shape == "wide" else shape, dim == 2)
    discount = dice.scale(0.2, 5)
    return shape, Problem(landscape, dim, (low, high), discount, exploration, dim == 2, kinks, reach=2.5)


def _profile(dice: Dice, shape: str, radial: bool) -> tuple[str, tuple[float, ...]]:
    """A landscape in x or r, and its kinks."""
    s, width = "r" if radial else "x", dice.between(0.7, 1.5)
    tilted = "r**2" if radial else "x"

    def well() -> str:
        offset = f"r**2 - {dice.between(0, 3)}" if radial else f"x - {dice.between(-2, 2)}"
        return f" - {dice.between(0.5, 3)}*exp(-{dice.scale(0.7, 8)}*({offset})**2)"

    wells = "".join(well() for _ in dice.times(1, 2 if radial else 4))
    polynomial = dice.pick("", f"{s}**2*") + f"({s}**2 - {width})**2"
    match shape:
        case "polynomial":
            return f"{dice.scale(0.3, 3)}*{polynomial} + {dice.between(-0.4, 0.4)}*{tilted}", ()
        case "deep":
            return f"{dice.scale(3, 25)}*{polynomial} + {dice.pick(0, dice.scale(1e-3, 0.03))}*{tilted}", ()
        case "bowl":
            return f"{dice.scale(0.1, 1)}*{s}**2{wells}", ()
        case "cone":
            return f"{dice.scale(0.7, 3)}*sqrt(1 + {s}**2){wells}", ()
        case "exponential":
            return f"{dice.scale(0.1, 1)}*cosh({dice.between(0.7, 2)}*{s}){wells}", ()
        case "ripples":
            phase = f"{dice.between(3, 7 if radial else 12)}*{s} + {0 if radial else dice.between(0, 6)}"
            return f"{dice.scale(0.2, 1)}*{s}**2 + {dice.scale(0.1, 1)}*cos({phase})", ()
    if dice.pick(True, False):
        landscape = f"{dice.scale(0.5, 2)}*abs({s}**2 - {width}**2) + {dice.between(-0.3, 0.3)}*{tilted}"
        return landscape, (width,) if radial else (-width, width)
    corner = dice.pick(0.0, width)
    return f"{dice.scale(0.7, 2)}*abs({s} - {corner}) + {dice.scale(0.02, 0.5)}*{s}**2{wells}", (corner,)


def _plane_problem(dice: Dice) -> tuple[str, Problem]:
    """Smooth landscapes with moderate barriers, which is what the 2D reference solver can certify."""

    def well() -> str:
        along = (f"{dice.scale(0.7, 2.5)}*({name} - {dice.between(-1.3, 1.3)})**2" for name in "xy")
        return f" - {dice.between(0.5, 2)}*exp(-{' - '.join(along)})"

    wells = "".join(well() for _ in dice.times(2, 3))
    bowl = f"{dice.scale(0.4, 1)}*x**2 + {dice.scale(0.4, 1)}*y**2"
    valley = f"{dice.scale(0.5, 2)}*(y + {dice.between(-0.4, 0.4)}*x**2 + {dice.between(-0.5, 0.5)}*x)**2"
    ripple = f"cos({dice.between(2, 4)}*x + {dice.between(0, 6)})"
    ripple += f"*cos({dice.between(1, 3)}*y + {dice.between(0, 6)})"
    landscapes = {
        "polynomial": f"{dice.scale(0.4, 1.5)}*(x**2 - 1)**2 + {valley} + {dice.between(-0.3, 0.3)}*x",
        "bowl": bowl + wells,
        "cone": f"{dice.between(1.5, 3)}*sqrt(1 + x**2 + y**2){wells}",
        "ripples": f"{bowl} + {dice.between(0.2, 0.7)}*{ripple}",
    }
    shape = dice.pick(*landscapes)
    span = (dice.scale(0.1, 0.4), dice.scale(0.6, 2))
    exploration = dice.pick(dice.scale(0.05, 0.3), dice.scale(0.1, 1), dice.scale(1, 100))
    return shape, Problem(landscapes[shape], 2, span, dice.scale(0.3, 3), exploration)


FAMILIES = {
    "line": _line,
    "scaled": partial(_line, scaled=True),
    "radial": partial(_line, dim=2),
    "plane": _plane,
    "turned": partial(_plane, turned=True),
    "solid": _solid,
    "deep": partial(_double_well, deep=True),
    "rare": partial(_double_well, deep=False),
    "far-well": _far_well,
}

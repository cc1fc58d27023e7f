"""Seeded random landscapes and parameters for the trial of `tol`."""

import re
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from problem import Problem
from reference import Questions

__all__ = ["FAMILIES", "RandomCase", "draw_case"]

Option = TypeVar("Option")

# A seed's family is its place in this cycle.
FAMILIES = ("line",) * 17 + ("radial",) * 6 + ("plane",) * 4 + ("turned",) * 3


@dataclass(frozen=True)
class RandomCase:
    """A problem in the reference solver's frame, which femhjb gets turned by `angle` and moved by `shift`.

    If `radius` is set, femhjb is asked for answers within that distance of `shift`.
    """

    seed: int
    family: str
    shape: str
    problem: Problem
    questions: Questions
    tol: float
    radius: float | None
    angle: float
    shift: np.ndarray

    def place(self, points: np.ndarray) -> np.ndarray:
        """Points (n, dim) of the reference's frame, in femhjb's."""
        return points @ self._turn().T + self.shift

    def rewrite(self, formula: str) -> str:
        """A formula in `x`, `y` or `r` of the reference's frame, in femhjb's coordinates."""
        moved = [f"({name} - {at})" if at else name for name, at in zip("xy", self.shift, strict=False)]
        square = "(" + " + ".join(f"{part}**2" for part in moved) + ")"
        if self.angle:
            moved = [f"({along_x}*{moved[0]} + {along_y}*{moved[1]})" for along_x, along_y in self._turn().T]
        names = {"r**2": square, "r": f"sqrt{square}", **dict(zip("xy", moved, strict=False))}
        return re.sub(r"\br\*\*2|\b[rxy]\b", lambda match: names[match[0]], formula)

    def _turn(self) -> np.ndarray:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])[: self.problem.dim, : self.problem.dim]


class _Dice:
    """Random numbers of three digits, so that a case can be typed again from its printed line."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def between(self, low: float, high: float) -> float:
        return float(f"{self.rng.uniform(low, high):.3g}")

    def scale(self, low: float, high: float) -> float:
        return float(f"{np.exp(self.rng.uniform(np.log(low), np.log(high))):.3g}")

    def pick(self, *options: Option) -> Option:
        return options[self.rng.integers(len(options))]

    def times(self, low: int, high: int) -> range:
        return range(self.rng.integers(low, high + 1))


def draw_case(seed: int) -> RandomCase:
    """The same seed always gives the same case."""
    dice, family = _Dice(seed), FAMILIES[seed % len(FAMILIES)]
    dim = 1 if family == "line" else 2
    if family in ("line", "radial"):
        shape, problem = _line_problem(dice, dim)
        passage = (dice.between(0.9, 1.5), dice.between(0.2, 0.7) if dim == 2 else dice.between(-1, 0))
    else:
        (shape, problem), passage = _plane_problem(dice), None
    tol = dice.pick(1e-3, 1e-4, 1e-4, 1e-5, 1e-6, 1e-7) if dim == 1 else dice.pick(1e-3, 1e-4, 1e-4, 1e-5)
    distances = np.r_[dice.rng.uniform(0, 2, 60), dice.rng.uniform(2, 6, 20)]
    directions = dice.rng.normal(size=(len(distances), dim))
    probes = directions * (distances / np.linalg.norm(directions, axis=1))[:, None]
    low, high = problem.temperature_range
    betas = tuple(np.geomspace(max(low, 0.03), min(high, 2), 3).tolist())
    questions = Questions(probes, betas, dice.between(-0.6, 0.6) if family == "radial" else 0.0, passage)
    spread = dice.pick(1, 3, 30) if family in ("radial", "turned") else 0
    shift = np.array([dice.between(-spread, spread) for _ in range(dim)])
    angle = dice.between(0.1, 6.2) if family == "turned" else 0.0
    return RandomCase(seed, family, shape, problem, questions, tol, dice.pick(None, 2.0), angle, shift)


def _line_problem(dice: _Dice, dim: int) -> tuple[str, Problem]:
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


def _profile(dice: _Dice, shape: str, radial: bool) -> tuple[str, tuple[float, ...]]:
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


def _plane_problem(dice: _Dice) -> tuple[str, Problem]:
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

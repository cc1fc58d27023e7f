"""Random numbers, and the change of position, direction and units between a reference and femhjb."""

import re
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np

__all__ = ["Dice", "Frame"]

Option = TypeVar("Option")


class Dice:
    """Random numbers of few digits, so that a case can be typed again from its printed line."""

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

    def unit(self) -> float:
        return self.pick(1e-3, 0.01, 0.1, 10.0, 100.0, 1e3)

    def turn(self, dim: int) -> np.ndarray:
        """A rotation. Powers of 0.6 + 0.8i have modulus 1 and finitely many decimals."""
        matrix = np.eye(dim)
        for pair in combinations(range(dim), 2):
            z = (0.6 + 0.8j) ** self.rng.integers(1, 9 if dim == 2 else 4) * self.pick(1, 1j, -1, -1j)
            matrix[:, pair] = matrix[:, pair] @ [[z.real, -z.imag], [z.imag, z.real]]
        return matrix.round(12)

    def ball(self, dim: int, radius: float, count: int = 300) -> np.ndarray:
        """Points (count, dim), uniform in direction and in distance from the origin."""
        directions = self.rng.normal(size=(count, dim))
        distances = self.rng.uniform(0, radius, count)
        return directions * (distances / np.linalg.norm(directions, axis=1))[:, None]


@dataclass(frozen=True)
class Frame:
    """The reference's point p at time t is femhjb's shift + length·turn·p at time·t.

    `r` is the distance from the origin in the reference's first `radial` coordinates.
    """

    turn: np.ndarray
    shift: np.ndarray
    length: float = 1
    time: float = 1
    radial: int = 0

    def place(self, points: np.ndarray) -> np.ndarray:
        """Points (n, dim) of the reference's frame, in femhjb's."""
        return self.length * points @ self.turn.T + self.shift

    def unplace(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.turn / self.length

    def rewrite(self, formula: str, factor: float = 1) -> str:
        """`factor` times a formula in `x`, `y`, `z`, `r` and `t` of the reference's frame, in femhjb's."""
        moved = [f"({name} - {at})" if at else name for name, at in zip("xyz", self.shift, strict=False)]
        turned = [self.combine(column / self.length, moved) for column in self.turn.T]
        if self.radial == len(moved):
            square = self.combine([self.length**-2] * self.radial, [f"{part}**2" for part in moved])
        else:
            square = self.combine([1] * self.radial, [f"{part}**2" for part in turned[: self.radial]])
        names = {"r**2": square, "r": f"sqrt{square}", "t": self.combine([1 / self.time], "t")}
        names.update(zip("xyz", turned, strict=False))
        formula = re.sub(r"\br\*\*2|\b[rtxyz]\b", lambda match: names[match[0]], formula)
        return formula if factor == 1 else f"{factor:.14g}*({formula})"

    @staticmethod
    def combine(weights: object, parts: object) -> str:
        """The formula Σ weight·part, of parts that need no brackets."""
        terms = [p if w == 1 else f"{w:.14g}*{p}" for w, p in zip(weights, parts, strict=True) if w]
        return terms[0] if len(terms) == 1 and len(terms[0]) == 1 else f"({' + '.join(terms) or 0})"

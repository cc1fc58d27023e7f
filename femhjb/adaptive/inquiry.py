"""A question about the optimal process, for which a private copy of the value function is refined."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from femhjb.adaptive.level import Level
from femhjb.adaptive.loop import Outcome, Verdict, refine
from femhjb.adaptive.value import assess_value

__all__ = ["Inquiry", "undecided"]

R = TypeVar("R")


class Inquiry(NamedTuple):
    """Where to start, and the tolerance to aim at. If that is not ``enforced``, the first result stands."""

    level: Level
    tol: float
    enforced: bool

    def settle(
        self,
        assess: Callable[[Level], Verdict[R]],
        subject: str,
        present: Callable[[Outcome[R]], Any],
        most_growth: float = 50,
    ) -> Outcome[R]:
        """`refine`, for an ``assess`` that needs the true value function, with no viscosity left in it."""

        def verdict(level: Level) -> Verdict[R]:
            if level.low.scheme.viscosity or level.high.scheme.viscosity:
                return undecided(level, self.tol)
            return assess(level) if self.enforced else assess(level)._replace(growth=1.0)

        return refine(
            self.level, verdict, self.tol if self.enforced else math.inf, subject, present, most_growth
        )


def undecided(level: Level, tol: float) -> Verdict[Any]:
    """The verdict on a mesh that is too coarse for any result: refine where the value function needs it."""
    return Verdict(None, math.inf, assess_value(level, tol).indicators)

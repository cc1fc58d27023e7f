"""The value function on one mesh at one degree."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from femhjb.adaptive.norm import ErrorNorm
from femhjb.diffusion.dynamics import Dynamics
from femhjb.domain.base import Domain
from femhjb.fem.newton import NewtonError
from femhjb.fem.space import Space
from femhjb.hjb.continuation import solve_by_continuation
from femhjb.hjb.horizon import step_back
from femhjb.hjb.pointwise import PointwiseSolution
from femhjb.hjb.scheme import Linearisation, Scheme
from femhjb.hjb.value import Timeline, ValueFunction
from femhjb.support.arrays import Array

__all__ = ["DiscreteSolution", "solve_on_horizon", "solve_stationary"]


@dataclass(frozen=True, eq=False)
class DiscreteSolution:
    timeline: Timeline
    scheme: Scheme
    norm: ErrorNorm
    viscosity: Array | None = None
    """The diffusion that had to be added in each cell."""
    last_control: PointwiseSolution | None = None
    """The pointwise solution of Newton's last step, to start from."""
    last_jacobian: Linearisation | None = None
    wall_effect: Array | None = None
    """On a finite horizon, the most by which a reflecting far field would have changed each nodal value."""

    @classmethod
    def of(cls, timeline: Timeline, domain: Domain, tol: float) -> "DiscreteSolution":
        """From the fields alone, as they are saved."""
        problem, space = timeline.snapshots[0].problem, timeline.space
        scheme = Scheme(problem, space, domain.boundary(space.geometry))
        return cls(timeline, scheme, ErrorNorm(problem, domain, space, tol))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.timeline, self.norm.domain, self.norm.tol)

    @property
    def value(self) -> ValueFunction:
        """v at time 0."""
        return self.timeline.snapshots[0]

    @property
    def space(self) -> Space:
        return self.timeline.space

    @property
    def is_viscous(self) -> bool:
        return self.viscosity is not None and bool(self.viscosity.any())

    @cached_property
    def jacobian(self) -> Linearisation:
        """That of a stationary problem."""
        return self.last_jacobian or self.scheme.residual(self.value, viscosity=self.viscosity).linearise()

    @cached_property
    def control(self) -> PointwiseSolution:
        """The optimal control at time 0 at the quadrature points."""
        return self.value.pointwise_samples(self.scheme.hamiltonian(), held=self.last_control)

    @cached_property
    def dynamics(self) -> Dynamics:
        """The coefficients of the optimal process at time 0."""
        _, drift, diffusion = self.control.response
        return Dynamics(self.space, drift, diffusion, self.scheme.boundary.far_field)

    def without_matrices(self) -> "DiscreteSolution":
        return replace(self, last_jacobian=None)

    def within(self, domain: Domain) -> "DiscreteSolution":
        """The same solution, with answers wanted in another region."""
        return replace(self, norm=replace(self.norm, domain=domain))


def solve_stationary(
    guess: ValueFunction, viscosity: Array | None, norm: ErrorNorm, accuracy: float, reduction: float = 0.0
) -> DiscreteSolution:
    """Iterate to an ``accuracy`` in the norm, or a ``reduction`` of the guess's error.

    ``viscosity`` is that for which ``guess`` was made, or None for a guess that knows nothing.
    """
    scheme = Scheme(guess.problem, guess.space, norm.domain.boundary(guess.space.geometry))
    root = solve_by_continuation(
        scheme, guess, viscosity, partial(norm, offset=guess.offset), accuracy, reduction
    )
    return DiscreteSolution(
        Timeline((root.value,)), scheme, norm, root.viscosity, root.control, root.jacobian
    )


def solve_on_horizon(norm: ErrorNorm, step_error: float, walls: bool) -> DiscreteSolution:
    """With ``walls``, also find what a reflecting far field would change."""
    scheme = Scheme(norm.problem, norm.space, norm.domain.boundary(norm.space.geometry))
    walls &= bool(scheme.far_cells.size)
    try:
        timeline, effect = step_back(scheme, norm.events, norm, step_error, walls)
    except NewtonError as failure:
        if not scheme.far_cells.size:
            raise
        # A concave parabola, carried on for ever, can blow up in finite time. A straight line cannot.
        logging.getLogger("femhjb").info("Stepping again with a linear far field, as %s.", failure)
        scheme = Scheme(norm.problem, norm.space, scheme.boundary, trend=1)
        timeline, effect = step_back(scheme, norm.events, norm, step_error, walls)
    return DiscreteSolution(timeline, scheme, norm, wall_effect=effect)

"""What the solvers ask of a control problem.

Every problem is handed over as a minimisation. With D = σσᵀ/2 its soft Hamiltonian is

    H(x, t, p, X) = −λ ln ∫ exp(−[cost(x, t, u) + b(x, t, u)·p + D(x, t, u):X] / λ) du,

the plain minimum over u at λ = 0, and the value function solves ρv − ∂v/∂t = H(x, t, ∇v, D²v).
H is concave in (p, X) and increases with X.

For an *isotropic* problem D is a multiple of the identity. A diffusion is then that multiple and a
curvature is the trace of X, each of shape ``(n,)``. Otherwise both have shape ``(dim, dim, n)``.
"""

from typing import NamedTuple, Protocol

from femhjb.functions.function import Function
from femhjb.problems.controls.sets import Actions, ControlSet
from femhjb.problems.policies import Policy
from femhjb.support.arrays import Array, Selection

__all__ = ["Hamiltonian", "Problem", "Response", "temperature_range"]


class Response(NamedTuple):
    """H and its derivatives, which are the mean coefficients under the optimal law of the control."""

    value: Array
    """H, of shape ``(n,)``. It is −inf where the integral over the controls diverges."""
    drift: Array
    """∂H/∂p, of shape ``(dim, n)``."""
    diffusion: Array
    """∂H/∂X."""

    def derivative_terms(self, gradient: Array, curvature: Array) -> Array:
        """b·p + D:X. The rest of H is the running cost, entropy included."""
        spread = self.diffusion * curvature
        return (self.drift * gradient).sum(axis=0) + spread.sum(axis=tuple(range(spread.ndim - 1)))


class Hamiltonian(Protocol):
    """The Hamiltonian at n fixed points and one time, with all that depends on them alone worked out."""

    @property
    def diffusion_range(self) -> tuple[Array | float, Array | float]:
        """The least and the greatest tr(D)/dim that a control can give. The greatest may be inf."""

    def respond(self, gradient: Array, curvature: Array, where: Selection = slice(None)) -> Response:
        """The response at the points ``where``; ``gradient`` and ``curvature`` hold those points only."""

    def policy(self, gradient: Array, curvature: Array) -> Policy:
        """The optimal law of the control at every point."""


class Problem(Protocol):
    """A controlled diffusion with its objective. It holds mathematics only, and never changes."""

    @property
    def dim(self) -> int: ...
    @property
    def discount(self) -> float: ...
    @property
    def exploration(self) -> float: ...
    @property
    def isotropic(self) -> bool: ...
    @property
    def horizon(self) -> float | None: ...

    @property
    def controls(self) -> ControlSet: ...

    @property
    def landscape(self) -> Function | None:
        """f, if the drift is −∇f, the running cost is f and the one control is the temperature."""

    @property
    def autonomous(self) -> bool:
        """Whether the Hamiltonian is the same at all times."""

    @property
    def parameters(self) -> dict[str, float]: ...

    @property
    def sign(self) -> float:
        """The user's value is this times the minimised one: −1 for a reward, 1 for a cost."""

    @property
    def terminal(self) -> Function | None:
        """The payment at the horizon, with the user's sign."""

    @property
    def exit_value(self) -> Function | None:
        """The payment at the boundary, with the user's sign, or None if the boundary reflects."""

    @property
    def functions(self) -> tuple[Function, ...]:
        """Every coefficient, so that a mesh can be fitted to their kinks."""

    def hamiltonian(self, points: Array, t: float = 0.0) -> Hamiltonian:
        """Raises ``InputError``, naming the point, if a coefficient is not finite at ``points`` (dim, n)."""


def temperature_range(problem: Problem) -> tuple[float, float]:
    """The lowest and the highest temperature of a problem with a landscape."""
    assert not isinstance(problem.controls, Actions)
    return problem.controls[0]

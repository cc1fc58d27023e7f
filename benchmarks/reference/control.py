"""General control problems on a line, by policy iteration and Gauss collocation.

ρ v = −λ ln ∫ exp(−(ℓ + b v′ + σ² v″ / 2) / λ) du
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from reference.panels import Panels, collocate

__all__ = ["ControlLine", "Controls", "LineProblem", "evaluate"]


def evaluate(formula: str, **variables: object) -> np.ndarray:
    """A formula in NumPy's names, shaped as its variables together. It is executed: pass trusted text."""
    return eval(formula, dict(vars(np)), variables) + np.zeros(np.broadcast(*variables.values()).shape)


@dataclass(frozen=True)
class Controls:
    """The ends of an interval, or the members of a finite set, and the weight λ of entropy."""

    values: tuple[float, ...]
    finite: bool
    exploration: float

    def law(self, energy: Callable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Controls and their chances, as (..., m), and the soft minimum of `energy`.

        On an interval the energy has to be a convex parabola in u.
        """
        if self.finite:
            u, weights = np.array(self.values), 1.0
        else:
            left, middle, right = (energy(np.array([u])) for u in (-1.0, 0.0, 1.0))
            curvature = (left + right) / 2 - middle
            vertex = (left - right) / (4 * curvature)
            u, weights = vertex.clip(*self.values), 1.0
            if self.exploration:  # out to where the density has fallen by e³⁰
                reach = np.sqrt((u - vertex) ** 2 + 30 * self.exploration / curvature)
                low, high = (vertex - reach).clip(*self.values), (vertex + reach).clip(*self.values)
                rule = Panels(np.array([0.0, 1.0]), 40)
                u, weights = low + (high - low) * rule.unit_nodes, (high - low) * rule.weights[0]
        energies = energy(u)
        if not self.exploration:
            return u, np.eye(energies.shape[-1])[energies.argmin(-1)], energies.min(-1)
        logs = np.log(weights) - energies / self.exploration
        total = logsumexp(logs, -1)
        return u, np.exp(logs - total[..., None]), -self.exploration * total

    def moments(self, energy: Callable, diffusion: Callable) -> dict[str, np.ndarray]:
        u, chances, _ = self.law(energy)
        mean = (chances * u).sum(-1)
        variance = (chances * (u - mean[..., None]) ** 2).sum(-1)
        return {"mean": mean, "variance": variance, "temperature": (chances * diffusion(u)).sum(-1)}


@dataclass(frozen=True)
class LineProblem:
    """Formulas in x and u. All that matters lies within `span`, and `breaks` mark jumps and narrow parts."""

    drift: str
    volatility: str
    cost: str
    controls: Controls
    discount: float
    span: tuple[float, float]
    breaks: tuple[float, ...] = ()


class ControlLine:
    """The solution between reflecting walls at `stretch` times the span, held as `collocate` holds it."""

    def __init__(self, problem: LineProblem, order: int, stretch: float, tolerance: float) -> None:
        self.problem, (low, high) = problem, stretch * np.array(problem.span)
        layer = 0.5 ** np.arange(12)
        edges = np.r_[np.linspace(low, high, 100), low + layer, high - layer, problem.breaks]
        self.panels = Panels(edges, order)
        self.state = np.zeros((len(self.panels.widths), order + 2))
        for _ in range(60):
            settled = any(self._improve() < 100 * tolerance for _ in range(3))
            ends = self.panels.at(np.array([1e-6, 1 - 1e-6]))
            value, slope, _ = self._jet(ends)
            _, diffusion, level = self._averages(ends)
            residual = abs(level - problem.discount * value) / diffusion / (1 + abs(slope))
            error = (self.panels.widths * residual).max(1) * (self.panels.widths[:, 0] > 1e-6)
            if settled and error.max() < tolerance:
                return
            if len(error) > 2000:
                break
            rough = error > max(tolerance, 1e-3 * error.max())
            finer = Panels(np.r_[self.panels.edges, self.panels.at(0.5)[rough, 0]], order)
            self.state = np.column_stack([*self._jet(finer.edges[:-1])[:2], self._jet(finer.nodes)[2]])
            self.panels = finer
        raise ArithmeticError(f"policy iteration did not settle on {len(self.state)} panels")

    def fields(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """v, the temperature, and the control's mean and variance."""
        energy, _, diffusion = self._terms(x)
        return {"value": self._jet(x)[0], **self.problem.controls.moments(energy, diffusion)}

    def density(self, rule: Panels) -> np.ndarray:
        """p ∝ exp(∫ b/a)/a at the nodes of `rule`, with b and a = σ²/2 averaged over the policy."""
        drift, diffusion, _ = self._averages(rule.nodes)
        log = rule.from_left(drift / diffusion) - np.log(diffusion)
        return np.exp(log - logsumexp(log, b=rule.weights))

    def _jet(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return *self.panels.jet(self.state, x), self.panels.integral(self.state[:, 2:], x, 0)[1]

    def _terms(self, x: np.ndarray) -> tuple[Callable, Callable, Callable]:
        """ℓ + b v′ + a v″, b and a, as functions of controls (..., m)."""
        _, slope, curvature, x = (part[..., None] for part in (*self._jet(x), x))

        def drift(u: np.ndarray) -> np.ndarray:
            return evaluate(self.problem.drift, x=x, u=u)

        def diffusion(u: np.ndarray) -> np.ndarray:
            return evaluate(self.problem.volatility, x=x, u=u) ** 2 / 2

        def energy(u: np.ndarray) -> np.ndarray:
            return evaluate(self.problem.cost, x=x, u=u) + drift(u) * slope + diffusion(u) * curvature

        return energy, drift, diffusion

    def _averages(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """b and a under the best policy, and the soft minimum."""
        energy, drift, diffusion = self._terms(x)
        u, chances, level = self.problem.controls.law(energy)
        return (chances * drift(u)).sum(-1), (chances * diffusion(u)).sum(-1), level

    def _improve(self) -> float:
        """Solve a v″ + b v′ − ρ v = −(payment) under the present policy; return the change of v and v′."""
        (_, slope, curvature), (b, a, level) = self._jet(self.panels.nodes), self._averages(self.panels.nodes)
        load = curvature + (b * slope - level) / a
        self.state, change = collocate(self.panels, self.state, b / a, self.problem.discount / a, load)
        return change

"""1D and radial problems by Gauss collocation on adaptively halved panels.

With q = β p, the stationary density follows by quadrature: q ∝ exp(−ψ), ψ = ∫ f′/β.
"""

from dataclasses import replace

import numpy as np
from problem import Problem

from reference.panels import Panels, antiderivative_rows, collocate

__all__ = ["LineSolution"]

MOST_PANELS = 6000
NARROWEST_PANEL = 1e-11


class LineSolution:
    """The solution between reflecting walls, set where f has risen by `depth` top temperatures.

    A row of `state` holds v and v′ at a panel's start, then v″ at its `order` nodes. Panels are halved
    until each adds less than `tolerance` to v′ and to ψ. Points have shape (n, dim).
    """

    def __init__(self, problem: Problem, order: int, depth: float, tolerance: float) -> None:
        self.problem, self.depth = problem, depth
        low, high = problem.temperature_range
        core = np.linspace(0 if problem.radial else -problem.reach, problem.reach, 61)
        self._rim = problem.terrain(core)[0].max()
        outskirts = [self._way_out(end) for end in core[[0, -1]] if end]
        self.panels = Panels(np.concatenate([core, problem.kinks, *outskirts]), order)
        self.state = np.zeros((len(self.panels.widths), order + 2))
        # Fronts between hot and cold move slowly under Newton's method, so lower the floor by stages.
        for floor in np.geomspace(high, low, 2 + int(np.log(high / low)))[1:-1]:
            self.problem = replace(problem, temperature_range=(floor, high))
            self._adapt(1e-3 * floor / high)
        self.problem = problem
        self._adapt(tolerance)
        self._force = self._local(self.panels.nodes)[3]
        self._potential = self.panels.before(self._force)
        self._potential -= self._potential.min()
        self._sums = self._density_rule()
        self._total = (self._sums.weights * self._line_density(self._sums.nodes)).sum()

    def value(self, points: np.ndarray) -> np.ndarray:
        return self._jet(self._coordinate(points))[0]

    def level(self, points: np.ndarray) -> np.ndarray:
        """ρ v + ∇f·∇v − f, which is H(Δv)."""
        return self._local(self._coordinate(points))[0]

    def density(self, points: np.ndarray) -> np.ndarray:
        x = self._coordinate(points)
        return self._line_density(x) / self._shell(x) / self._total

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and volumes over the domain. Each radius points in its own direction."""
        x = self._sums.nodes.ravel()
        direction = np.ones((x.size, 1))
        if self.problem.radial:
            direction = np.random.default_rng(0).normal(size=(x.size, self.problem.dim))
            direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        return x[:, None] * direction, self._sums.weights.ravel() * self._shell(x)

    def mass_below(self, cut: float, side: int = 1) -> float:
        """The probability of x < cut, or on a line with `side` −1 that of x > cut."""
        # The share of a circle beyond the cut has a square-root singularity at r = |cut|.
        breaks = abs(cut) + np.r_[0, 0.5 ** np.arange(30)] if self.problem.radial else cut
        rule = Panels(np.r_[self._sums.edges, breaks], self.panels.order)
        if self.problem.radial:
            cosine = np.clip(-cut / rule.nodes, -1, 1)
            share = np.arccos(cosine) / np.pi if self.problem.dim == 2 else (1 - cosine) / 2
        else:
            share = side * rule.nodes < side * cut
        return (rule.weights * share * self._line_density(rule.nodes)).sum() / self._total

    def tv_to_gibbs(self, beta: float) -> float:
        """∫ (p − G)⁺, on panels that end where the two densities cross."""
        x = self._sums.nodes.ravel()
        lowest = self.problem.terrain(x)[0].min()

        def gibbs(x: np.ndarray) -> np.ndarray:
            return np.exp((lowest - self.problem.terrain(x)[0]) / beta) * self._shell(x)

        normaliser = self._sums.weights.ravel() @ gibbs(x)

        def excess(x: np.ndarray) -> np.ndarray:
            return self._line_density(x) / self._total - gibbs(x) / normaliser

        above = excess(x) > 0
        crossed = np.flatnonzero(above[1:] != above[:-1])
        left, step = x[crossed], np.diff(x)[crossed]
        for _ in range(25):
            step = step / 2
            left = left + step * ((excess(left + step) > 0) == above[crossed])
        rule = Panels(np.r_[self._sums.edges, left], self.panels.order)
        return (rule.weights * np.maximum(excess(rule.nodes), 0)).sum()

    def hitting_time(self, start: float, target: float) -> float:
        """T = ∫_target^start (1/q)(y) ∫_y^∞ p: the mean time to fall to `target` in x or r."""
        rule, p, q = self._dynamics(start, target)
        between = (target < rule.nodes) & (rule.nodes < start)
        return _double((rule.weights * rule.from_right(p) / q)[between].sum())

    def relaxation_rate(self) -> float:
        """The spectral gap γ in 1D, by power iteration on the slowest mode's flux J.

        J(x) = γ [R(x) ∫^x L J/q + L(x) ∫_x R J/q], with L and R the mass to the left and right.
        Every term is positive, so an exponentially small gap keeps its digits.
        """
        rule, p, q = self._dynamics()
        left, right = rule.from_left(p), rule.from_right(p)
        gradient, time = np.ones_like(q), np.longdouble(0)
        for _ in range(300):
            gradient = (
                right * rule.from_left(left * gradient) + left * rule.from_right(right * gradient)
            ) / q
            earlier, time = time, (rule.weights * gradient).sum()
            gradient /= time
            if abs(earlier / time - 1) < 1e-10:
                return 1 / _double(time)
        raise ArithmeticError("the power iteration did not settle")

    def _density_rule(self) -> Panels:
        """Panels over which ψ changes by at most 4, wherever exp(−ψ) is within double precision.

        Those of v do not suffice: where it is cold, exp(−ψ) falls steeply though v and ψ are smooth.
        """
        edges = np.r_[self.panels.edges, self.panels.at(np.array([1, 2]) / 3).ravel()]
        for _ in range(40):
            rule = Panels(edges, self.panels.order)
            psi = self._psi(rule.at(np.linspace(0, 1, 5)))
            steep = (np.ptp(psi, axis=1) > 4) & (psi.min(1) < 700)
            if not steep.any():
                break
            edges = np.r_[edges, rule.at(0.5)[steep, 0]]
        return rule

    def _dynamics(self, *breaks: float) -> tuple[Panels, np.ndarray, np.ndarray]:
        """Panels over which ψ changes little, with p and q there in extended range.

        They span the core, less what lies far above every barrier. Raises OverflowError past that range.
        """
        edges, potential = self._sums.edges, self._psi(self._sums.edges)
        core = potential[abs(edges) <= self.problem.reach]
        peaks = core[1:-1][(core[1:-1] > core[:-2]) & (core[1:-1] >= core[2:])]
        tops = np.r_[peaks, self._psi(np.array(breaks))]
        ceiling = min(core.max(), tops.max() + 1000 if tops.size else np.inf) + self.depth
        if ceiling > 5000:
            raise OverflowError(f"ψ reaches {ceiling:.0f}")
        kept = np.flatnonzero(potential < ceiling)
        span = slice(kept[0], kept[-1] + 1)
        climb = np.r_[0, np.cumsum(abs(np.diff(potential[span])))]
        steps = np.interp(np.arange(0, climb[-1], 1.5), climb, edges[span])
        rule = Panels(np.r_[edges[span], steps, breaks], self.panels.order)
        q = np.exp(-self._psi(rule.nodes).astype(np.longdouble)) * self._shell(rule.nodes) / self._total
        return rule, q / self._local(rule.nodes)[2], q

    def _way_out(self, start: float) -> np.ndarray:
        x = start * 1.1 ** np.arange(1, 200)
        with np.errstate(over="ignore", invalid="ignore"):
            risen = self.problem.terrain(x)[0] > self._rim + self.depth * self.problem.temperature_range[1]
        return x[: risen.argmax() + 1]

    def _coordinate(self, points: np.ndarray) -> np.ndarray:
        x = np.linalg.norm(points, axis=1) + 1e-12 if self.problem.radial else points[:, 0]
        return x.clip(*self.panels.edges[[0, -1]])

    def _shell(self, x: np.ndarray) -> np.ndarray:
        return (1, 2 * np.pi, 4 * np.pi)[self.problem.dim - 1] * x ** (self.problem.dim - 1)

    def _bend(self, x: np.ndarray) -> np.ndarray:
        """Δv = v″ + bend·v′."""
        return (self.problem.dim - 1) / x if self.problem.radial else np.zeros_like(x)

    def _jet(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """v and v′."""
        return self.panels.jet(self.state, x)

    def _local(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """H(Δv), Δv less its transverse part, β and f′/β, all from v and v′ through the equation."""
        (value, slope), (f, gradient) = self._jet(x), self.problem.terrain(x)
        level = self.problem.discount * value + gradient * slope - f
        z, beta = self.problem.invert(level)
        return level, z - 2 * self.problem.curvatures.sum(), beta, gradient / beta

    def _psi(self, x: np.ndarray) -> np.ndarray:
        panel, rise = self.panels.integral(self._force, x, 1)
        return self._potential[panel] + rise

    def _line_density(self, x: np.ndarray) -> np.ndarray:
        return np.exp(-self._psi(x)) / self._local(x)[2] * self._shell(x)

    def _newton_step(self) -> float:
        """Solve β Δv − ρ v − f′v′ = β z − H(z) − f with β and z frozen; return the change of v and v′."""
        x = self.panels.nodes
        level, z, beta, force = self._local(x)
        load = z - (level + self.problem.terrain(x)[0]) / beta
        decay = self.problem.discount / beta
        self.state, change = collocate(self.panels, self.state, self._bend(x) - force, decay, load)
        return change

    def _rough_panels(self, tolerance: float) -> np.ndarray:
        """Where Δv or f′/β, sampled between the nodes and at both ends, leaves its polynomial."""
        panels, t = self.panels, np.array([0, 0.21, 0.5, 0.79, 1])
        h, rows = panels.widths, antiderivative_rows(panels.order, 0, t).T
        inset = np.minimum(h / 100, 1e-13 * (1 + abs(panels.at(t))))
        x = panels.at(t) + inset * (1 - 2 * t)
        _, z, _, force = self._local(x)
        damping = 1 + h * abs(force).max(1, keepdims=True)
        slope = self._jet(x)[1]
        slope_error = abs(self.state[:, 2:] @ rows + self._bend(x) * slope - z) / (1 + abs(slope))
        height = np.maximum(self.problem.terrain(x)[0] - self._rim, 0) / self.problem.temperature_range[1]
        force_error = abs(self._local(panels.nodes)[3] @ rows - force) * np.exp(-height)
        error = (h * np.maximum(slope_error, force_error) / damping).max(1)
        # An unresolved layer sends ripples far along the line, so the worst panels go first.
        error[h[:, 0] < NARROWEST_PANEL * (1 + abs(panels.edges[1:]))] = 0
        return error > max(tolerance, 1e-3 * error.max())

    def _adapt(self, tolerance: float) -> None:
        for _ in range(150):
            settled = any(self._newton_step() < 100 * tolerance for _ in range(4))
            rough = self._rough_panels(tolerance)
            if settled and not rough.any():
                return
            if len(rough) > MOST_PANELS:
                break
            finer = Panels(np.r_[self.panels.edges, self.panels.at(0.5)[rough, 0]], self.panels.order)
            curvature = self.panels.integral(self.state[:, 2:], finer.nodes, 0)[1]
            self.state = np.column_stack([*self._jet(finer.edges[:-1]), curvature])
            self.panels = finer
        raise ArithmeticError(f"collocation did not settle on {len(self.state)} panels")


def _double(time: np.longdouble) -> float:
    if not time < 1e290:
        raise OverflowError(f"a time of {time} is past double precision")
    return float(time)

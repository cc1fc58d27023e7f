"""Random general control problems with no horizon, and manufactured ones with or without."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import sympy
from frame import Dice, Frame
from reference.control import ControlLine, Controls, LineProblem, evaluate
from reference.panels import Panels
from scipy.stats import norm
from truth import Case, Field, Figure, Law, Truth, call

__all__ = ["FAMILIES", "NO_CONTROL", "Copy", "draw_copy"]

NO_CONTROL = Controls((0.0,), True, 0.0)
# The control is of order 1. Its mean and variance are judged relatively, down to these sizes.
MOMENTS = {
    "temperature": ("s.temperature({})", 0),
    "mean": ("s.policy({}).mean", 0.1),
    "variance": ("s.policy({}).variance", 0.01),
}


@dataclass(frozen=True)
class Copy:
    """A problem as femhjb gets it: in `frame`, with payments in units of `energy`, as rewards if that is < 0.

    With `across` = (κ, σ), a problem on a line gains a coordinate dy = −κ y dt + σ dW that costs nothing.
    """

    frame: Frame
    energy: float
    across: tuple[float, float] | None

    def problem(
        self,
        drift: list[str],
        volatility: list[list[str]],
        cost: str,
        controls: Controls,
        discount: float,
        horizon: float | None = None,
        terminal: str | None = None,
    ) -> str:
        frame, rate = self.frame, self.energy / self.frame.time
        if self.across:
            drift = [*drift, f"-{self.across[0]}*y"]
            volatility = [[*volatility[0], "0"], ["0", str(self.across[1])]]

        def turned(parts: list[str], unit: float) -> list[str]:
            parts = [f"({frame.rewrite(part)})" for part in parts]
            return [
                frame.combine(unit * row * [part != "(0)" for part in parts], parts) for row in frame.turn
            ]

        columns = [turned(column, frame.length / frame.time**0.5) for column in zip(*volatility, strict=True)]
        return call(
            "ControlProblem",
            repr(turned(drift, frame.length / frame.time)),
            repr([list(row) for row in zip(*columns, strict=True)]),
            f"controls={'Actions' * controls.finite}({list(controls.values)})",
            **{"cost" if rate > 0 else "reward": frame.rewrite(cost, rate)},
            discount=discount / frame.time,
            exploration=controls.exploration * abs(rate),
            horizon=horizon and horizon * frame.time,
            terminal=terminal and frame.rewrite(terminal, self.energy),
        )

    def options(self, dice: Dice) -> dict:
        """Without a landscape, femhjb is told the unit of length by a radius."""
        tol = dice.pick(1e-3, 1e-4) if len(self.frame.turn) == 2 else dice.pick(1e-3, 1e-4, 1e-4, 1e-6)
        return {"tol": tol} | ({} if self.frame.length == 1 else {"radius": 2 * self.frame.length})

    def fields(self, names: list[str], solutions: list[Callable], t: float | None = None) -> list[Field]:
        """Each solution takes the coordinates to fields by name. The first and last differ by the error."""

        def truth(name: str, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            coordinates = self.frame.unplace(points).T[: 1 if self.across else None]
            found = np.array([solution(*coordinates)[name] for solution in solutions])
            if name == "temperature":
                found = (found + self.across[1] ** 2 / 2) / 2 if self.across else found
                found *= self.frame.length**2 / self.frame.time
            found *= self.energy if name == "value" else 1
            return found[-1], abs(found[-1] - found[0])

        slot, calls = (
            "{}" if t is None else f"{{}}, {t * self.frame.time}",
            MOMENTS | {"value": ("s.value({})", 1)},
        )
        return [
            Field(
                f"control {name}" if name == "mean" else name,
                calls[name][0].format(slot),
                partial(truth, name),
                calls[name][1],
            )
            for name in names
        ]

    def nodes(self, rule: Panels, density: np.ndarray, t: float = np.inf) -> tuple[np.ndarray, ...]:
        """The points, volumes and density of a law on the line, with y at time t from a start at 0."""
        heavy = density * rule.weights > 1e-14
        points, volumes, density = rule.nodes[heavy][:, None], rule.weights[heavy], density[heavy]
        if self.across:
            kappa, sigma = self.across
            spread = sigma * np.sqrt(-np.expm1(-2 * kappa * t) / (2 * kappa))
            y, step = np.linspace(-6.5 * spread, 6.5 * spread, 27, retstep=True)
            points = np.stack(np.broadcast_arrays(points, y), -1).reshape(-1, 2)
            volumes, density = (
                np.repeat(volumes * step, y.size),
                np.outer(density, norm.pdf(y, 0, spread)).ravel(),
            )
        unit = self.frame.length ** points.shape[1]
        return self.frame.place(points), volumes * unit, density / unit

    def probes(self, dice: Dice, reach: float = 3) -> np.ndarray:
        return self.frame.place(dice.ball(len(self.frame.turn), reach))


def draw_copy(dice: Dice, dim: int = 1) -> Copy:
    """A quarter are in other units, and a quarter of those on a line are set at a slant in the plane."""
    across = (dice.scale(0.5, 2), dice.scale(0.4, 1)) if dim == 1 and dice.pick(0, 0, 0, 1) else None
    length, time, energy = (dice.unit() for _ in range(3)) if dice.pick(0, 0, 0, 1) else (1, 1, 1)
    turn = dice.turn(2) if across else np.eye(dim)
    return Copy(Frame(turn, np.zeros(len(turn)), length, time), energy * dice.pick(1, -1), across)


def _controls(dice: Dice) -> tuple[str, Controls]:
    kind, exploration = (
        dice.pick("bounded", "unbounded", "finite"),
        dice.pick(0.0, *[dice.scale(0.02, 1)] * 3),
    )
    low, high = -dice.between(0.5, 2), dice.between(0.5, 2)
    values = {"bounded": (low, high), "unbounded": (-np.inf, np.inf), "finite": (low, 0.0, high)}[kind]
    return kind, Controls(values, kind == "finite", exploration)


def _general(dice: Dice, narrow: bool = False) -> Case:
    shape, controls = _controls(dice)
    drift = f"u - {dice.scale(0.3, 2)}*x + {dice.between(-1.5, 1.5)}*sin({dice.between(0.5, 3)}*x)"
    sigma = dice.scale(0.3, 1.5)
    steered = f"{sigma}*sqrt(1 + {dice.between(-0.4, 0.4) * (shape != 'unbounded')}*u)"
    volatility = dice.pick(str(sigma), f"{sigma}*(1 + {dice.between(-0.5, 0.5)}*tanh(x))", steered)
    place, width = dice.between(-1.5, 1.5), dice.scale(2e-4, 0.01) if narrow else dice.scale(0.3, 1)
    height = dice.between(-1, 1) * (1 / width if narrow else 3) / 2
    feature = dice.pick(f"exp(-((x - {place})/{width})**2)", f"(abs(x - {place}) < {width})")
    growth = dice.pick("x**2", "sqrt(1 + x**2)", "abs(x)")
    cost = f"{dice.scale(0.3, 2)}*{growth} + {height:.3g}*{feature} + {dice.scale(0.2, 2)}*u**2"
    breaks = (0, *place + width * np.arange(-6, 7))
    problem = LineProblem(drift, volatility, cost, controls, dice.scale(0.2, 3), (-20, 20), breaks)
    return _line_case(dice, shape, problem, dice.between(-1, 1))


def _far_payment(dice: Dice) -> Case:
    """A gain that is worth the way there, beyond a step or on a hill."""
    place, width, speed = dice.scale(4, 25), dice.scale(0.3, 2), dice.scale(0.7, 2)
    shape, side = dice.pick("step", "hill"), dice.pick(-1, 1)
    feature = f"({side}*x > {place})" if shape == "step" else f"exp(-((x - {side * place})/{width})**2)"
    cost = f"{dice.scale(0.02, 0.2)}*u**2 - {dice.scale(1, 100)}*{feature}"
    controls = Controls((-speed, speed), dice.pick(True, False), dice.scale(0.05, 0.3))
    discount, breaks = round(dice.between(0.5, 4) * speed / place, 3), side * place + width * np.arange(-5, 6)
    span = (-8 * place, 8 * place)
    problem = LineProblem("u", str(dice.scale(0.5, 1.2)), cost, controls, discount, span, tuple(breaks))
    return _line_case(dice, shape, problem, None)


def _far_drift(dice: Dice) -> Case:
    """Wells at 0 and far away, behind a barrier of 8 to 60 in the log-density."""
    place, sigma = dice.scale(8, 40) * dice.pick(-1, 1), dice.scale(0.6, 1.5)
    ridge, strength = round(place * dice.between(0.46, 0.54), 2), 32 * sigma**2 * dice.scale(8, 60) / place**4
    drift = f"u - {strength:.3g}*x*(x - {ridge})*(x - {place})"
    shape, controls = dice.pick(("plain", NO_CONTROL), ("steered", Controls((-0.1, 0.1), False, 0.1)))
    span = tuple(sorted((-0.7 * place, 1.7 * place)))
    problem = LineProblem(drift, str(sigma), "sqrt(1 + x**2) + u**2", controls, dice.scale(0.3, 2), span)
    return _line_case(dice, shape, problem, ridge, weigh=True)


def _line_case(dice: Dice, shape: str, problem: LineProblem, cut: float | None, weigh: bool = False) -> Case:
    """The mass on each side of `cut` is judged, and with `weigh` relatively. With no cut, no density is."""
    copy = draw_copy(dice)
    text = copy.problem(
        [problem.drift], [[problem.volatility]], problem.cost, problem.controls, problem.discount
    )
    probes = copy.probes(dice)

    def truth(_: Path) -> Truth:
        solutions = ControlLine(problem, 8, 1, 1e-7), ControlLine(problem, 11, 1.2, 1e-8)
        value, *policy = copy.fields(["value", *MOMENTS], [solution.fields for solution in solutions])
        if cut is None:
            return Truth(probes, [value], policy)
        edges = np.r_[solutions[1].panels.edges, np.linspace(*problem.span, 400), cut]
        rule = Panels(edges.clip(*problem.span), 8)
        for _ in range(20 * (not problem.controls.exploration)):  # the drift jumps where the control switches
            switches = abs(np.diff(solutions[1].fields(rule.edges)["mean"])) > 0.05
            rule = Panels(np.r_[rule.edges, rule.at(0.5)[switches, 0]], 8)
        coarse, fine = (solution.density(rule) for solution in solutions)

        def figure(promise: str, method: str, formula: str, *bounds: float) -> Figure:
            weights = (rule.weights * evaluate(formula, x=rule.nodes)).ravel()
            text = f"p.{method}({copy.frame.rewrite(formula)!r})"
            return Figure(
                promise, text, weights @ fine.ravel(), abs(weights @ (fine - coarse).ravel()), *bounds
            )

        figures = [figure("mass", "probability", f"x < {cut}", 2), figure("mean", "expectation", "x**2", 10)]
        figures += [figure("weight", "probability", f"x {side} {cut}", 100, 0) for side in "<>" * weigh]
        doubt = (rule.weights * abs(fine - coarse)).sum() / 2
        law = Law("density", "s.stationary_density()", figures, copy.nodes(rule, fine), doubt)
        return Truth(probes, [value], policy, [law])

    return Case(shape, text, copy.options(dice), truth)


def _growth(dice: Dice) -> Case:
    """The cost exp(a x²) of dx = −κ x dt + σ dW, whose value is infinite for a > κ/σ².

    v = ∫ exp(−ρt + a m²/d)/√d dt, where d = 1 − 2a·variance, and m is the mean at time t.
    """
    kappa, sigma, discount = dice.scale(0.5, 2), dice.scale(0.7, 1.5), dice.scale(0.5, 3)
    share = dice.pick(dice.between(0.3, 0.7), dice.between(0.7, 0.93), dice.between(1.05, 1.5))
    a, copy = round(share * kappa / sigma**2, 4), draw_copy(dice)
    text = copy.problem([f"-{kappa}*x"], [[str(sigma)]], f"exp({a}*x**2)", NO_CONTROL, discount)
    rule = Panels(np.r_[0, np.geomspace(1e-4, 40 / discount, 60)], 10)
    t, weights = rule.nodes.ravel(), rule.weights.ravel()

    def fields(x: np.ndarray) -> dict[str, np.ndarray]:
        d = 1 + a * sigma**2 / kappa * np.expm1(-2 * kappa * t)
        return {
            "value": np.exp(a * np.outer(x**2, np.exp(-2 * kappa * t) / d) - discount * t) / d**0.5 @ weights
        }

    truth = Truth(copy.probes(dice), copy.fields(["value"], [fields]))
    return Case(
        "finite" if share < 1 else "infinite",
        text,
        copy.options(dice),
        (lambda _: truth) if share < 1 else None,
    )


def _manufactured(dice: Dice) -> Case:
    """v is chosen, and the cost is c u² + ρ v − ∂v/∂t − b·∇v − D:D²v − h(∂v/∂x).

    The control adds to the drift of x, and h(p) is the soft minimum of u p + c u².
    """
    dim, horizon = dice.pick(
        (1, None), (2, None), (2, None), (1, dice.scale(0.3, 3)), (2, dice.scale(0.3, 1))
    )
    (shape, controls), c, discount = _controls(dice), dice.scale(0.3, 2), dice.scale(0.3, 2)
    if shape == "bounded":
        controls = Controls(controls.values, False, 0.0)
    names, exploration = "xy"[:dim], controls.exploration
    phase = " + ".join(f"{dice.between(-2, 2)}*{name}" for name in names + "t" * bool(horizon))
    v = f"{dice.between(0.3, 1.5)}*sqrt(1 + {' + '.join(f'{name}**2' for name in names)})"
    v += f" + {dice.between(0.1, 0.6)}*sin({phase})"
    swirl = dice.between(-1.5, 1.5)
    drift = [
        f"-{dice.scale(0.5, 2)}*x" + f" + {swirl}*y" * (dim - 1),
        f"-{dice.scale(0.5, 2)}*y - {swirl}*x",
    ][:dim]
    noise = np.array([[dice.scale(0.4, 1.2), 0], [dice.between(-0.5, 0.5), dice.scale(0.4, 1.2)]])[:dim, :dim]
    diffusion, exact = noise @ noise.T / 2, sympy.sympify(v)
    rest = discount * exact - exact.diff("t")
    for i, name in enumerate(names):
        rest -= sympy.sympify(drift[i]) * exact.diff(name)
        rest -= sum(diffusion[i, j] * exact.diff(name, other) for j, other in enumerate(names))
    p = f"({exact.diff('x')})"
    if shape == "finite":
        terms = [f"({u}*{p} + {c * u**2})" for u in controls.values]
        soft = " + ".join(f"exp(-{term}/{exploration})" for term in terms)
        h = f"-{exploration}*log({soft})" if exploration else f"min({', '.join(terms)})"
    elif shape == "bounded":
        best = f"clip(-{p}/{2 * c}, {controls.values[0]}, {controls.values[1]})"
        h = f"{best}*({p} + {c}*{best})"
    else:
        h = f"-{p}**2/{4 * c} - {exploration and exploration / 2 * np.log(np.pi * exploration / c)}"
    copy, terminal = draw_copy(dice, dim), horizon and str(exact.subs("t", horizon))
    volatility, cost = [[f"{entry:g}" for entry in row] for row in noise], f"{c}*u**2 + {rest} - ({h})"
    text = copy.problem(
        [f"u + {drift[0]}", *drift[1:]], volatility, cost, controls, discount, horizon, terminal
    )

    def fields(t: float | None, *coordinates: np.ndarray) -> dict[str, np.ndarray]:
        at = dict(zip(names, coordinates, strict=True), t=t or 0.0)
        slope = evaluate(p, **at)[:, None]
        moments = controls.moments(lambda u: u * slope + c * u**2, lambda _: diffusion.trace() / dim)
        return {"value": evaluate(v, **at), **moments}

    times = (0.0, round(horizon * dice.between(0.1, 0.95), 3)) if horizon else (None,)
    values, policy = (
        [field for t in times for field in copy.fields(wanted, [partial(fields, t)], t)]
        for wanted in (["value"], list(MOMENTS))
    )
    truth = Truth(copy.probes(dice), values, policy)
    return Case(shape + ", horizon" * bool(horizon), text, copy.options(dice), lambda _: truth)


FAMILIES = {
    "control": _general,
    "narrow": partial(_general, narrow=True),
    "far-payment": _far_payment,
    "far-drift": _far_drift,
    "growth": _growth,
    "manufactured": _manufactured,
}

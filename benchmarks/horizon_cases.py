"""Random problems on a finite horizon whose value and law have closed forms."""

from functools import partial

import numpy as np
from control_cases import NO_CONTROL, Copy, draw_copy
from frame import Dice
from reference.control import Controls, evaluate
from reference.panels import Panels
from scipy.special import logsumexp
from scipy.stats import norm
from truth import Case, Figure, Law, Truth

__all__ = ["FAMILIES"]

PATHS = 2000
STANDARD_ERRORS = 6  # five for chance, and one for the bias of the steps


def _gaussian(dice: Dice, brief: bool = False) -> Case:
    """dx = (F(t) − κ x) dt + σ dW, with the cost w(t)·(1 + x) and a terminal payment that may lie far out.

    From x at time s, the law at t is normal, with mean e^(−κ(t−s)) (x − M(s)) + M(t), where M′ = F − κ M.
    """
    horizon = dice.scale(3, 100) if brief else dice.scale(0.5, 10)
    kappa, sigma = dice.scale(0.05, 2) / max(1, horizon / 20), dice.scale(0.3, 1 if brief else 3)
    kappa = round(kappa, 4)
    when, width = round(horizon * dice.between(0.1, 0.8), 3), float(f"{horizon * dice.scale(1e-3, 0.02):.2g}")
    shape = dice.pick("push", "charge", "periodic") if brief else dice.pick("call", "digital", "spike")
    pulse = dice.pick(f"(abs(t - {when}) < {width})", f"exp(-((t - {when})/{width})**2)")
    pulse = f"{dice.between(0.2, 0.8) / width:.3g}*{pulse}"
    wave = f"{dice.between(1, 3)}*cos({dice.pick(10, 20, 25, 50) / horizon}*2*pi*t)"
    force = {"push": pulse, "periodic": wave, "charge": "0"}.get(shape, str(dice.between(-1.5, 1.5)))
    weight = pulse if shape == "charge" else str(dice.between(0, 0.3))
    middle = round(when + (horizon - when) * dice.between(0.15, 0.5), 3)
    clock = Panels(np.r_[np.linspace(0, horizon, 400), when + width * np.arange(-5, 6), middle], 8)
    growth = np.exp(kappa * clock.nodes)
    pushes = growth * evaluate(force, t=clock.nodes)

    def law(x: np.ndarray, s: float, t: float) -> tuple[np.ndarray, float]:
        gained = (clock.weights * pushes)[(s < clock.nodes) & (clock.nodes < t)].sum()
        spread = sigma * np.sqrt(-np.expm1(-2 * kappa * (t - s)) / (2 * kappa))
        return (x * np.exp(kappa * s) + gained) * np.exp(-kappa * t), spread

    mean, spread = law(0.0, 0, horizon)
    strike, size = round(mean + spread * dice.between(0, 4), 2), dice.scale(1, 100)
    narrow = dice.scale(3e-3, 0.1)
    terminal = {
        "call": f"{size}*max(x - {strike}, 0)",
        "digital": f"{size}*(x > {strike})",
        "spike": f"{size}*exp(-((x - {strike})/{narrow})**2/2)",
    }.get(shape, "x")

    def fields(s: float, x: np.ndarray) -> dict[str, np.ndarray]:
        mean, spread = law(x, s, horizon)
        z = (mean - strike) / spread
        final = {
            "call": size * spread * (norm.pdf(z) + z * norm.cdf(z)),
            "digital": size * norm.cdf(z),
            "spike": size * narrow * np.sqrt(2 * np.pi) * norm.pdf(mean, strike, np.hypot(spread, narrow)),
        }.get(shape, mean)
        later = clock.nodes > s
        charges = later * clock.weights * evaluate(weight, t=clock.nodes)
        running = (charges * (1 + clock.from_left(later * pushes) / growth)).sum()
        return {"value": final + running + x * np.exp(kappa * s) * (charges / growth).sum()}

    copy, start = draw_copy(dice), dice.between(-1, 1)
    dynamics = [f"{force} - {kappa}*x"], [[str(sigma)]]
    text = copy.problem(*dynamics, f"{weight}*(1 + x)", NO_CONTROL, 0.0, horizon, terminal)
    values = [field for t in (0.0, middle) for field in copy.fields(["value"], [partial(fields, t)], t)]
    options, (mean, spread) = copy.options(dice), law(start, 0, middle)
    rule = Panels(mean + spread * np.linspace(-8, 8, 33), 8)
    laws, paths = _in_time(copy, start, middle, rule, norm.pdf(rule.nodes, mean, spread), options["tol"])
    if not copy.across and dice.pick(True, False):  # start from a density, a part of which is a narrow peak
        parts = ((0.0, 0.25), (start, narrow / 3))
        formula = " + ".join(f"exp(-((x - {at})/{wide})**2/2)/{wide}" for at, wide in parts)
        shrink = np.exp(-kappa * middle)
        rule = Panels(mean + (spread + shrink) * np.linspace(-8, 8, 129), 8)
        bells = (
            norm.pdf(rule.nodes, law(at, 0, middle)[0], np.hypot(spread, wide * shrink)) for at, wide in parts
        )
        evolve = f"s.evolve({copy.frame.rewrite(formula)!r}, [{middle * copy.frame.time}])[0]"
        laws = [Law("evolve", evolve, (), copy.nodes(rule, sum(bells) / 2))]
    truth = Truth(copy.probes(dice), values, (), laws, paths)
    return Case(shape, text, options, lambda _: truth)


def _cole_hopf(dice: Dice) -> Case:
    """dx = u dt + σ dW, with the cost u²/2 and the terminal cost −σ² ln φ, for φ a sum of two Gaussians.

    φ follows the backward heat equation, v = −σ² ln φ − (T − t)(λ/2) ln 2πλ, and the mean control is −v′.
    The optimal law is that of Brownian motion, weighted by φ.
    """
    horizon, sigma, exploration = dice.scale(0.5, 3), dice.scale(0.5, 1.5), dice.scale(0.02, 1)
    shape, start = dice.pick("near", "far"), dice.between(-1, 1)
    centers = np.array(
        [dice.between(-1.5, 0), dice.between(0.5, 2) if shape == "near" else dice.scale(4, 10)]
    )
    widths = np.array([dice.scale(0.4, 1), dice.scale(0.4, 1)])
    # The second well is deep enough to draw a fair share of the paths.
    depths = np.array([0, round(centers[1] ** 2 / (2 * (sigma**2 * horizon + widths[1] ** 2)), 1)])
    wells = (f"{d} - ((x - {c})/{w})**2/2" for d, c, w in zip(depths, centers, widths, strict=True))
    terminal = f"-{sigma}**2*logaddexp({', '.join(wells)})"

    def fields(t: float, x: np.ndarray) -> dict[str, np.ndarray]:
        variances, offsets = widths**2 + sigma**2 * (horizon - t), centers - x[..., None]
        logs = depths + np.log(widths**2 / variances) / 2 - offsets**2 / (2 * variances)
        log = logsumexp(logs, -1)
        return {
            "log": log,
            "value": -(sigma**2) * log - (horizon - t) * exploration / 2 * np.log(2 * np.pi * exploration),
            "mean": sigma**2 * (np.exp(logs - log[..., None]) * offsets / variances).sum(-1),
            "variance": np.full_like(x, exploration),
        }

    copy, middle = draw_copy(dice), round(horizon * dice.between(0.2, 0.9), 3)
    controls = Controls((-np.inf, np.inf), False, exploration)
    text = copy.problem(["u"], [[str(sigma)]], "u**2/2", controls, 0.0, horizon, terminal)
    values, policy = (
        [field for t in (0.0, middle) for field in copy.fields(names, [partial(fields, t)], t)]
        for names in (["value"], ["mean", "variance"])
    )
    options, rule = copy.options(dice), Panels(np.linspace(-20, 25, 300), 8)
    weight = fields(middle, rule.nodes)["log"] - fields(0.0, np.array(start))["log"]
    density = np.exp(norm.logpdf(rule.nodes, start, sigma * middle**0.5) + weight)
    truth = Truth(
        copy.probes(dice), values, policy, *_in_time(copy, start, middle, rule, density, options["tol"])
    )
    return Case(shape, text, options, lambda _: truth)


def _in_time(
    copy: Copy, start: float, t: float, rule: Panels, density: np.ndarray, tol: float
) -> tuple[list[Law], list[Figure]]:
    """What `evolve` and `simulate` should give, if the law at time t from the point `start` is `density`."""
    frame, masses = copy.frame, rule.weights * density
    point, duration = frame.place(start * np.eye(len(frame.turn))[0]).tolist(), t * frame.time
    states = f"s.simulate({point}, {duration}, paths={PATHS}, seed=0).states[-1]"
    mean, paths = (masses * rule.nodes).sum(), []
    for power in (1, 2):
        observed = (rule.nodes - round(mean, 3)) ** power
        truth = (masses * observed).sum()
        allowed = STANDARD_ERRORS * np.sqrt((masses * (observed - truth) ** 2).sum() / PATHS)
        text = f"(({states} @ {(frame.turn[:, 0] / frame.length).tolist()} - {mean:.3f})**{power}).mean()"
        paths.append(Figure("simulate", text, truth, 0, allowed / tol / max(1, abs(truth))))
    return [Law("evolve", f"s.evolve({point}, [{duration}])[0]", (), copy.nodes(rule, density, t))], paths


FAMILIES = {"gaussian": _gaussian, "brief": partial(_gaussian, brief=True), "cole-hopf": _cole_hopf}

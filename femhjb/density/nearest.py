"""The distance in total variation from a density to the Gibbs laws of a landscape, and the nearest one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from femhjb.density.mass import Mass
from femhjb.density.partition import Normaliser, Partition
from femhjb.domain.base import Domain
from femhjb.fem.cubature import Integrand, grazing, integrate
from femhjb.fem.leaves import Leaves
from femhjb.functions.function import Function
from femhjb.support.arrays import Array
from femhjb.support.errors import ConvergenceError, InputError

__all__ = ["GibbsDistance", "NearestGibbs"]

_STEP = math.log(2)  # of the scan over ln β
_MAX_STEPS = 60


class NearestGibbs(NamedTuple):
    """The temperature of the nearest Gibbs law, and the distance to it in total variation."""

    beta: float
    tv: float


class _Trial(NamedTuple):
    """The distance and its derivative at s = ln β."""

    s: float
    tv: float
    slope: float


class _Dip(NamedTuple):
    s: float
    tv: float
    curvature: float


class GibbsDistance:
    """TV(β) = ∫(p − G)⁺, which needs nothing of G beyond the mesh but its normaliser."""

    def __init__(self, mass: Mass, landscape: Function, domain: Domain) -> None:
        self.mass, self.tol = mass, mass.tol
        core = mass.core
        (f,) = core.evaluate([lambda points, _: landscape(points)])
        weights = core.rule.weights[0][:, None] * core.volumes
        used = (weights > 0) & np.isfinite(f)
        masses = (weights * np.exp(core.samples[0]))[used]
        #: The scale of f under p. For a Gibbs law it is about the temperature.
        self.energy = float(masses @ (f[used] - f[used].min()) / masses.sum()) or 1.0
        self.partition = Partition(landscape, mass.law.geometry, self.tol, domain, self.energy)
        self.leaves = core.sampling(self.partition.field)

    def at(self, beta: float) -> _Trial:
        # Rounding hides the coldest laws, but those overlap p even less than the coldest that it spares.
        visible = max(beta, 1e3 * self.partition.rounding)
        trial = self._integrate(visible)
        overlap = 1 - trial.tv - self.tol / 100
        self.partition.require_precision(
            beta, overlap * (1 if beta == visible else beta / self.partition.rounding)
        )
        return trial

    def gibbs(self, beta: float, points: Array) -> Array:
        """G at points ``(dim, n)``. On a given mesh, it is 0 outside."""
        reference, log_z, _ = self._normaliser(beta)
        cells = self.mass.law.geometry.locate(points)
        gibbs = np.exp(np.minimum((reference - self.partition.field(points, cells)) / beta - log_z, 700))
        return gibbs * ((cells >= 0) | self.partition.domain.unbounded)

    def _normaliser(self, beta: float) -> Normaliser:
        return self.partition.normaliser(beta, max(self.tol / 20, self.partition.rounding / beta))

    def _integrate(self, beta: float) -> _Trial:
        """With G = exp(−f/β)/Z, the slope is dTV/d ln β = −∫ G (f − mean f)/β over the set where p > G."""
        reference, log_z, mean = self._normaliser(beta)

        def log_gibbs(_: Array, f: Array) -> Array:
            return (reference - f) / beta - log_z

        def excess(log_p: Array, f: Array) -> Array:
            p = np.exp(log_p)
            gibbs = np.exp(np.minimum(log_gibbs(log_p, f), 700))
            return np.array([p - gibbs, gibbs * (mean - f) / beta]) * (p > gibbs)

        def doubt(leaves: Leaves) -> Array:
            return grazing(
                leaves, np.exp(leaves.samples[0]) - np.exp(log_gibbs(*leaves.samples).clip(max=700))
            )

        leaves = self.leaves.split_while(self.partition.peaks(beta).hidden_by)
        leaves = leaves.uncover(log_gibbs, self.tol / 100, total=0.0)
        integrand = Integrand(
            excess, lambda log_p, f: log_p - log_gibbs(log_p, f), self.partition.switches, doubt
        )
        tv, slope = integrate(integrand, leaves, self.tol / 10).value
        return _Trial(math.log(beta), min(float(tv), 1.0), float(slope))

    def nearest(self) -> NearestGibbs:
        """Scan ln β with plain sums, then polish each dip that may be the deepest."""
        sketch = _Sketch(self.mass, self.leaves, self.partition)
        scan = sketch.scan(math.log(self.energy))
        distances = np.array([2.0, *(trial.tv for trial in scan), 2.0])
        dips = (distances[1:-1] < distances[:-2]) & (distances[1:-1] <= distances[2:])
        span = scan[0].s - _STEP, scan[-1].s + _STEP
        rough = [
            _descend(lambda s: sketch.at(s)[0], scan[dip].s, 0.3, span, 1e-3)
            for dip in np.flatnonzero(dips & (distances[1:-1] < distances.min() + 0.25))
        ]
        rough.sort(key=lambda dip: dip.tv)
        polished = [
            _descend(lambda s: self.at(math.exp(s)), dip.s, dip.curvature, span, self.tol)
            for dip in rough[:3]
            if dip.tv < rough[0].tv + 0.02
        ]
        best = min(polished, key=lambda dip: dip.tv)
        return NearestGibbs(math.exp(best.s), best.tv)


class _Sketch:
    """TV(β) by plain sums over fixed points. It is cheap, and right to a percent or so."""

    def __init__(self, mass: Mass, core: Leaves, partition: Partition) -> None:
        self.partition, self.tol = partition, mass.tol
        gauss = core.rule.weights[0] > 0
        log_p, f = (samples[gauss].ravel() for samples in core.samples)
        order = np.argsort(f)
        self.weights = np.outer(core.rule.weights[0, gauss], core.volumes).ravel()[order]
        self.rises, self.masses = f[order] - partition.least, self.weights * np.exp(log_p[order])
        self.masses /= self.masses.sum()
        rest = mass.outskirts.split_while(partition.peaks(partition.energy).hidden_by)
        self._rest = [self._histogram(rest.sampling(partition.field))]

    def _histogram(self, leaves: Leaves) -> Array:
        """Rises of f, a percent apart, and the volume that lies at each, ``(2, n)``."""
        rises = (leaves.samples[0] - self.partition.least).ravel()
        weights = np.outer(leaves.rule.weights[0], leaves.volumes).ravel()
        bins = (100 * np.log1p(rises.clip(0) * (100 / self.partition.energy))).astype(int)
        volumes, moments = np.bincount(bins, weights), np.bincount(bins, weights * rises)
        return np.array([moments[volumes > 0] / volumes[volumes > 0], volumes[volumes > 0]])

    def at(self, s: float) -> tuple[_Trial, float, float]:
        """The trial, and lower bounds on the distance to every colder law and to every hotter one.

        The bounds compare the masses of the sets f < t, in which a Gibbs law loses mass as β grows.
        """
        beta = math.exp(s)
        layers = self.partition.layers(beta, 1e-3)
        self._rest += [self._histogram(layer.leaves) for layer in layers[len(self._rest) :]]
        far, volumes = np.hstack(self._rest[: len(layers)])
        least = far.min(initial=self.rises[0])
        gibbs, beyond = (
            self.weights * np.exp((least - self.rises) / beta),
            volumes * np.exp((least - far) / beta),
        )
        total = gibbs.sum() + beyond.sum()
        gibbs, beyond = gibbs / total, beyond / total
        mean, excess = gibbs @ self.rises + beyond @ far, self.masses - gibbs
        slope = (gibbs * (excess > 0)) @ (mean - self.rises) / beta
        places = np.searchsorted(self.rises, far)
        ahead = (excess - np.bincount(places, beyond, excess.size + 1)[:-1]).cumsum()
        return _Trial(s, float(excess.clip(0).sum()), float(slope)), -ahead.min(), ahead.max()

    def scan(self, start: float) -> list[_Trial]:
        """Trials in ascending order, far enough to each side that no law beyond them can be nearer."""
        trials: list[_Trial] = []
        for side, direction in enumerate((-1, 1)):
            for count in range(side, _MAX_STEPS):
                try:
                    trial, *bounds = self.at(start + direction * count * _STEP)
                except InputError:  # no law exists at this temperature, nor at any higher one
                    if side:
                        break
                    continue
                trials.append(trial)
                uniform = not self.partition.domain.unbounded and abs(trial.slope) < self.tol / 100
                if bounds[side] > min(min(trial.tv for trial in trials) + 0.02, 0.999) or (
                    uniform and math.exp(trial.s) > np.ptp(self.rises)
                ):
                    break
        if not trials:
            self.at(start)
        return sorted(trials)


def _descend(
    at: Callable[[float], _Trial], s: float, curvature: float, span: tuple[float, float], tol: float
) -> _Dip:
    """The minimum of TV near s = ln β, to a tenth of ``tol``, within a ``span``.

    TV is a hyperbola there, or a V if p is a Gibbs law. Either way TV²/2 is a parabola, whose
    ``curvature`` the secant method learns.
    """
    (low, high), last = span, None
    for _ in range(_MAX_STEPS):
        try:
            trial = at(s)
        except InputError:  # too hot for a Gibbs law to exist
            high, s = s, max(s - _STEP / 4, (low + s) / 2)
            continue
        pull = trial.tv * trial.slope
        if last and (secant := (pull - last.tv * last.slope) / (s - last.s)):
            curvature = secant if secant > 0 else curvature / 4
        low, high = (s, high) if pull < 0 else (low, s)
        step = float(np.clip(-pull / curvature, -_STEP, _STEP))
        if not last:  # the curvature is only a guess until two trials, well apart, have borne it out
            step = math.copysign(max(abs(step), math.sqrt(tol) / 2), step)
        if not low < s + step < high:
            step = (low + high) / 2 - s if pull else 0.0
        settled = abs(step * trial.slope) < tol / 10 and abs(step) < math.sqrt(tol) / 3
        if settled or trial.tv < tol / 10:
            return _Dip(s + step * settled, trial.tv, curvature)
        s, last = s + step, trial
    raise ConvergenceError("The search for the nearest Gibbs law does not settle. Raise tol.")

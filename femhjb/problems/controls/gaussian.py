"""The Gibbs law of an energy E = b·w + a·w², with w = u − anchor: a Gaussian, perhaps truncated.

For a > 0 put μ = −b/2a, s = √(λ/a) and z = (w − μ)/s, which runs over [α, β]. Then

    Z = ∫ exp(−z²) dz,    ⟨z⟩ = (e^(−α²) − e^(−β²)) / 2Z,    ⟨z²⟩ = ½ + (α e^(−α²) − β e^(−β²)) / 2Z.

These cancel far out in a tail, where series in ε = 1/2α² take over:

    2α e^(α²) Z = 1 − ε + 3ε² − …,    2α ⟨z − α⟩ = 1 − 2ε + 10ε² − …,    4α² var z = 1 − 6ε + 50ε² − ….

They also cancel on a very short interval, and do not apply for a ≤ 0. There the integral is taken on the
panels where E climbs from a minimum, whose ends are known in closed form.
"""

import math

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import erfcx

from femhjb.problems.controls.panels import CUTOFF, Energy, Minima, PanelPolicy, Panels, integrate
from femhjb.problems.controls.sets import Interval
from femhjb.problems.policies import Moments, PointMass, Policy
from femhjb.support.arrays import Array

__all__ = ["gaussian_policy", "soft_parabola"]

_TAIL = 100  # the α from which four terms of the series are exact to rounding


def soft_parabola(a: Array, b: Array, interval: Interval, exploration: float) -> tuple[Array, Array, Array]:
    """−λ ln ∫ exp(−E/λ) du, which is −inf on divergence, and the mean and variance of w. All are ``(n,)``."""
    low, high = interval.centred
    if exploration == 0:
        w, floor = _minimum(a, b, low, high)
        return floor, w, np.zeros(1)
    if math.isinf(low) and math.isinf(high):
        mean, variance = -0.5 * b / a, 0.5 * exploration / a
        value = 0.5 * (b * mean - exploration * np.log(2 * np.pi * variance))
        return np.where(a > 0, value, -np.inf), mean, variance
    value, mean, variance, sound = _truncated(a, b, low, high, exploration)
    rest = np.flatnonzero(~sound)
    if rest.size:
        value[rest], mean[rest], variance[rest] = _on_panels(a[rest], b[rest], interval, exploration)
    return value, mean, variance


def gaussian_policy(a: Array, b: Array, interval: Interval, exploration: float) -> Policy:
    """The law of u with density ∝ exp(−E/λ), where the integral converges."""
    anchor = interval.anchor
    if exploration == 0 or interval == (-math.inf, math.inf):
        _, mean, variance = soft_parabola(a, b, interval, exploration)
        return _Gaussian(mean, variance) if exploration else PointMass(anchor + mean[None])
    energy, (w, floor, (owner, start, end)), _ = _panels(a, b, interval, exploration)
    peaks = Minima(anchor + w, floor, Panels(owner, *np.clip([anchor + start, anchor + end], *interval)))
    return PanelPolicy(lambda index, u: energy(index, u - anchor), peaks, interval, exploration)


def _minimum(a: Array, b: Array, low: float, high: float) -> tuple[Array, Array]:
    """Where E is least, and that energy. If there is no least energy, 0 and −inf."""
    w = np.clip(-0.5 * b / a, low, high)
    flat = np.flatnonzero(~(a > 0))
    a_flat, b_flat = a[flat], b[flat]
    chord = b_flat + np.where(a_flat < 0, a_flat * (low + high), 0.0)
    w[flat] = np.where((a_flat == 0) & (b_flat == 0), 0.0, np.where(chord < 0, high, low))
    bounded = np.isfinite(w)
    return np.where(bounded, w, 0.0), np.where(bounded, w * (b + a * w), -np.inf)


def _truncated(a: Array, b: Array, low: float, high: float, exploration: float) -> tuple[Array, ...]:
    """The closed forms, and where they are sound. z is reflected so that α is the end nearer to μ."""
    mu, s = -0.5 * b / a, np.sqrt(exploration / a)
    below, above = low - mu, mu - high
    alpha, length = np.maximum(below, above) / s, (high - low) / s
    peak = np.maximum(alpha, 0.0)
    beta = np.minimum(alpha + length, peak + 26)
    # Heights and mass are relative to the height at the peak, so that none underflows.
    at_alpha, at_beta = np.exp(-(np.clip(alpha, -26, 0) ** 2)), np.exp((peak - beta) * (peak + beta))
    tail = at_alpha * erfcx(np.abs(alpha))
    mass = math.sqrt(math.pi) * (np.where(alpha < 0, 2 - tail, tail) - at_beta * erfcx(beta))  # 2Z
    z = (at_alpha - at_beta) / mass
    variance = 0.5 + (alpha * at_alpha - beta * at_beta) / mass - z * z
    shift, sound = z - peak, (alpha < _TAIL * np.minimum(length, 1)) & (length > 0.05)
    if (tail := np.flatnonzero((alpha >= _TAIL) & (alpha * length > 20) & (alpha < 1e100))).size:
        scale = 0.5 / alpha[tail]
        small = 2 * scale**2
        mass[tail] = 2 * scale * polyval(small, [1, -1, 3, -15])
        shift[tail] = scale * polyval(small, [1, -2, 10, -74])
        variance[tail], sound[tail] = scale**2 * polyval(small, [1, -6, 50, -518]), True
    w = np.clip(mu, low, high)
    value = w * (b + a * w) - exploration * np.log(0.5 * s * mass)
    return value, w + np.copysign(s, below - above) * shift, s * s * variance, (a > 0) & sound


def _on_panels(a: Array, b: Array, interval: Interval, exploration: float) -> tuple[Array, ...]:
    energy, peaks, least = _panels(a, b, interval, exploration)

    def integrand(index: Array, w: Array) -> tuple[Array, list[Array]]:
        deviation = w - peaks.control[index]
        return energy(index, w), [deviation, deviation * deviation]

    value, (shift, square) = integrate(integrand, peaks, exploration)
    return least + value, peaks.control + shift, square - shift**2


def _panels(a: Array, b: Array, interval: Interval, exploration: float) -> tuple[Energy, Minima, Array]:
    """E less its least value, the peaks of that, and the least value."""
    low, high = interval.centred
    best, least = _minimum(a, b, low, high)
    if math.isinf(high - low):
        least[(a == 0) & (b == 0)] = -np.inf

    def energy(index: Array, w: Array) -> Array:
        return (w - best[index]) * (b[index] + a[index] * (w + best[index]))

    ends = np.array([[low], [high]])
    crest = np.clip(-0.5 * b / a, low, high)
    start, limit = np.where(a < 0, ends, best), np.where(a < 0, crest, ends)
    room = CUTOFF * exploration - energy(np.arange(len(a)), start)
    slope = np.abs(b + 2 * a * start)
    reach = 2 * room / (slope + np.sqrt(np.maximum(slope**2 + 4 * a * room, 0)))
    reach = np.maximum(reach, 4 * np.spacing(np.abs(start + interval.anchor)))
    end = np.clip(limit, start - reach, start + reach)
    side, owner = np.nonzero((room > 0) & (end != start) & np.isfinite(least))
    return energy, Minima(best, np.zeros(len(a)), Panels(owner, start[side, owner], end[side, owner])), least


class _Gaussian(Policy):
    def __init__(self, mean: Array, variance: Array) -> None:
        super().__init__(1, len(mean))
        self._mean, self._deviation = mean, np.sqrt(variance)

    def moments(self) -> Moments:
        variance = self._deviation**2
        return Moments(self._mean[None], variance[None, None], np.log(2 * np.pi * np.e * variance) / 2)

    def density(self, control: Array) -> Array:
        z = np.clip((control[0] - self._mean) / self._deviation, -100, 100)
        return np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * self._deviation)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        return self._mean + self._deviation * rng.standard_normal((1, draws, self.count))

    def quadrature(self) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(20)
        shares = np.broadcast_to(weights[:, None] / weights.sum(), (len(nodes), self.count))
        return (self._mean + self._deviation * nodes[:, None])[None], shares

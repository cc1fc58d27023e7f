"""The Gibbs law of an energy u·z that is linear in the control: a truncated exponential.

With w = high − low, s = |z| w / λ, and u₀ the end of the interval where u·z is least,

    H₀(z) = −λ ln ∫ exp(−u z / λ) du = u₀ z − λ ln[w (1 − e⁻ˢ) / s],
    H₀′(z) = u₀ ± w m(s),        m(s) = 1/s − 1/(eˢ − 1).

Measuring from u₀ keeps the mean relatively accurate however wide the interval is.
"""

import numpy as np

from femhjb.problems.policies import Moments, PointMass, Policy
from femhjb.support.arrays import Array

__all__ = ["exponential_policy", "soft_minimum"]

_SERIES = 0.05  # below this s, the closed forms cancel and four terms of a series are exact
_TAIL = 40.0  # exp(−40) of the mass is lost to rounding


def soft_minimum(slope: Array, low: float, high: float, exploration: float) -> tuple[Array, Array]:
    """H₀ and the mean control H₀′ at z = ``slope``, an array with at least one axis.

    At λ = 0, H₀ is the least of u·z. A range with ``low == high`` has no entropy term.
    """
    end = np.where(slope < 0, float(high), float(low))
    value = end * slope
    if exploration == 0 or low == high:
        return value, end
    width = high - low
    with np.errstate(all="ignore"):
        work = np.abs(slope)
        near = np.nonzero(work < _SERIES * exploration / width)
        work *= -width / exploration
        np.expm1(work, out=work)
        np.copysign(work, slope, out=work)  # ±(1 − e⁻ˢ)
        scale = exploration / slope  # ±w/s
        mean = np.copysign(width, slope)
        mean -= width / work
        mean += scale
        mean += end
        work *= scale
        np.log(work, out=work)
        work *= exploration
        value -= work
    z = slope[near]
    s = z * (width / exploration)
    s2, middle = s * s, (low + high) / 2
    value[near] = middle * z - exploration * (np.log(width) + s2 * (1 / 24 - s2 * (1 / 2880 - s2 / 181440)))
    mean[near] = middle - width * s * (1 / 12 - s2 * (1 / 720 - s2 / 30240))
    return value, mean


def exponential_policy(slope: Array, low: float, high: float, exploration: float) -> Policy:
    """The law with density ∝ exp(−u z / λ) on [low, high], at z = ``slope`` of shape ``(n,)``."""
    if exploration == 0 or low == high:
        return PointMass(soft_minimum(slope, low, high, exploration)[1][None])
    return _TruncatedExponential(slope, low, high, exploration)


class _TruncatedExponential(Policy):
    """The law of u = u₀ + step·y, where y in [0, 1] has density ∝ exp(−s y)."""

    def __init__(self, slope: Array, low: float, high: float, exploration: float) -> None:
        super().__init__(1, len(slope))
        self._low, self._high, self._width = low, high, high - low
        self._end = np.where(slope < 0, high, low)
        self._step = np.where(slope < 0, -self._width, self._width)
        self._rate = np.maximum(np.abs(slope) * (self._width / exploration), 1e-100)

    def moments(self) -> Moments:
        s = self._rate
        value, mean = soft_minimum(s, 0.0, 1.0, 1.0)
        s2 = np.minimum(s, 1.0) ** 2
        series = 1 / 12 - s2 * (1 / 240 - s2 * (1 / 6048 - s2 * (1 / 172800 - s2 / 5322240)))
        variance = np.where(s < 0.2, series, s**-2.0 - np.exp(-s) / np.expm1(-s) ** 2)
        return Moments(
            (self._end + self._step * mean)[None],
            (self._width**2 * variance)[None, None],
            np.log(self._width) + s * mean - value,
        )

    def density(self, control: Array) -> Array:
        u, s = control[0], self._rate
        height = np.exp(-s * np.abs(u - self._end) / self._width) * s / -np.expm1(-s) / self._width
        return np.where((self._low <= u) & (u <= self._high), height, 0.0)

    def draw(self, rng: np.random.Generator, draws: int) -> Array:
        y = -np.log1p(rng.random((1, draws, self.count)) * np.expm1(-self._rate)) / self._rate
        return np.clip(self._end + self._step * y, self._low, self._high)

    def quadrature(self) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.legendre.leggauss(32)
        y = (nodes[:, None] + 1) / 2 * np.minimum(1.0, _TAIL / self._rate)
        mass = weights[:, None] * np.exp(-self._rate * y)
        return (self._end + self._step * y)[None], mass / mass.sum(axis=0)

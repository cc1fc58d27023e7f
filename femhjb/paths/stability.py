"""Whether steps of a fixed length make a path run away.

A step that outruns the drift's own change, h|Δb| > |Δx|, is only a suspicion: bounded drifts and kinks do
that harmlessly. It is confirmed if, without noise, each further step strengthens the drift, both from
where the path is and from every larger distance, so that nothing further out would stop it.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from femhjb.support.arrays import Array, lengths
from femhjb.support.errors import ConvergenceError, InputError
from femhjb.support.validation import COORDINATES, described

__all__ = ["StabilityCheck"]

_DISTANCES = 4.0 ** np.arange(6) - 1  # in steps, against the drift
_TRIAL_STEPS = 4
_TRIAL_PATHS = 8
_RUNAWAY = 1e6  # a drift that has grown by this factor is followed no further

Drift = Callable[[Array], Array]


class StabilityCheck:
    """Watches Euler steps, or with ``paired`` those of `femhjb.paths.stepping`. ``name`` is the setting."""

    def __init__(self, name: str, paired: bool) -> None:
        self._name, self._paired = name, paired
        self._suspicions, self._next_trial = 0, 1.0

    def __call__(
        self, drift: Drift, points: Array, move: Array, change: Array, step: float, when: str
    ) -> None:
        """Raise if paths run away whose last ``move`` made this ``change`` in the drift."""
        limit, changes = 1 if self._paired else 2, lengths(change)
        suspects = np.flatnonzero(step * changes > limit * lengths(move))
        self._suspicions += bool(suspects.size)
        if self._suspicions < self._next_trial:
            return
        self._next_trial = 1.3 * self._suspicions  # false alarms then cost next to nothing
        suspects = suspects[np.argsort(-changes[suspects])[:_TRIAL_PATHS]]
        with suppress(InputError):  # a callable need not be defined where no path goes
            for path in suspects[self._runs_away(drift, points[:, suspects], step)]:
                raise ConvergenceError(
                    f"{when}: the steps are unstable near "
                    f"{described(COORDINATES[: len(points)], points[:, path])}, where each one overshoots "
                    f"and makes the drift stronger. Take a shorter step than {self._name}."
                )

    @np.errstate(all="ignore")
    def _runs_away(self, drift: Drift, starts: Array, step: float) -> Array:
        points = (starts[..., None] - step * drift(starts)[..., None] * _DISTANCES).reshape(len(starts), -1)
        pushes = drift(points)
        first = lengths(pushes)
        grew, held = np.zeros((2, first.size), bool)
        for _ in range(_TRIAL_STEPS):
            sizes = lengths(pushes)
            if not (going := np.flatnonzero(sizes < _RUNAWAY * first)).size:  # NaN beyond a wall
                break
            move = step * pushes[:, going]
            if self._paired:
                ahead = drift(points[:, going] + move)
                move = 2 * np.where(np.isnan(ahead), move, step * ahead)
            points[:, going] += move
            pushes[:, going] = drift(points[:, going])
            growth = lengths(pushes[:, going]) / sizes[going]
            grew[going] |= growth > 1
            held[going] |= growth <= 1
        shape = -1, _DISTANCES.size
        return np.asarray(grew.reshape(shape).any(axis=1) & ~held.reshape(shape).any(axis=1))

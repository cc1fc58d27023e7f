"""A picture of results over one variable."""

from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np

from femhjb.plotting.figure import write_picture
from femhjb.plotting.picture import Chart, Curve, Picture, Scale
from femhjb.support.arrays import Array

__all__ = ["write_charts"]

_FEW = 40  # up to this many points of a line are marked


def write_charts(
    path: PathLike[str], variable: str, charts: Mapping[str, Mapping[str, Sequence[tuple[float, float]]]]
) -> None:
    """Draw a panel for each title in ``charts``, with a line through the points (x, y) of each label."""
    panels = []
    for title, lines in charts.items():
        curves = []
        for rank, (label, points) in enumerate(lines.items()):
            (x, y), shade = np.transpose(sorted(points)), rank / (len(lines) - 1) if len(lines) > 1 else None
            curves.append(Curve(x, y, label, "-", shade))
            if len(points) <= _FEW:
                curves.append(Curve(x, y, "", "o", shade))
        x, y = (np.concatenate([curve[axis] for curve in curves]) for axis in (0, 1))
        panels.append(Chart(title.replace("_", " "), curves, variable, _scale(x), _scale(y)))
    write_picture(path, Picture("", panels))


def _scale(values: Array) -> Scale:
    """A range with a margin, which is logarithmic if the values are positive and span over a decade."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    slack = 0 if high > low else abs(high) / 20 or 1
    return Scale(low - slack, high + slack, 0 < 15 * low < high).padded()

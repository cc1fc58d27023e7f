"""Which panels a picture has, and on what scales."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap

from femhjb.plotting.frame import Frame, frame_of
from femhjb.plotting.picture import Chart, Curve, Map, Picture, Scale
from femhjb.plotting.simplices import Simplices
from femhjb.plotting.snapshot import Snapshot, common_grid
from femhjb.support.arrays import Array
from femhjb.support.errors import InputError
from femhjb.support.validation import quoted, suggestion

__all__ = ["compose"]

_DECADES = 4  # of a density's logarithmic scale
_HEADROOM = 1.4  # the scales of f and v span at most this times their ranges about the wells
_DENSITIES = ("density", "nearest_gibbs")
_ISOSURFACES = {"landscape": (0.1, 0.22, 0.4), **dict.fromkeys(_DENSITIES, (0.85, 0.55, 0.3))}  # as shares
_STYLES = {
    "landscape": ("Landscape $f$", "YlGnBu_r"),
    "value": ("Value $v$", "viridis"),
    "temperature": (r"Temperature $\beta$", "coolwarm"),
    "policy_mean": ("Mean of $u$", "RdBu_r"),
    "policy_variance": ("Variance of $u$", "Purples"),
    "density": (r"Density $\rho$", "magma_r"),
    "nearest_gibbs": ("Nearest Gibbs law", "magma_r"),
}


class _Sample(NamedTuple):
    """A snapshot on a grid with its fields, and the points by which scales are set."""

    snapshot: Snapshot
    grid: Simplices
    fields: dict[str, Array]
    counted: Array


def compose(
    snapshots: list[Snapshot],
    title: str = "",
    names: Any = None,
    bounds: Any = None,
    cmap: Any = None,
    interactive: bool = False,
) -> Picture:
    """The named panels of one snapshot, or of one solution at several times.

    A 3D field has one slice, or three in an ``interactive`` window.
    """
    names, cmap = _checked_names(names, _names(snapshots[0])), _checked_cmap(cmap)
    frame = frame_of(snapshots[0], bounds)
    dim, grids = len(frame.box), [common_grid([snapshot], frame.box) for snapshot in snapshots]
    wanted = {"landscape", *names, *(_DENSITIES if set(names) & set(_DENSITIES) else ())}
    samples = [
        _sample(snapshot, _slices(grid, frame, interactive) if dim == 3 else grid, wanted, frame.box)
        for snapshot, grid in zip(snapshots, grids, strict=True)
    ]
    panels: list[Chart | Map] = []
    solids = []
    for name in names:
        if name == "tv":
            panels.append(_distances(snapshots[0].density))
        elif dim == 1:
            panels += _charts(name, samples, frame)
        else:
            maps = _maps(name, samples, frame, cmap)
            if dim == 3 and name in _ISOSURFACES:
                solids += [_solid(name, *parts, frame) for parts in zip(maps, snapshots, grids, strict=True)]
            if dim == 3 and not interactive:
                place = f" at ${'xyz'[frame.normal]}$ = {frame.focus[frame.normal]:.6g}"
                maps = [panel._replace(title=panel.title + place) for panel in maps]
            panels += maps
    return Picture(title, panels + solids, len(samples) if dim > 1 else 1)


def _names(snapshot: Snapshot) -> list[str]:
    names = ["landscape"] if snapshot.landscape else []
    if solution := snapshot.solution:
        policy = ["policy_mean", "policy_variance"] if solution.problem.exploration else ["policy_mean"]
        names += ["value", *(["temperature"] if snapshot.landscape else policy)]
    if snapshot.density:
        names += ["density", "nearest_gibbs", "tv"] if snapshot.landscape else ["density"]
    return names


def _checked_names(asked: Any, known: list[str]) -> list[str]:
    names = known if asked is None else list(np.array(asked, object).flat)
    for name in names or [asked]:
        if name not in known:
            raise InputError(
                f"There is no panel {quoted(name)}.{suggestion(str(name), known)} "
                f"Choose from {', '.join(known)}."
            )
    return names


def _checked_cmap(cmap: Any) -> Colormap | None:
    if cmap is None or isinstance(cmap, Colormap):
        return cmap
    if str(cmap) not in colormaps:
        hint = suggestion(str(cmap), colormaps) or " Give one of matplotlib's, such as 'viridis'."
        raise InputError(f"There is no colour map {quoted(cmap)}.{hint}")
    return colormaps[cmap]


def _slices(grid: Simplices, frame: Frame, all_three: bool) -> Simplices:
    axes = range(3) if all_three else [frame.normal]
    return Simplices.joined([grid.section(axis, frame.focus[axis]) for axis in axes])


def _sample(snapshot: Snapshot, grid: Simplices, names: set[str], box: Array) -> _Sample:
    fields = {name: field.clip(-1e100, 1e100) for name, field in snapshot.fields(grid.points, names).items()}
    within = ((grid.points >= box[:, :1]) & (grid.points <= box[:, 1:])).all(axis=0)
    return _Sample(snapshot, grid, fields, np.asarray(within | ~within.any()))


def _components(name: str, sample: _Sample) -> dict[str, Array]:
    """The field under its title, or under one for each control."""
    title, values = _STYLES[name][0], sample.fields[name]
    if values.ndim == 1:
        return {title: values}
    if name == "policy_variance":
        return {"Total variance of $u$": values[0] + values[-1]}
    return {f"Mean of $u_{index}$": mean for index, mean in enumerate(values, 1)}


def _scale(name: str, samples: list[_Sample], title: str, ceiling: float) -> Scale:
    """One scale for all times, and for a density and its Gibbs law."""
    if name in _DENSITIES:
        laws = np.hstack([sample.fields.get(law, []) for sample in samples for law in _DENSITIES])
        top = laws.max() if laws.max() > 1e-300 else 1.0
        return Scale(np.clip(laws.min(), top / 10**_DECADES, top / 2), top, True)
    values = np.concatenate([_components(name, sample)[title][sample.counted] for sample in samples])
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    if name in ("landscape", "value") and "landscape" in samples[0].fields:
        wells = values[samples[0].fields["landscape"][samples[0].counted] <= ceiling]
        high = min(high, low + _HEADROOM * np.ptp(wells))
    elif name == "policy_variance":
        low, high = 0.0, max(high, 1.5 * low)
    elif name == "policy_mean" and low < 0 < high and len(samples[0].grid.points) > 1:
        low, high = min(low, -high), max(high, -low)
    # The error in a constant field must not be magnified into a pattern.
    least = (1e-9 if name in ("landscape", "value") else 0.05) * max(abs(low), abs(high)) or 1.0
    slack = max(0, least - (high - low)) / 2
    return Scale(low - slack, high + slack, name == "temperature" and bool(high > 100 * low))


def _maps(name: str, samples: list[_Sample], frame: Frame, cmap: Colormap | None) -> list[Map]:
    return [
        Map(
            title if sample.snapshot.t is None else f"{title}, $t$ = {sample.snapshot.t:.3g}",
            sample.grid,
            _components(name, sample)[title],
            colormaps[_STYLES[name][1]] if cmap is None else cmap,
            _scale(name, samples, title, frame.ceiling),
            frame.box,
            frame.normal,
            contours=name in ("landscape", "value", *_DENSITIES),  # they would clog a policy's fronts
        )
        for title in _components(name, samples[0])
        for sample in samples
    ]


def _solid(name: str, panel: Map, snapshot: Snapshot, grid: Simplices, frame: Frame) -> Map:
    """Isosurfaces about the wells, on the scale of a slice. All but the innermost are cut open there."""
    shares = panel.scale.share(_sample(snapshot, grid, {name}, frame.box).fields[name])
    half, surfaces = frame.box.copy(), []
    half[frame.normal, 0 if frame.normal == 1 else 1] = frame.focus[frame.normal]  # the viewer is at −y
    for share, box in zip(_ISOSURFACES[name], (frame.box, half, half), strict=True):
        surface = grid.level_set(shares, share)
        points, cells = surface.part(surface.touches(box))
        surfaces.append(Simplices(points.clip(box[:, :1], box[:, 1:]), cells))
    levels = panel.scale.at(np.array(_ISOSURFACES[name]))
    return panel._replace(
        title=f"{panel.title} = {', '.join(f'{level:.2g}' for level in levels)}",
        grid=Simplices.joined(surfaces),
        values=np.repeat(levels, [surface.points.shape[1] for surface in surfaces]),
        solid=True,
    )


def _charts(name: str, samples: list[_Sample], frame: Frame) -> list[Chart]:
    """In 1D, times share a panel. The Gibbs law is drawn over the density, on a linear and a log scale."""

    def curve(sample: _Sample, values: Array, **style: Any) -> Curve:
        order = sample.grid.points[0].argsort()
        return Curve(sample.grid.points[0, order], values[order], **style)

    charts = []
    for title in _components(name, samples[0]):
        scale = _scale(name, samples, title, frame.ceiling)
        curves = [
            curve(
                sample,
                _components(name, sample)[title],
                label="" if sample.snapshot.t is None else f"$t$ = {sample.snapshot.t:.3g}",
                shade=index / (len(samples) - 1) if len(samples) > 1 else None,
            )
            for index, sample in enumerate(samples)
        ]
        if name in _DENSITIES and "nearest_gibbs" in samples[0].fields:
            fields, title = samples[0].fields, r"$\rho$ and its nearest Gibbs law"
            curves = [
                curve(samples[0], fields["density"], label=r"$\rho$"),
                curve(samples[0], fields["nearest_gibbs"], label="Gibbs", style="--"),
            ]
            title += ", log scale" * (name == "nearest_gibbs")
        scale = Scale(0, 1.05 * scale.high) if name == "density" else scale.padded()
        charts.append(Chart(title, curves, "$x$", Scale(*frame.box[0]), scale))
    return charts


def _distances(density: Any) -> Chart:
    """TV over β, sampled most closely at its minimum. It ends where the Gibbs laws cease to exist."""
    beta, least = density.nearest_gibbs()
    steps = np.linspace(-1, 1, 41 if density.dim < 3 else 21)
    betas, distances = beta * 8 ** (steps * abs(steps) ** 0.7), np.full(steps.size, np.nan)
    for index, trial in enumerate(betas):
        try:
            distances[index] = density.tv_to_gibbs(trial)
        except InputError:
            continue
    label = f"{least:.3g}" if least > density.tol else f"below {density.tol:g}"
    curves = [
        Curve(betas, distances),
        Curve(np.array([beta]), np.array([least]), rf"{label} at $\beta$ = {beta:.3g}", "o"),
    ]
    return Chart(
        "TV distance to the Gibbs laws", curves, r"$\beta$", Scale(betas[0], betas[-1], True), Scale(0, 1)
    )

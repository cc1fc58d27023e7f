"""Which panels a picture has, and on what scales."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from femhjb.arrays import Array
from femhjb.density import Density
from femhjb.errors import InputError
from femhjb.output.grid import Grid
from femhjb.output.panels import Chart, Curve, Map, Picture, Scale
from femhjb.problems.validation import quoted, suggestion
from femhjb.views.frame import Frame, frame_of
from femhjb.views.subject import Subject

__all__ = ["compose"]

_DECADES = 4  # of a density's logarithmic scale
_HEADROOM = 1.4  # the scales of f and v span at most this times their ranges about the wells
_DENSITIES = ("density", "nearest_gibbs")
_LOOKS = {
    "landscape": ("Landscape $f$", "YlGnBu_r"),
    "value": ("Value $v$", "viridis"),
    "temperature": ("Temperature $β$", "coolwarm"),
    "policy_mean": ("Mean of $u$", "RdBu_r"),
    "policy_variance": ("Variance of $u$", "Purples"),
    "density": ("Density $ρ$", "magma_r"),
    "nearest_gibbs": ("Nearest Gibbs law", "magma_r"),
}


class _Layer(NamedTuple):
    """A subject on a grid with its fields, and the points by which scales are set."""

    subject: Subject
    grid: Grid
    counted: Array


def compose(subjects: list[Subject], title: str, names: Any, bounds: Any) -> Picture:
    """The named panels of one subject, or of one solution at several times."""
    names, frame = _checked_names(names, _names(subjects[0])), frame_of(subjects[0], bounds)
    layers = [_layer(subject, frame) for subject in subjects]
    panels: list[Chart | Map] = []
    for name in names:
        if name == "tv":
            panels.append(_distances(subjects[0].density))
        elif len(frame.box) > 1:
            panels += _maps(name, layers, frame)
        else:
            panels += _charts(name, layers, frame)
    if len(frame.box) == 3:
        panels += [
            _solid(panel, name)
            for name in names
            if name in ("landscape", *_DENSITIES)
            for panel in _maps(name, layers, frame)
        ]
    by_time = len(layers) > 1 and len(frame.box) > 1
    return Picture(title, panels, len(layers) if by_time else 2 if len(panels) == 4 else min(len(panels), 3))


def _names(subject: Subject) -> list[str]:
    names = ["landscape"] if subject.landscape else []
    if solution := subject.solution:
        policy = ["policy_mean", "policy_variance"] if solution.problem.exploration else ["policy_mean"]
        names += ["value", *(["temperature"] if subject.landscape else policy)]
    if subject.density:
        names += ["density", "nearest_gibbs", "tv"] if subject.landscape else ["density"]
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


def _layer(subject: Subject, frame: Frame) -> _Layer:
    grid = subject.grid(frame.box)
    fields = subject.fields(grid.points)
    counted = ((grid.points >= frame.box[:, :1]) & (grid.points <= frame.box[:, 1:])).all(axis=0)
    if "landscape" in fields:
        fields["landscape"] = fields["landscape"].clip(-1e100, 1e100)
    return _Layer(subject, replace(grid, arrays=fields), np.asarray(counted))


def _components(name: str, layer: _Layer) -> dict[str, Array]:
    """The field under its title, or under one for each control."""
    title, values = _LOOKS[name][0], layer.grid.arrays[name]
    if values.ndim == 1:
        return {title: values}
    if name == "policy_variance":
        return {"Total variance of $u$": values[0] + values[-1]}
    return {f"Mean of $u_{index}$": mean for index, mean in enumerate(values, 1)}


def _scale(name: str, layers: list[_Layer], title: str, ceiling: float) -> Scale:
    """One scale for all times, and for a density and its Gibbs law."""
    if name in _DENSITIES:
        laws = np.hstack([layer.grid.arrays.get(law, []) for layer in layers for law in _DENSITIES])
        top = laws.max() if laws.max() > 1e-300 else 1.0
        return Scale(np.clip(laws.min(), top / 10**_DECADES, top / 2), top, True)
    values = np.concatenate([_components(name, layer)[title][layer.counted] for layer in layers])
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    if name in ("landscape", "value") and "landscape" in layers[0].grid.arrays:
        wells = values[layers[0].grid.arrays["landscape"][layers[0].counted] <= ceiling]
        high = min(high, low + _HEADROOM * np.ptp(wells))
    elif name == "policy_variance":
        low, high = 0.0, max(high, 1.5 * low)
    elif name == "policy_mean" and low < 0 < high and layers[0].grid.dim > 1:
        low, high = min(low, -high), max(high, -low)
    # The error in a constant field must not be magnified into a pattern.
    least = (1e-9 if name in ("landscape", "value") else 0.05) * max(abs(low), abs(high)) or 1.0
    slack = max(0, least - (high - low)) / 2
    return Scale(low - slack, high + slack, name == "temperature" and bool(high > 100 * low))


def _maps(name: str, layers: list[_Layer], frame: Frame) -> list[Map]:
    return [
        Map(
            title if layer.subject.t is None else f"{title}, $t$ = {layer.subject.t:.3g}",
            layer.grid,
            _components(name, layer)[title],
            _LOOKS[name][1],
            _scale(name, layers, title, frame.ceiling),
            frame.box,
            frame.focus,
            frame.normal,
            contours=name in ("landscape", "value", *_DENSITIES),  # they would clog a policy's fronts
        )
        for title in _components(name, layers[0])
        for layer in layers
    ]


def _solid(panel: Map, name: str) -> Map:
    """Isosurfaces about the wells."""
    shares = (0.1, 0.22, 0.4) if name == "landscape" else (0.85, 0.55, 0.3)
    listed = ", ".join(f"{level:.2g}" for level in panel.scale.at(np.array(shares)))
    return replace(panel, title=f"{panel.title} = {listed}", isosurfaces=shares)


def _charts(name: str, layers: list[_Layer], frame: Frame) -> list[Chart]:
    """In 1D, times share a panel. The Gibbs law is drawn over the density, on a linear and a log scale."""

    def curve(layer: _Layer, values: Array, **looks: Any) -> Curve:
        order = layer.grid.points[0].argsort()
        return Curve(layer.grid.points[0, order], values[order], **looks)

    charts = []
    for title in _components(name, layers[0]):
        scale = _scale(name, layers, title, frame.ceiling)
        curves = [
            curve(
                layer,
                _components(name, layer)[title],
                label="" if layer.subject.t is None else f"$t$ = {layer.subject.t:.3g}",
                shade=index / (len(layers) - 1) if len(layers) > 1 else None,
            )
            for index, layer in enumerate(layers)
        ]
        if name in _DENSITIES and layers[0].subject.gibbs:
            fields, title = layers[0].grid.arrays, "$ρ$ and its nearest Gibbs law"
            curves = [
                curve(layers[0], fields["density"], label="$ρ$"),
                curve(layers[0], fields["nearest_gibbs"], label="Gibbs", style="--"),
            ]
            title += ", log scale" * (name == "nearest_gibbs")
        if name == "density":
            scale = Scale(0, 1.05 * scale.high)
        elif scale.log:
            scale = Scale(scale.low / 1.5, scale.high * 1.5, True)
        else:
            margin = 0.05 * (scale.high - scale.low)
            scale = Scale(scale.low - margin, scale.high + margin)
        charts.append(Chart(title, curves, "$x$", Scale(*frame.box[0]), scale))
    return charts


def _distances(density: Density | None) -> Chart:
    """TV over β, sampled most closely at its minimum. It ends where the Gibbs laws cease to exist."""
    assert density is not None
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
        Curve(np.array([beta]), np.array([least]), f"{label} at $β$ = {beta:.3g}", "o"),
    ]
    return Chart(
        "TV distance to the Gibbs laws", curves, "$β$", Scale(betas[0], betas[-1], True), Scale(0, 1)
    )

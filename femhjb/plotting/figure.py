"""Pictures drawn by matplotlib, which needs neither a display nor OpenGL. pyplot is never touched."""

import textwrap
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.tri import Triangulation
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from femhjb.plotting.picture import Chart, Curve, Map, Picture, Scale
from femhjb.plotting.simplices import Simplices
from femhjb.support.arrays import Array
from femhjb.support.atomic import replacing
from femhjb.support.errors import InputError

__all__ = ["draw", "draw_on", "write_charts", "write_picture"]

_NAMES = "xyz"
_WIDTH, _BESIDE, _BETWEEN = 2.55, 1.45, 0.9  # in inches: a panel's axes, and the gaps that hold its labels
_COLOURS = {"-": "#1f5fa8", "--": "#d9621b", "o": "#d9621b"}
_CONTOURS = np.arange(1, 16, 2) / 16  # none at a half, where a constant field lies
_FEW = 40  # up to this many points of a line of results are marked
_LIGHT = np.array([0.25, -0.7, 0.67])


def write_picture(path: PathLike[str], picture: Picture) -> None:
    """Write a file in the format that its suffix names."""
    figure = draw(picture)
    with replacing(path) as draft, rc_context({"svg.image_inline": True}):  # no files beside the draft
        figure.savefig(draft)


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


def draw(picture: Picture) -> Figure:
    """A figure whose axes are placed by rule, which takes half the time of a layout engine."""
    panels, columns = picture.panels, picture.shape[1]
    title = textwrap.wrap(picture.title, 42 * columns, max_lines=3, placeholder=" …")
    shapes = [max(map(_shape, panels[first : first + columns])) for first in range(0, len(panels), columns)]
    floors = 0.22 * len(title) + 0.1 * bool(title) - 0.52 + np.cumsum(_WIDTH * np.array(shapes) + _BETWEEN)
    width, height = (_WIDTH + _BESIDE) * columns + 0.15, floors[-1] + 0.58
    figure = Figure((width, height), dpi=160)
    FigureCanvasAgg(figure)
    figure.suptitle("\n".join(title), y=1 - 0.1 / height, fontsize=11, parse_math=False, usetex=False)
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        left, bottom = 0.75 + (_WIDTH + _BESIDE) * column, height - floors[row]
        across = _WIDTH + (0.5 if isinstance(panel, Chart) or panel.solid else 0)
        place = left / width, bottom / height, across / width, _WIDTH * shapes[row] / height
        axes = figure.add_axes(place, projection="3d" if _solid(panel) else None, anchor="N")
        _panel(axes, panel)
        axes.set_title(panel.title, fontsize=10.5, y=1)
        for part in (axes, *axes.child_axes):
            part.tick_params(labelsize=8.5)
            part.yaxis.get_offset_text().set_fontsize(8.5)
    return figure


def draw_on(places: Sequence[Axes], picture: Picture) -> None:
    """Draw each panel on the caller's axes, in their fonts. Isosurfaces that get no axes are left out."""
    panels = [panel for rank, panel in enumerate(picture.panels) if rank < len(places) or not _solid(panel)]
    if [axes.name == "3d" for axes in places] != list(map(_solid, panels)):
        needs = (f"{panel.title!r}" + " (projection='3d')" * _solid(panel) for panel in panels)
        raise InputError(
            f"ax holds {len(places)} axes, which do not match the panels {', '.join(needs)}. "
            "Give one for each, or choose others with panels=."
        )
    for axes, panel in zip(places, panels, strict=True):
        _panel(axes, panel)
        axes.set_title(picture.title.replace("$", r"\$") or panel.title)


def _panel(axes: Axes, panel: Chart | Map) -> None:
    if isinstance(panel, Chart):
        _chart(axes, panel)
    else:
        (_isosurfaces if panel.solid else _map)(axes, panel)


def _solid(panel: Chart | Map) -> bool:
    return isinstance(panel, Map) and panel.solid


def _plane(panel: Map) -> list[int]:
    """The two axes that a flat drawing of the panel shows."""
    return [axis for axis in range(3) if axis != panel.normal]


def _shape(panel: Chart | Map) -> float:
    """Height over width on the page. A map is true to scale, unless that would make it a strip."""
    if isinstance(panel, Chart):
        return 0.8
    width, height = np.ptp(panel.box[_plane(panel)], axis=1)
    return float(height / width) if 0.3 < height / width < 1.7 and not panel.solid else 1.0


def _chart(axes: Axes, chart: Chart) -> None:
    for x, y, label, style, shade in chart.curves:
        colour = _COLOURS[style] if shade is None else colormaps["viridis"](0.88 * shade)
        axes.plot(x, y, style, color=colour, label=label, markersize=5, clip_on=style != "o")
    for name, axis, scale in (("x", axes.xaxis, chart.x), ("y", axes.yaxis, chart.y)):
        axes.set(**{f"{name}scale": "log" if scale.log else "linear", f"{name}lim": scale[:2]})
        if scale.log and scale.high < 300 * scale.low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(chart.variable)
    axes.grid(color="0.92", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if any(curve.label for curve in chart.curves):
        axes.legend(fontsize="small", handlelength=1.5, edgecolor="0.85", facecolor="none", framealpha=1)


def _map(axes: Axes, panel: Map) -> None:
    plane, (low, high, log) = _plane(panel), panel.scale
    flat, shares = Simplices(panel.grid.points[plane], panel.grid.cells), panel.scale.share(panel.values)
    colours = axes.tripcolor(
        Triangulation(flat.points[0], flat.points[1], flat.cells.T),
        panel.values.clip(1e-300 if log else -np.inf),
        shading="gouraud",
        cmap=panel.cmap,
        norm=(LogNorm if log else Normalize)(low, high),
        rasterized=True,
    )
    for level in _CONTOURS if panel.contours else ():
        line = flat.level_set(shares, level)
        broken = np.pad(line.points[:, line.cells.T], [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
        axes.plot(*broken.reshape(2, -1), color="0.15", linewidth=0.25, snap=False)
    for name, axis in zip("xy", plane, strict=True):
        axes.set(**{f"{name}lim": panel.box[axis], f"{name}label": f"${_NAMES[axis]}$"})
    axes.set_box_aspect(_shape(panel))
    axes.locator_params(nbins=5)
    extend = ("neither", "min", "max", "both")[(shares.min() < -0.02) + 2 * (shares.max() > 1.02)]
    bar = axes.figure.colorbar(colours, cax=axes.inset_axes((1.04, 0, 0.05, 1)), extend=extend)
    bar.ax.yaxis.get_offset_text().set_horizontalalignment("left")


def _isosurfaces(axes: Any, panel: Map) -> None:
    """All the triangles form one collection, so that they are sorted by depth together."""
    corners = panel.grid.points[:, panel.grid.cells].T
    colours = panel.cmap(panel.scale.share(panel.values[panel.grid.cells[0]]))
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-300)
    colours[:, :3] *= 0.55 + 0.45 * light[:, None]
    collection = Poly3DCollection(
        corners, facecolors=colours, linewidths=0, antialiased=False, rasterized=True
    )
    axes.add_collection3d(collection, autolim=False)
    for name, axis, limits in zip(_NAMES, (axes.xaxis, axes.yaxis, axes.zaxis), panel.box, strict=True):
        axes.set(**{f"{name}lim": limits})
        axis.set_label_text(f"${name}$")
        axis.set_major_locator(MaxNLocator(3))
        axis.set_pane_color("0.97")
        axis.labelpad = -4
    axes.tick_params(pad=-1)
    axes.grid(False)
    lengths = np.ptp(panel.box, axis=1)
    axes.set_box_aspect(lengths.clip(lengths.max() / 3), zoom=1.04)
    axes.view_init(30, -68)

"""Pictures drawn by matplotlib, which needs neither a display nor OpenGL. pyplot is never touched."""

import textwrap
from os import PathLike
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.tri import Triangulation
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from femhjb.atomic import replacing
from femhjb.output.grid import Grid
from femhjb.output.panels import Chart, Map, Picture

__all__ = ["draw", "write_picture"]

_NAMES = "xyz"
_WIDTH = 3.9  # of a panel, in inches
_INKS = {"-": "#1f5fa8", "--": "#d9621b", "o": "#d9621b"}
_LIGHT = np.array([0.25, -0.7, 0.67])


def write_picture(path: PathLike[str], picture: Picture) -> None:
    """Write a file in the format that its suffix names."""
    figure = draw(picture)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=figure.dpi)


def draw(picture: Picture) -> Figure:
    title = textwrap.wrap(picture.title, 45 * picture.columns, max_lines=3, placeholder=" …")
    shapes = np.reshape(
        [*map(_shape, picture.panels), *[0] * (-len(picture.panels) % picture.columns)], (picture.rows, -1)
    )
    heights = 0.68 * _WIDTH * shapes.max(axis=1)
    size = _WIDTH * picture.columns, (heights + 0.8).sum() + 0.22 * len(title) + 0.1
    figure = Figure(size, dpi=160, layout="constrained")
    FigureCanvasAgg(figure)
    if title:
        figure.suptitle("\n".join(title), fontsize=11, parse_math=False, usetex=False)
    places = figure.add_gridspec(
        picture.rows, picture.columns, height_ratios=heights, wspace=0.04, hspace=0.04
    )
    for index, panel in enumerate(picture.panels):
        solid = isinstance(panel, Map) and panel.isosurfaces
        axes = figure.add_subplot(places[index], projection="3d" if solid else None)
        axes.set_title(panel.title, fontsize=10.5)
        axes.tick_params(labelsize=8.5)
        if isinstance(panel, Chart):
            _chart(axes, panel)
        elif solid:
            _isosurfaces(axes, panel)
        else:
            _map(axes, panel)
    return figure


def _plane(panel: Map) -> list[int]:
    """The two axes that a flat drawing of the panel shows."""
    return [axis for axis in range(panel.grid.dim) if panel.grid.dim == 2 or axis != panel.normal]


def _proportion(panel: Map) -> float:
    """Height over width in the units of the problem."""
    width, height = np.ptp(panel.box[_plane(panel)], axis=1)
    return float(height / width)


def _shape(panel: Chart | Map) -> float:
    """Height over width on the page."""
    if isinstance(panel, Chart):
        return 0.75
    return 1.0 if panel.isosurfaces else _proportion(panel) if 0.3 < _proportion(panel) < 1.5 else 0.9


def _chart(axes: Axes, chart: Chart) -> None:
    for x, y, label, style, shade in chart.curves:
        ink = _INKS[style] if shade is None else colormaps["viridis"](0.88 * shade)
        axes.plot(x, y, style, color=ink, label=label, linewidth=1.7, markersize=5, clip_on=style != "o")
    for axis, scale in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        axes.set(
            **{f"{axis.axis_name}scale": "log" if scale.log else "linear", f"{axis.axis_name}lim": scale[:2]}
        )  # type: ignore[attr-defined]
        if scale.log and scale.high < 300 * scale.low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(chart.variable)
    axes.grid(color="0.92", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if any(curve.label for curve in chart.curves):
        axes.legend(fontsize=8.5, frameon=False)


def _colours(panel: Map) -> ScalarMappable:
    low, high, log = panel.scale
    return ScalarMappable((LogNorm if log else Normalize)(low, high), panel.palette)


def _map(axes: Axes, panel: Map) -> None:
    grid, plane, colours = panel.field, _plane(panel), _colours(panel)
    if grid.dim == 3:
        grid, place = panel.section(panel.normal), panel.focus[panel.normal]
        axes.title.set_text(f"{panel.title} at ${_NAMES[panel.normal]}$ = {place:.4g}")
    flat, values = Grid(grid.points[plane], grid.cells), grid.arrays["values"]
    axes.tripcolor(
        Triangulation(*flat.points, flat.cells.T),
        values.clip(*panel.scale[:2]),
        shading="gouraud",
        cmap=colours.cmap,
        norm=colours.norm,
        rasterized=True,
    )
    lines = [flat.level_set(values, level) for level in panel.scale.levels(7)]
    segments = np.concatenate([line.points[:, line.cells].T for line in lines])
    axes.add_collection(LineCollection(segments, colors="black", linewidths=0.35, alpha=0.35))  # type: ignore[arg-type]
    for name, axis in zip("xy", plane, strict=True):
        axes.set(**{f"{name}lim": panel.box[axis], f"{name}label": f"${_NAMES[axis]}$"})
    axes.set_box_aspect(_shape(panel))
    axes.locator_params(nbins=5)
    axes.figure.colorbar(colours, cax=axes.inset_axes((1.04, 0, 0.05, 1))).ax.tick_params(labelsize=8.5)


def _isosurfaces(axes: Any, panel: Map) -> None:
    """All the triangles form one collection, so that they are sorted by depth together."""
    triangles, paints = [np.empty((0, 3, 3))], [np.empty((0, 4))]
    for surface, opacity in panel.surfaces():
        corners = surface.points[:, surface.cells].T
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-300)
        paint = np.array(_colours(panel).to_rgba(surface.arrays["values"].mean(), opacity))
        triangles.append(corners)
        paints.append(paint * np.where([1, 1, 1, 0], 0.55 + 0.45 * light[:, None], 1))
    axes.add_collection3d(
        Poly3DCollection(
            np.concatenate(triangles),
            facecolors=np.concatenate(paints),
            linewidths=0,
            antialiased=False,
            rasterized=True,
        )
    )
    for name, axis, limits in zip(_NAMES, (axes.xaxis, axes.yaxis, axes.zaxis), panel.box, strict=True):
        axes.set(**{f"{name}lim": limits})
        axis.set_label_text(f"${name}$")
        axis.set_major_locator(MaxNLocator(3))
        axis.set_pane_color("white", 0)
        axis.labelpad = -4
    axes.tick_params(pad=-1)
    axes.set_box_aspect(np.maximum(np.ptp(panel.box, axis=1), np.ptp(panel.box, axis=1).max() / 3))
    axes.view_init(22, -62)

"""Pictures shown at once: in a notebook's cell, or in a pyvista window."""

import io
import subprocess
import sys
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from femhjb.errors import InputError
from femhjb.output.figure import draw
from femhjb.output.panels import Chart, Map, Picture

__all__ = ["require_screen", "show", "window"]

_PIXELS = 440, 380  # of a panel
_BAR = {"vertical": True, "fmt": "%.3g", "n_labels": 3, "label_font_size": 12, "width": 0.05, "height": 0.6}
# VTK crashes where OpenGL is missing, and quietly draws off screen where a display is.
_PROBE = """
import vtkmodules.vtkRenderingOpenGL2
from vtkmodules.vtkRenderingCore import vtkRenderWindow
window = vtkRenderWindow()
name = window.GetClassName()
raise SystemExit("EGL" in name or "OSOpenGL" in name or not window.SupportsOpenGL())
"""


def require_screen() -> None:
    """Raise `InputError` if there is nowhere to `show` a picture."""
    if not _in_notebook():
        _require_window()


def show(picture: Picture) -> None:
    """Show the picture inline or in a window, and in that case wait until it is closed."""
    if _in_notebook():
        from IPython.display import Image, display

        image, figure = io.BytesIO(), draw(picture)
        figure.savefig(image, format="png", dpi=figure.dpi)
        display(Image(image.getvalue(), retina=True))
    else:
        window(picture).show()


def window(picture: Picture) -> Any:
    """A ``pyvista.Plotter`` with a view for each panel. The views of fields turn together."""
    _require_window()
    import pyvista

    shape = picture.rows, picture.columns
    size = [_PIXELS[0] * picture.columns, min(_PIXELS[1] * picture.rows, 960)]
    plotter = pyvista.Plotter(shape=shape, window_size=size, title=picture.title or "femhjb", border=False)
    for index, panel in enumerate(picture.panels):
        plotter.subplot(*divmod(index, picture.columns))
        if isinstance(panel, Chart):
            chart = pyvista.ChartMPL(draw(Picture("", [panel], 1)))
            chart.figure.set_dpi(100)
            chart.border_style = None
            plotter.add_chart(chart)
        else:
            _add_map(plotter, panel, index)
    if views := [index for index, panel in enumerate(picture.panels) if isinstance(panel, Map)]:
        plotter.link_views(views)
    return plotter


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@cache
def _require_window() -> None:
    if subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, check=False).returncode:
        raise InputError(
            "No window can be opened: there is no display, or it has no OpenGL. "
            "Give a path, as in plot('run.png'), to write the picture to a file."
        )


def _add_map(plotter: Any, panel: Map, index: int) -> None:
    """A 2D field stands up as a relief. One in 3D is shown by its isosurfaces or by three slices."""
    import pyvista

    (low, high, log), box = panel.scale, panel.box
    if panel.grid.dim == 2:
        heights = panel.field.arrays["share"].clip(0, 1)
        box = np.vstack([box, [0, 0.3 * np.ptp(box, axis=1).max()]])
        relief = np.vstack([panel.grid.points, heights * box[2, 1]])
        parts = [replace(panel.field, points=relief).cropped(box)]
    else:
        parts = panel.surfaces() or [panel.section(axis).cropped(box) for axis in range(3)]
    for grid in (part for part in parts if part.cells.size):
        surface = pyvista.PolyData.from_regular_faces(grid.points.T, grid.cells.T)
        surface["values"] = panel.scale.at(grid.arrays["share"].clip(0, 1))
        plotter.add_mesh(
            surface.clean(polys_to_lines=False, lines_to_points=False),
            scalars="values",
            cmap=panel.palette,
            clim=(low, high),
            log_scale=log,
            lighting=panel.grid.dim == 2 or bool(panel.isosurfaces),
            smooth_shading=True,
            ambient=0.35,
            diffuse=0.7,
            # pyvista shares a colour bar between views unless their titles differ.
            scalar_bar_args=_BAR | {"title": " " * index, "position_x": 0.85, "position_y": 0.2},
        )
    plotter.add_text(panel.title.replace("$", ""), position="upper_edge", font_size=8)
    labels = {f"{name}title": name for name in "xyz"} | {f"n_{name}labels": 2 for name in "xyz"}
    axes = plotter.show_bounds(bounds=box.ravel(), location="outer", font_size=10, **labels)
    axes.SetZAxisVisibility(panel.grid.dim == 3)
    plotter.view_vector((0.45, -1, 0.6), bounds=box.ravel())
    plotter.camera.view_angle = 36

"""Pictures shown at once: in a notebook's cell, or in a pyvista window."""

import io
import subprocess
import sys
from functools import cache
from typing import Any

import numpy as np

from femhjb.plotting.figure import draw
from femhjb.plotting.picture import Chart, Map, Picture
from femhjb.support.errors import InputError

__all__ = ["in_notebook", "require_window", "show_inline", "show_window"]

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


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def show_inline(picture: Picture) -> None:
    """Show the picture in the output of a notebook's cell."""
    from IPython.display import Image, display

    draw(picture).savefig(image := io.BytesIO(), format="png", dpi="figure")
    display(Image(image.getvalue(), retina=True))


@cache
def require_window() -> None:
    """Raise `InputError` unless `show_window` can work."""
    if subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, check=False).returncode:
        raise InputError(
            "No window can be opened: there is no display, or it has no OpenGL. "
            "Give a path, as in plot('run.png'), to write the picture to a file."
        )


def show_window(picture: Picture) -> None:
    """Open a view for each panel, and wait until the window is closed. The views of fields turn together."""
    import pyvista

    rows, columns = shape = picture.shape
    size = [_PIXELS[0] * columns, min(_PIXELS[1] * rows, 960)]
    plotter = pyvista.Plotter(shape=shape, window_size=size, title=picture.title or "femhjb", border=False)
    for index, panel in enumerate(picture.panels):
        plotter.subplot(*divmod(index, columns))
        if isinstance(panel, Chart):
            chart = pyvista.ChartMPL(draw(Picture("", [panel])))
            chart.figure.set_dpi(100)
            chart.border_style = None
            plotter.add_chart(chart)
        else:
            _add_map(plotter, panel, index)
    if views := [index for index, panel in enumerate(picture.panels) if isinstance(panel, Map)]:
        plotter.link_views(views)
    plotter.show()


def _add_map(plotter: Any, panel: Map, index: int) -> None:
    """A 2D field stands up as a relief. One in 3D is shown by its isosurfaces or by three slices."""
    import pyvista

    (low, high, log), (points, cells), box = panel.scale, panel.grid, panel.box
    relief = len(box) == 2
    if relief:
        box = np.vstack([box, [0, 0.3 * np.ptp(box, axis=1).max()]])
        points = np.vstack([points, panel.scale.share(panel.values) * box[2, 1]])
    if cells.size:
        surface = pyvista.PolyData.from_regular_faces(points.T.clip(*box.T), cells.T)
        surface["values"] = panel.values.clip(low, high)
        plotter.add_mesh(
            surface,
            scalars="values",
            cmap=panel.cmap,
            clim=(low, high),
            log_scale=log,
            lighting=relief or panel.solid,
            smooth_shading=True,
            ambient=0.35,
            diffuse=0.7,
            # pyvista shares a colour bar between views unless their titles differ.
            scalar_bar_args=_BAR | {"title": " " * (1 + index), "position_x": 0.85, "position_y": 0.2},
        )
    plotter.add_text(panel.title, position="upper_edge", font_size=8)
    labels = {f"n_{name}labels": 2 for name in "xyz"} | {"xtitle": "x", "ytitle": "y", "fmt": "%.3g"}
    # A relief's height is no coordinate, and VTK labels an axis even if it is hidden.
    labels |= {"ztitle": " " if relief else "z", "show_zlabels": not relief}
    plotter.show_bounds(bounds=box.ravel(), location="outer", font_size=10, **labels)
    plotter.view_vector((0.45, -1, 0.6), bounds=box.ravel())
    plotter.camera.view_angle = 36

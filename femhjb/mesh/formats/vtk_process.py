"""A script that reads a file with VTK and writes its points and cells to standard output, as ``.npz``.

It runs as a process of its own, because VTK crashes on some damaged files.
"""

import io
import sys
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkIOLegacy import vtkDataSetReader
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

__all__: list[str] = []

_COMPOUND = (4, 6, 7, 15, 16, 41, 42)  # polylines, strips, polygons and polyhedra


def _output(algorithm: Any, data: Any = None) -> Any:
    """Run a reader or a filter. VTK would carry on after an error with the part that it has."""
    complaints = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(complaints)
    if data is not None:
        algorithm.SetInputData(data)
    algorithm.Update()
    if text := complaints.GetOutput():
        sys.exit(text.strip().split("\n\n")[0].rpartition("): ")[2])
    return algorithm.GetOutput()


def _types(grid: Any) -> Any:
    return np.fromiter(map(grid.GetCellType, range(grid.GetNumberOfCells())), dtype=np.uint8)


def _main(path: str) -> None:
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    reader: Any = vtkDataSetReader() if path.lower().endswith(".vtk") else vtkXMLGenericDataObjectReader()
    reader.SetFileName(path)
    data = _output(reader)
    if data is None or not data.GetNumberOfCells():
        sys.exit("it has no cells")
    grid = _output(vtkAppendFilter(), data)
    types = _types(grid)
    if np.isin(types, _COMPOUND).any():
        from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter

        grid = _output(vtkDataSetTriangleFilter(), grid)
        types = _types(grid)
    archive = io.BytesIO()
    np.savez(
        archive,
        points=vtk_to_numpy(grid.GetPoints().GetData()),
        types=types,
        nodes=vtk_to_numpy(grid.GetCells().GetConnectivityArray()),
        offsets=vtk_to_numpy(grid.GetCells().GetOffsetsArray()),
    )
    sys.stdout.buffer.write(archive.getbuffer())


if __name__ == "__main__":
    _main(sys.argv[1])

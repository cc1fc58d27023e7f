"""Readers of mesh files, one module a format.

Each gives the points ``(coordinates, n)`` and the blocks of cells that `femhjb.mesh.cleaning` takes, and
raises if it cannot give them all. meshio's readers for these formats do not: they skip cells, pieces and
parts that they do not know, accept files that are cut short, and fail on gmsh's format 4.2 and
ParaView's mixed cells.
"""

"""Simplex meshes: making, refining, reading and writing them."""

"""Elements, meshes, fields and linear solvers, with no control theory."""

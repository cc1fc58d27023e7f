"""Where a problem is solved, and the meshes that cover it."""

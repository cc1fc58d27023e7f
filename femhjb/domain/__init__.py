"""Where a problem is posed: the boundary, the region where answers hold, and the meshes that cover it."""

"""Solutions and densities as pictures, as files for ParaView, and as tables in a notebook."""

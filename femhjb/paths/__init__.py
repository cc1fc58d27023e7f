"""Sample paths of a diffusion."""

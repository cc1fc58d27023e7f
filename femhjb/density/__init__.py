"""Probability densities on a mesh, their integrals, and their distances to Gibbs laws."""

from femhjb.density.density import Density
from femhjb.density.gibbs import gibbs, gibbs_density
from femhjb.density.nearest import NearestGibbs

__all__ = ["Density", "NearestGibbs", "gibbs", "gibbs_density"]

"""The density's figures, as both baselines take them from point masses."""

import numpy as np

__all__ = ["NULL_SHIFT", "density_figures"]

# One solve with the Fokker-Planck operator plus this multiple of the identity picks out its null vector.
NULL_SHIFT = 1e-11


def density_figures(
    mass: np.ndarray, volume: np.ndarray | float, f: np.ndarray, betas: tuple[float, ...]
) -> list[float]:
    """The mean of f, then the TV to Gibbs at each β. `mass` need not sum to 1."""
    mass, depth = mass / mass.sum(), f.min() - f
    figures = [mass @ f]
    for beta in betas:
        gibbs = np.exp(depth / beta) * volume
        gibbs /= gibbs.sum()
        gibbs -= mass
        figures.append(np.abs(gibbs, out=gibbs).sum() / 2)
    return figures

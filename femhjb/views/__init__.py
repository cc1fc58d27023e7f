"""Solutions and densities as pictures, as files for ParaView, and as tables in a notebook."""

from femhjb.views.export import export_density, export_solution
from femhjb.views.plot import plot_density, plot_solution
from femhjb.views.summary import density_html, density_text, solution_html, solution_text

__all__ = [
    "density_html",
    "density_text",
    "export_density",
    "export_solution",
    "plot_density",
    "plot_solution",
    "solution_html",
    "solution_text",
]

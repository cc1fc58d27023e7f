"""Adaptive finite elements for the exploratory HJB equation."""

from femhjb import landscapes
from femhjb.density import Density, gibbs
from femhjb.errors import ConvergenceError, InputError
from femhjb.fem.mesh_files import read_mesh, write_mesh
from femhjb.problems.control import Actions, ControlProblem
from femhjb.problems.policies import Policy
from femhjb.problems.temperature import TemperatureControl
from femhjb.solution import Solution
from femhjb.solver import ball, solve

__all__ = [
    "Actions",
    "ControlProblem",
    "ConvergenceError",
    "Density",
    "InputError",
    "Policy",
    "Solution",
    "TemperatureControl",
    "ball",
    "gibbs",
    "landscapes",
    "read_mesh",
    "solve",
    "write_mesh",
]

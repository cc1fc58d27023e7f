"""Adaptive finite elements for the exploratory HJB equation."""

from femhjb.support import interrupt as _interrupt  # noqa: F401

# isort: split
from femhjb import landscapes
from femhjb.density import Density, NearestGibbs, gibbs
from femhjb.evaluation import evaluate
from femhjb.loading import load
from femhjb.mesh.files import read_mesh, write_mesh
from femhjb.paths.simulation import Paths
from femhjb.problems.control import Actions, ControlProblem
from femhjb.problems.files import read_problem
from femhjb.problems.policies import Policy
from femhjb.problems.temperature import TemperatureControl
from femhjb.solution import Solution
from femhjb.solver import ball, solve
from femhjb.studies.annealing import Annealing, Constant, PowerLaw, ReplicaExchange, anneal
from femhjb.studies.sweep import sweep
from femhjb.support.errors import ConvergenceError, InputError

__version__ = "0.3.0"

__all__ = [
    "Actions",
    "Annealing",
    "Constant",
    "ControlProblem",
    "ConvergenceError",
    "Density",
    "InputError",
    "NearestGibbs",
    "Paths",
    "Policy",
    "PowerLaw",
    "ReplicaExchange",
    "Solution",
    "TemperatureControl",
    "anneal",
    "ball",
    "evaluate",
    "gibbs",
    "landscapes",
    "load",
    "read_mesh",
    "read_problem",
    "solve",
    "sweep",
    "write_mesh",
]

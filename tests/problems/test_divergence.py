"""Integrals over unbounded controls that have no finite value, and their neighbours that have one."""

import math

import numpy as np
import pytest

import femhjb

LINE, RIGHT, LEFT = (-math.inf, math.inf), (0, math.inf), (-math.inf, 2)


def hamiltonian(cost, controls, exploration):
    problem = femhjb.ControlProblem(["-x"], 1, cost=cost, controls=controls, exploration=exploration)
    return problem.hamiltonian(np.zeros((1, 1))).respond(np.zeros((1, 1)), np.zeros(1)).value[0]


@pytest.mark.parametrize("controls", [LINE, RIGHT, LEFT])
@pytest.mark.parametrize(
    ("cost", "exploration"),
    [
        ("1 - exp(-u^2)", 0.01),
        ("min(u^2, 1e4)", 0.1),
        ("10*tanh(u^2) + sin(u)", 0.01),
        ("5*tanh(u^2) + 0.004*log(1 + u^2)", 0.01),
        ("5*tanh(u^2) + 0.01*log(1 + abs(u))", 0.01),
        ("5*tanh(u^2) - 0.001*log(1 + u^2)", 0),
        ("-log(log(3 + u^2))", 0),
        ("u*sin(u)", 0),
    ],
)
def test_one_control_diverges(cost, controls, exploration):
    assert hamiltonian(cost, controls, exploration) == -math.inf


@pytest.mark.parametrize(
    "cost",
    ["u1^2 + tanh(u2^2)", "1 - exp(-u1^2 - u2^2)", "(u1 - u2)^2 + tanh(u1^2)", "u1^2 + tanh((u1 - u2)^2)"],
)
def test_two_controls_diverge(cost):
    assert hamiltonian(cost, [LINE, LINE], 0.01) == -math.inf


@pytest.mark.parametrize(
    ("cost", "controls", "exploration", "wanted"),
    [
        ("2*log(1 + u^2)", LINE, 1, -math.log(math.pi / 2)),
        ("abs(u - 1e6)", LINE, 1, -math.log(2)),
        ("exp(u) - u", LINE, 1, 0),
        ("1 - exp(-u^2)", LINE, 0, 0),
        ("sin(u)", LINE, 0, -1),
        ("1/(1 + u)", RIGHT, 0, 0),
        ("abs(u1) + abs(u2 - tanh(u1))^3", [LINE, LINE], 1, -math.log(4 * math.gamma(4 / 3))),
    ],
)
def test_slow_tails_converge(cost, controls, exploration, wanted):
    assert hamiltonian(cost, controls, exploration) == pytest.approx(wanted, abs=1e-6)


def test_solve_names_the_cause():
    problem = femhjb.ControlProblem(["-x"], 1, cost="x^2 + tanh(u^2)", controls=LINE, exploration=0.01)
    with pytest.raises((femhjb.InputError, femhjb.ConvergenceError), match="controls"):
        femhjb.solve(problem)

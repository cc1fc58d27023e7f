import math

import numpy as np
import pytest

import femhjb
from femhjb.estimators.far_mass import reach_of_mass, reach_of_wells
from femhjb.estimators.potential import potential_of


def process(*drift):
    """Its stationary density is exp(∫ drift)."""
    return femhjb.ControlProblem(list(drift), math.sqrt(2), cost="u**2", controls=(-1, 1))


def mixture(place):
    return f"{place}*(1 + tanh({place}*(x - {place / 2})/2))/2 - x"


def needed_radius(pair, share):
    return 2 * reach_of_mass(pair.low, potential_of(pair.low, None, 1e-6), share)


@pytest.mark.parametrize(
    ("drift", "share", "true"),
    [
        ("-x", 1e-9, 6.11),
        ("-tanh(9*x)", 1e-6, 13.8),
        ("-2*x/(1 + x**2)", 1e-3, 637),
        (mixture(30), 1e-6, 34.7),
    ],
)
def test_the_reach_leaves_out_less_than_the_share(pair_on, drift, share, true):
    assert true < needed_radius(pair_on(process(drift)), share) < 2.5 * true


def test_the_mesh_may_do_or_none_may(pair_on):
    assert needed_radius(pair_on(process("-x")), 1e-2) == 0
    assert needed_radius(pair_on(process("-0.8*x/(1 + x**2)")), 1e-2) == math.inf


@pytest.mark.parametrize(
    ("drift", "potential", "cut"),
    [
        (mixture(30), lambda x: -np.logaddexp(-(x**2) / 2, -((x - 30) ** 2) / 2), 15),
        (
            "-x - 41600*(x - 10)*exp(-400*(x - 10)**2)",
            lambda x: x**2 / 2 - 52 * np.exp(-400 * (x - 10) ** 2),
            8,
        ),
        (
            "-x/sqrt(1 + x**2) - 80*(x - 40)*exp(-(x - 40)**2)",
            lambda x: np.hypot(1, x) - 40 * np.exp(-((x - 40) ** 2)),
            30,
        ),
        ("-x*(x - 11)*(x - 20)/50", lambda x: (x**4 / 4 - 31 * x**3 / 3 + 110 * x**2) / 50, 11),
    ],
)
def test_a_far_well_has_its_weight(drift, potential, cut):
    x = np.linspace(-40, 80, 240_000)
    weights = np.exp(-potential(x))
    found = femhjb.solve(process(drift)).stationary_density().probability(f"x > {cut}")
    assert found == pytest.approx(weights[x > cut].sum() / weights.sum(), rel=3e-3, abs=0)


def test_a_far_well_in_the_plane_has_its_weight():
    density = femhjb.solve(process(mixture(12), "-y"), tol=1e-3).stationary_density()
    assert density.probability("x > 6") == pytest.approx(0.5, abs=1e-3)


def test_a_far_well_with_no_mass_sets_the_gap(pair_on):
    problem = process("-x*(x - 9)*(x - 12)/10")
    assert 12 < 2 * reach_of_wells(pair_on(problem).low, 1e-4) < 24
    held = femhjb.solve(problem, radius=16).relaxation_rate()
    assert femhjb.solve(problem).relaxation_rate() == pytest.approx(held, rel=2e-3) and held < 0.01

import math

import numpy as np
import pytest

import femhjb
from femhjb.domain.rays import Rays, directions, far_features
from femhjb.estimators.exterior import exterior_error


def unseen(pair, times=(np.inf, 0)):
    problem = pair.problem
    rays = Rays.of(problem, np.zeros(problem.dim), 2.0, 3.9, directions(problem.dim))
    features = far_features(problem, rays, 1e-6)
    error, parts = exterior_error(pair.low.timeline, rays, features, np.array(times), 1e-8)
    return error, rays.radii[parts.argmax()]


def controlled(drift="u", volatility=1, controls=(-1, 1), **rest):
    return femhjb.ControlProblem(drift, volatility, controls=controls, exploration=0, **rest)


@pytest.mark.parametrize("place", [6, 50, 1e3, 1e5])
def test_a_far_reward_counts_by_the_time_to_get_there(pair_on, place):
    rate = 1 / place
    rising, falling = -1 + math.sqrt(1 + 2 * rate), 1 + math.sqrt(1 + 2 * rate)
    true = place * falling / (rising + falling) * math.exp(rising * (2 - place))
    error, _ = unseen(pair_on(controlled(reward=f"x > {place}", discount=rate)))
    assert 0.6 * true < error < 2 * true


@pytest.mark.parametrize("place", [20, 1e3, 1e5])
def test_an_unbounded_control_travels_only_for_a_reward_that_pays_the_way(pair_on, place):
    """The way to a reward P at the distance L costs L²/(e^T − 1), so the gain is (√P − L)²."""

    def error(share):
        cost = f"u**2 - {share * place**2}*exp(-(x - {place})**2)"
        return unseen(pair_on(controlled(controls=(-np.inf, np.inf), cost=cost)))[0]

    assert 0.3 < error(4) / place**2 < 3
    assert error(0.1) < 1e-3


def test_a_far_cost_is_avoided(pair_on):
    assert unseen(pair_on(controlled(controls=(-3, 3), cost="1e3*(x > 20)")))[0] < 1e-8


def test_a_quadratic_value_leaves_nothing_unseen(pair_on):
    assert unseen(pair_on(controlled(controls=(-np.inf, np.inf), cost="x**2 + u**2")))[0] < 1e-6


def test_a_far_terminal_payment_counts_by_its_chance(pair_on):
    problem = controlled("0", 2, reward=0, terminal="x > 6", horizon=1)
    error, place = unseen(pair_on(problem), np.linspace(1, 0, 33))
    true = math.erfc(2 / math.sqrt(2)) / 2
    assert 0.6 * true < error < 3 * true and 5 < place < 8


@pytest.mark.parametrize("angle", [0, 0.1, 0.28, 2])
def test_a_valley_between_two_rays_leads_to_its_reward(pair_on, angle):
    c, s = math.cos(angle), math.sin(angle)
    across = f"({c}*y - {s}*x)"
    drift = [f"{c} + {s}*0.6*{across}", f"{s} - {c}*0.6*{across}"]
    problem = controlled(drift, 0.5, reward=f"{c}*x + {s}*y > 17", discount=0.2)
    true = 5 * math.exp(-15 * 4 * (math.sqrt(1.1) - 1))
    assert 0.3 * true < unseen(pair_on(problem, layers=2, degree=4))[0] < 3 * true

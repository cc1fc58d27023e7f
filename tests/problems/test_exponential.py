"""The soft minimum of a linear energy, and its truncated exponential law."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from femhjb.problems.controls.exponential import exponential_policy, soft_minimum
from femhjb.support.errors import InputError


def exact(slope, low, high, exploration):
    """Value, mean and variance from the antiderivatives, in 120 digits."""
    with localcontext(prec=120, Emax=10**17, Emin=-(10**17)):
        k, ends = Decimal(slope) / Decimal(exploration), (Decimal(low), Decimal(high))
        at_low, at_high = (
            np.array([1, u + 1 / k, (u + 1 / k) ** 2 + k**-2]) * (-k * u).exp() / k for u in ends
        )
        mass, first, second = at_low - at_high
        return (
            -exploration * float(mass.ln()),
            float(first / mass),
            float(second / mass - (first / mass) ** 2),
        )


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.floats(-12, 9),
    st.sampled_from([-1, 1]),
    st.sampled_from([(0.1, 1.0), (1e-4, 1e3), (0.0, 1.0)]),
    st.sampled_from([1e-3, 0.1, 100.0]),
)
def test_value_mean_and_variance_are_relatively_accurate(exponent, sign, ends, exploration):
    slope = np.array([sign * 10**exponent])
    value, mean, variance = exact(slope[0], *ends, exploration)
    assert_allclose(np.ravel(soft_minimum(slope, *ends, exploration)), [value, mean], rtol=1e-12)
    policy = exponential_policy(slope, *ends, exploration).single()
    assert_allclose([policy.mean, policy.variance], [mean, variance], rtol=1e-12)


def test_zero_slope_gives_the_uniform_law():
    assert_allclose(np.ravel(soft_minimum(np.zeros(1), 1, 3, 0.5)), [-0.5 * np.log(2), 2])
    policy = exponential_policy(np.zeros(1), 1, 3, 0.5).single()
    assert_allclose([policy.variance, policy.entropy, policy.pdf(1.5)], [1 / 3, np.log(2), 0.5])


@pytest.mark.parametrize(("high", "exploration", "best"), [(2, 0, [2, 1]), (1, 0.3, [1, 1])])
def test_no_exploration_or_no_range_gives_a_point_mass(high, exploration, best):
    slope = np.array([-3.0, 4.0])
    assert_array_equal(soft_minimum(slope, 1, high, exploration), [slope * best, best])
    policy = exponential_policy(slope, 1, high, exploration)
    assert_array_equal([policy.mean, policy.sample(0)], [best, best])
    assert_array_equal([policy.variance, policy.entropy, policy.pdf(1.5)], 0)


def test_pdf_and_samples_broadcast_against_the_points():
    policy = exponential_policy(np.array([-1.0, 0.0, 2.0]), 0.1, 1, 0.2)
    grid = np.array([0.2, 0.5, 0.9])
    table = policy.pdf(grid[:, None])
    assert_array_equal(policy.pdf(grid), np.diag(table))
    assert_array_equal(policy.pdf(0.5), table[1])
    assert_array_equal(exponential_policy(np.array([2.0]), 0.1, 1, 0.2).single().pdf(grid), table[:, 2])
    assert policy.sample(1, size=(4, 5)).shape == (4, 5, 3)
    assert_array_equal(policy.sample(1), policy.sample(np.random.default_rng(1)))
    with pytest.raises(InputError, match="3 points"):
        policy.pdf([0.2, 0.3])
    with pytest.raises(InputError, match="size=-1"):
        policy.sample(size=-1)

import pickle

import numpy as np
import pytest
from scipy import ndimage

from femhjb import landscapes
from femhjb.problems.temperature import TemperatureControl

NAMES = [name for name in landscapes.__all__ if name != "Landscape"]


@pytest.mark.parametrize("name", NAMES)
def test_minima_are_critical_points_with_the_lowest_first(name):
    landscape = getattr(landscapes, name)
    function = TemperatureControl(landscape).landscape
    values, gradient = function.with_gradient(landscape.minima.T)
    assert function.dim == landscape.dim
    assert np.abs(gradient).max() < 1e-8
    assert values[0] == pytest.approx(landscape.minimum) and np.all(np.diff(values) > -1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_a_grid_finds_the_same_wells_and_nothing_lower(name):
    landscape = getattr(landscapes, name)
    axis = np.linspace(-5, 5, {1: 2001, 2: 801, 3: 51}[landscape.dim])
    grid = np.array(np.meshgrid(*[axis] * landscape.dim))
    values = TemperatureControl(landscape).landscape(grid)
    wells = grid[:, values == ndimage.minimum_filter(values, size=7)].T
    near = np.linalg.norm(wells[:, None] - landscape.minima, axis=2) < 2 * (axis[1] - axis[0])
    assert values.min() >= landscape.minimum - 1e-12
    assert near.any(axis=0).all()
    assert near.any(axis=1).all() or "rastrigin" in name


def test_a_landscape_pickles_and_is_stored_as_plain_text():
    assert pickle.loads(pickle.dumps(landscapes.himmelblau)).minima.shape == (4, 2)
    assert type(TemperatureControl(landscapes.himmelblau).arguments()["landscape"]) is str


@pytest.mark.parametrize("name", NAMES)
def test_a_name_in_quotes_is_pointed_to_its_landscape(name):
    with pytest.raises(ValueError, match=f"femhjb.landscapes.{name}"):
        TemperatureControl(name)

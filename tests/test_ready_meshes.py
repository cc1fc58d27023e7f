import runpy
from pathlib import Path

import numpy as np
import pytest

import femhjb

FOLDER = Path(__file__).parents[1] / "meshes"
MESHES = runpy.run_path(str(FOLDER / "make_meshes.py"))["MESHES"]


@pytest.mark.parametrize("name", sorted({*MESHES, *(path.name for path in FOLDER.glob("*.msh"))}))
def test_each_ready_mesh_is_what_the_script_makes(name):
    stored, made = femhjb.read_mesh(FOLDER / name), femhjb.ball(*MESHES[name])
    assert np.array_equal(stored.t, made.t) and np.allclose(stored.p, made.p, rtol=0, atol=1e-14)

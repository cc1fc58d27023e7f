"""The claims of the examples on paths and schedules, at a small size."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, **size):
    result = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](folder, **size)
    assert (folder / f"{name}.png").stat().st_size > 10_000
    return result


def test_the_value_is_the_simulated_cost(tmp_path):
    assert abs(run("simulated_cost", tmp_path, paths=300, starts=2, explorations=(0.3,))).max() < 3


def test_the_controlled_temperature_leaves_the_wrong_well_and_replicas_end_lower(tmp_path):
    scores = run("schedules", tmp_path, cases=("1D",), calls=400, paths=200, trial_paths=60)["1D"]
    assert scores["replica exchange"] < scores["state-dependent"] < 2  # the floor of the wrong well

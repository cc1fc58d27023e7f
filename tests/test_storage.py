import io
import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import femhjb

DATA = Path(__file__).parent / "data"
PLANE, HORIZON = DATA / "temperature_2d_v1.npz", DATA / "horizon_1d_v1.npz"
X = np.linspace(-1, 1, 9)
WELLS = femhjb.TemperatureControl("(x**2 - 1)**2 + tilt*x", parameters={"tilt": 0.3})
STEERED = femhjb.ControlProblem(
    drift=["u - x"], volatility=0.5, reward="cos(2*x) - u**2/2", controls=(-math.inf, 1)
)
POINTS = [[0, 0], [0.3, -0.4]]


def rewritten(source, target, header=(), **changes):
    with np.load(source, allow_pickle=False) as file:
        arrays = dict(file)
    arrays["header"] = np.bytes_(json.dumps(json.loads(arrays["header"].item()) | dict(header)))
    np.savez(target, **arrays | changes)
    return target


@pytest.mark.parametrize(
    "make",
    [
        lambda: femhjb.solve(WELLS),
        lambda: femhjb.solve(WELLS, mesh=femhjb.ball(1, 2, 0.1), adapt=False, degree=2),
        lambda: femhjb.solve(STEERED.replace(controls=femhjb.Actions([-1, 1]))),
        lambda: femhjb.solve(STEERED.replace(horizon=0.5, terminal="x"), tol=1e-3),
        lambda: femhjb.evaluate(STEERED, "-tanh(x)"),
        lambda: femhjb.evaluate(WELLS, femhjb.solve(WELLS.replace(exploration=0))),
    ],
)
def test_a_loaded_solution_gives_the_same_answers(make, tmp_path):
    saved = make()
    path = saved.save(tmp_path / "new" / "run é")
    loaded, t = femhjb.load(path), saved.problem.horizon and 0.123
    assert path == tmp_path / "new" / "run é" and repr(loaded) == repr(saved)
    assert (loaded.error, loaded.tol, loaded.history) == (saved.error, saved.tol, saved.history)
    for name in ("value", "gradient", "hessian", "temperature"):
        assert np.array_equal(getattr(loaded, name)(X, t), getattr(saved, name)(X, t))
    assert np.array_equal(loaded.policy(X, t).mean, saved.policy(X, t).mean)
    assert np.array_equal(femhjb.load(loaded.save(path)).value(X), saved.value(X))
    if t is None and saved.tol:
        assert loaded.stationary_density(tol=1e-6).tv(saved.stationary_density(tol=1e-6)) < 2e-6


def test_callables_are_given_again_and_checked(tmp_path):
    problem = femhjb.TemperatureControl(lambda x: x**4 - x**2)
    solution = femhjb.solve(problem)
    path = solution.save(tmp_path / "run.npz")
    for same in (problem, problem.replace(landscape="x^2 (x^2 - 1)")):
        assert np.array_equal(femhjb.load(path, problem=same).value(X), solution.value(X))
    for wrong, message in [
        (None, "problem=..."),
        (problem.replace(landscape=lambda x: x**4 - x**2 + 1e-7 * x), "another function: .* at x = "),
        (problem.replace(exploration=0.2), "exploration=0.1, not 0.2"),
        (problem.replace(dim=2, landscape="x**4 - x**2"), "dim=1"),
        (STEERED, "same problem"),
        ("x**4 - x**2", "must be a TemperatureControl"),
    ]:
        with pytest.raises(femhjb.InputError, match=message):
            femhjb.load(path, problem=wrong)

    result = femhjb.evaluate(problem, solution)
    assert np.array_equal(femhjb.load(result.save(path), problem).value(X), result.value(X))


def test_a_callable_policy_is_given_again_and_checked(tmp_path):
    result = femhjb.evaluate(STEERED, lambda x: -np.tanh(x))
    path = result.save(tmp_path / "run.npz")
    for options in ({"policy": lambda x: -math.tanh(x)}, {"problem": result.problem}):
        assert np.array_equal(femhjb.load(path, **options).value(X), result.value(X))
    for policy, message in [(None, "policy=..."), (np.tanh, "another function")]:
        with pytest.raises(femhjb.InputError, match=message):
            femhjb.load(path, policy=policy)


def test_a_version_1_temperature_problem_opens():
    loaded = femhjb.load(PLANE)
    fresh = femhjb.solve(loaded.problem)
    with np.load(PLANE) as file:
        vertices, at_vertices = file["points"][:, file["cells"][0]].T, file["high.values"][0, 0]
        at_vertices = at_vertices + file["high.offsets"]
    held = loaded.holds(vertices)
    assert held.any() and np.allclose(loaded.value(vertices[held]), at_vertices[held], rtol=0, atol=1e-13)
    assert loaded.problem.parameters == {"k": 2} and loaded.tol == 1e-2
    assert np.allclose(loaded.value(POINTS), fresh.value(POINTS), rtol=0, atol=3 * loaded.error)
    distances = [solution.stationary_density(tol=1e-3).tv_to_gibbs(0.3) for solution in (loaded, fresh)]
    assert np.ptp(distances) < 2e-3


def test_a_version_2_file_opens():
    loaded = femhjb.load(DATA / "temperature_1d_v2.npz")
    wanted = [-0.08964915714715804, 0.2830467884991728, 0.4311378022343084]
    assert loaded.value([-1, 0, 1]) == pytest.approx(wanted, abs=1e-13)
    assert loaded.stationary_density().tv(femhjb.solve(WELLS).stationary_density()) < 1e-4


def test_a_version_1_finite_horizon_opens():
    loaded, (nodes, weights) = femhjb.load(HORIZON), np.polynomial.hermite_e.hermegauss(100)
    for t in (0, 0.37, 1):  # Cole-Hopf
        mean = 2 / (1 + (X[:, None] + math.sqrt(1 - t) * nodes) ** 2) @ weights / weights.sum()
        exact = -np.log(mean) - (1 - t) * 0.15 * math.log(0.6 * math.pi)
        assert np.allclose(loaded.value(X, t=t), exact, rtol=0, atol=3 * loaded.error)


def test_a_file_may_have_other_nodes_and_another_order_of_cells(tmp_path):
    original, rng, changes = femhjb.load(PLANE), np.random.default_rng(0), {}
    order = rng.permutation(original.mesh.nelements)
    for name, solved in ("low", original._pair.low), ("high", original._pair.high):
        space = solved.value.space
        nodes = 0.1 + 0.7 * rng.permutation(space.element.indices)[:, 1:].T / space.degree
        values = space.element.basis(nodes) @ solved.value.values[space.dofs]
        changes |= {f"{name}.nodes": nodes, f"{name}.values": values[None, :, order]}
    moved = femhjb.load(rewritten(PLANE, tmp_path / "run.npz", cells=original.mesh.t[:, order], **changes))
    points = rng.uniform(-0.4, 0.4, (50, 2))
    assert np.allclose(moved.value(points), original.value(points), rtol=0, atol=1e-12)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    solution = femhjb.load(HORIZON)
    before = (path := solution.save(tmp_path / "run.npz")).read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(femhjb.InputError, match="No space left"):
        solution.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 3}}, "version 3.*Upgrade"),
        ({"header": {"format": "other"}}, "not written by"),
        ({"header": {"degree": 4}}, "wrong shape"),
        ({"header": {"problem": None}}, "damaged"),
        ({"header": {"problem": {"landscape": "__import__('os')"}}}, "Cannot read landscape"),
        ({"points": np.array([{}])}, "allow_pickle=False"),
        ({"points": np.full((1, 15), np.nan)}, "not finite"),
        ({"points": np.zeros((1, 15))}, "damaged"),
        ({"cells": np.array([[0], [10**9]])}, "damaged"),
    ],
)
def test_altered_files_are_refused(changes, message, tmp_path):
    with pytest.raises(femhjb.InputError, match=message):
        femhjb.load(rewritten(HORIZON, tmp_path / "run.npz", **changes))


def test_missing_foreign_and_inflated_files_are_refused(tmp_path):
    np.savez(tmp_path / "foreign.npz", x=X)
    np.save(tmp_path / "array.npy", X)
    np.savez_compressed(tmp_path / "inflated.npz", header=np.zeros(10**6))
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "claim.npz", "w") as file:
        file.writestr("header.npy", claim.getvalue())
    for name, message in [
        ("none.npz", "no saved solution"),
        (".", "no saved solution"),
        ("foreign.npz", "not written by"),
        ("array.npy", "not written by"),
        ("inflated.npz", "unpacks to 8,000,"),
        ("claim.npz", "damaged"),
    ]:
        with pytest.raises(femhjb.InputError, match=message):
            femhjb.load(tmp_path / name)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(0, HORIZON.stat().st_size - 1), st.booleans())
def test_a_cut_or_a_changed_byte_never_changes_an_answer(tmp_path_factory, position, cut):
    content, path = bytearray(HORIZON.read_bytes()), tmp_path_factory.getbasetemp() / "damaged.npz"
    content[position] ^= 0x55
    path.write_bytes(content[:position] if cut else content)
    try:
        loaded = femhjb.load(path)
    except femhjb.InputError as error:
        assert "damaged.npz" in str(error)
    else:
        assert not cut and np.array_equal(loaded.value(X), femhjb.load(HORIZON).value(X))


def test_a_formula_saved_by_version_0_2_keeps_the_meaning_that_it_was_solved_with(tmp_path):
    solution = femhjb.solve(femhjb.TemperatureControl("x^2 + log(4 + x^2)/log(2)"), tol=1e-3)
    with np.load(solution.save(tmp_path / "new.npz")) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item())
    header["version"] = 1
    header["problem"]["landscape"] = "x^2 + Log[4 + x^2, 2] + 1//2*x + x.^2 % 1 - mod(x^2, 1)"
    np.savez(tmp_path / "old.npz", **arrays | {"header": np.bytes_(json.dumps(header))})
    again = femhjb.load(femhjb.load(tmp_path / "old.npz").save(tmp_path / "again.npz"))
    assert again.value(X) == pytest.approx(solution.value(X))

"""Exports, pictures and notebook summaries, mostly of quadratic problems, whose fields are known."""

import io
import os
import shutil
import subprocess
import sys
from html import escape
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import pyvista
from matplotlib.figure import Figure
from PIL import Image
from skfem import MeshTet, MeshTri

import femhjb
from femhjb import InputError
from femhjb.plotting.panels import compose
from femhjb.plotting.snapshot import Snapshot, snapshots_of

LINE = (-np.inf, np.inf)
SOLVE = "import sys, femhjb; solution = femhjb.solve(femhjb.TemperatureControl('x**2 + y**2'), tol=1e-2)\n"


@pytest.fixture(scope="module")
def bowl():
    return femhjb.solve(femhjb.TemperatureControl("(x**2 + y**2)/2"))


@pytest.fixture(scope="module")
def wells():
    return femhjb.solve(femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x"), radius=8)


@pytest.fixture(scope="module")
def regulator():
    """With no exploration, v = x²/(2(2 − t)) + ln(2 − t)/2."""
    return femhjb.solve(
        femhjb.ControlProblem(
            ["u"], 1, cost="u**2/2", controls=LINE, exploration=0, horizon=1, terminal="x**2/2"
        )
    )


def panels_of(solution, names=None, bounds=None):
    return compose(snapshots_of(solution, None, 3, True, None), "", names, bounds).panels


def is_drawn(file):
    return np.asarray(Image.open(file).convert("L")).std() > 10


def run(code, folder, *prefix):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def test_exported_fields_sample_to_the_closed_form(bowl, tmp_path):
    grid = pyvista.read(bowl.export(tmp_path / "bowl é.vtu"))
    assert bowl.holds(grid.points[:, :2]).all()
    points = np.random.default_rng(0).uniform(-0.7, 0.7, (200, 3)) * [bowl.radius, bowl.radius, 0]
    found, f, beta = (
        pyvista.PolyData(points).sample(grid),
        (points**2).sum(axis=1) / 2,
        bowl.temperature([0, 0]),
    )
    density = np.exp(-f / beta) / (2 * np.pi * beta)
    expected = {
        "value": bowl.value([0, 0]) + f / 3,
        "gradient": points / 3,
        "landscape": f,
        "temperature": beta,
        "policy_mean": beta,
        "policy_variance": bowl.policy([0, 0]).variance,
        "density": density,
        "log_density": np.log(density),
        "nearest_gibbs": density,
        "current": 0,
    }
    assert set(grid.point_data) == set(expected)
    for name, values in expected.items():
        assert abs(found[name] - values).max() < 3e-3, name


def test_two_controls_in_a_process_that_stops(tmp_path):
    problem = femhjb.ControlProblem(
        ["u1", "u2"], 1, cost="u1**2/2 + u2**2", controls=[LINE] * 2, exit_value=0
    )
    solution = femhjb.solve(problem, mesh=MeshTri.init_lshaped(), tol=1e-2)
    grid = pyvista.read(solution.export(tmp_path / "run.vtu"))
    assert set(grid.point_data) == {"value", "gradient", "temperature", "policy_mean", "policy_variance"}
    assert grid.area == pytest.approx(3)
    assert np.allclose(grid["policy_mean"], -grid["gradient"][:, :2] * [1, 0.5])
    assert np.allclose(grid["policy_variance"], [0.1, 0, 0, 0.05])
    assert [panel.title for panel in panels_of(solution, "policy_mean")] == ["Mean of $u_1$", "Mean of $u_2$"]


def test_a_density_that_fails_is_not_passed_over(bowl, tmp_path, monkeypatch):
    def fail():
        raise femhjb.ConvergenceError("too hard")

    monkeypatch.setattr(bowl, "stationary_density", fail)
    with pytest.raises(femhjb.ConvergenceError, match=r"too hard.*density=False"):
        bowl.export(tmp_path / "run.vtu")
    assert "density" not in pyvista.read(bowl.export(tmp_path / "run.vtu", density=False)).point_data


def test_a_series_holds_the_value_at_each_time(regulator, tmp_path):
    reader = pyvista.get_reader(regulator.export(tmp_path / "a & <b>.pvd"))
    assert reader.time_values == pytest.approx(np.linspace(0, 1, 21))
    reader.set_active_time_value(0.5)
    for grid in (reader.read()[0], pyvista.read(regulator.export(tmp_path / "one.vtu", t=0.5))):
        assert grid["value"] == pytest.approx(grid.points[:, 0] ** 2 / 3 + np.log(1.5) / 2, abs=2e-4)


def test_a_density_in_three_dimensions(tmp_path):
    density = femhjb.gibbs("(x - 5)**2 + y**2 + z**2", 0.5, tol=1e-2)
    grid = pyvista.read(density.export(tmp_path / "gibbs.vtu"))
    assert grid.integrate_data()["density"] == pytest.approx(1, abs=2e-2)
    flat, solid = compose([Snapshot(None, density)], names="density").panels
    assert flat.grid.points[2] == pytest.approx(0)
    for panel, error in ((flat, 1e-2), (solid, 0.15)):
        radii = np.linalg.norm(panel.grid.points.T - [5, 0, 0], axis=1)
        assert np.log(panel.values * (np.pi / 2) ** 1.5) == pytest.approx(-2 * radii**2, abs=error)
    figure = Figure()
    places = [figure.add_subplot(121), figure.add_subplot(122, projection="3d")]
    with pytest.raises(InputError, match="projection='3d'"):
        density.plot(ax=places[::-1], panels="density")
    density.plot(ax=places[0], panels="density")
    assert [len(place.collections) for place in places] == [1, 0]
    density.plot(ax=places, panels="density")
    assert [len(place.collections) for place in places] == [2, 1]
    assert is_drawn(density.plot(tmp_path / "gibbs.png", panels="density"))


def test_a_slice_does_not_pass_between_two_pieces():
    cube = MeshTet().scaled([4, 4, 1])
    pair = MeshTet(np.hstack([cube.p, cube.translated([0, 0, 2]).p]), np.hstack([cube.t, cube.t + 8]))
    problem = femhjb.ControlProblem([0, 0, "u"], 1, cost="2 + u**2", controls=LINE, exploration=0)
    (panel,) = panels_of(femhjb.solve(problem, mesh=pair, tol=1e-2), "value")
    assert np.ptp(panel.grid.points, axis=1) == pytest.approx([4, 4, 0])
    assert panel.values == pytest.approx(2)


def test_panels_go_on_the_callers_axes_with_their_true_values(bowl):
    with matplotlib.rc_context({"font.size": 6, "axes.titlesize": 7}):
        left, right = Figure().subplots(1, 2)
        assert bowl.plot(ax=[left, right], panels=["landscape", "tv"], cmap="gray") is None
    (field,) = left.collections
    middles = np.array([path.vertices[:3].mean(axis=0) for path in field.get_paths()])
    assert field.get_array().max() == pytest.approx((middles**2).sum(axis=1).max() / 2, rel=0.05)
    assert field.colorbar.cmap.name == "gray"
    assert (left.title.get_fontsize(), left.get_xticklabels()[0].get_fontsize()) == (7, 6)
    assert right.lines[1].get_xdata() == pytest.approx(bowl.temperature([0, 0]), rel=1e-3)
    texts = [left.get_title(), right.get_xlabel(), right.get_legend().texts[0].get_text()]
    assert all(text.isascii() for text in texts)  # as LaTeX needs


@pytest.mark.parametrize(("ax", "message"), [(Figure().subplots(), "holds 1 axes"), (Figure(), "subplots")])
def test_unsuitable_axes_are_refused(wells, ax, message):
    with pytest.raises(InputError, match=message):
        wells.plot(ax=ax)


def test_a_file_has_the_resolution_that_matplotlib_is_set_to(wells, tmp_path):
    def width(dpi):
        with matplotlib.rc_context({"savefig.dpi": dpi}):
            return Image.open(wells.plot(tmp_path / "run.png", panels="value")).width

    assert width(200) == pytest.approx(2 * width(100), abs=1)


def test_an_svg_holds_its_images_whatever_matplotlib_is_set_to(bowl, tmp_path):
    with matplotlib.rc_context({"svg.image_inline": False}):
        text = bowl.plot(tmp_path / "run.svg", panels="value").read_text(encoding="utf-8")
    assert text.count("<image") == text.count("data:image/png") > 0


def test_the_frame_leaves_out_the_steep_rim(wells):
    (chart,) = panels_of(wells, "landscape")
    assert -2.2 < chart.x.low < -1.3
    assert 1.3 < chart.x.high < 2.2
    assert chart.y.low < -0.3 < 1 < chart.y.high < 10
    assert panels_of(wells, "value", (-7, 0))[0].x[:2] == (-7, 0)


@pytest.mark.parametrize("density", [True, False])
def test_the_frame_holds_a_barrier_that_the_mass_never_nears(density):
    problem = femhjb.TemperatureControl("(x**2 - 1)**2 + 0.3*x", temperature_range=(0.01, 0.01))
    snapshots = snapshots_of(femhjb.solve(problem, tol=1e-2, radius=5), None, 1, density, None)
    (chart,) = compose(snapshots, "", "landscape", None).panels
    assert 1 < chart.x.high < 2
    assert 1 < chart.y.high < 3


def test_a_density_evolves_through_a_series(regulator, tmp_path):
    reader = pyvista.get_reader(regulator.export(tmp_path / "run.pvd", start=0.2, t=[0.1, 0.2]))
    first = reader.read()[0]
    for t in reader.time_values:
        reader.set_active_time_value(t)
        grid, variance = reader.read()[0], t * (2 - t) / 2  # a Brownian bridge to 0 at time 2
        assert np.array_equal(grid.points, first.points) and np.array_equal(grid.cells, first.cells)
        bridge = np.exp(-((grid.points[:, 0] - 0.1 * (2 - t)) ** 2) / (2 * variance))
        assert grid["density"] == pytest.approx(bridge / np.sqrt(2 * np.pi * variance), abs=3e-3)


def test_the_curve_of_distances_is_that_of_two_gaussians(bowl):
    curve, nearest = panels_of(bowl, "tv")[0].curves
    ratios = np.delete(curve.x / bowl.temperature([0, 0]), curve.y.argmin())
    assert np.delete(curve.y, curve.y.argmin()) == pytest.approx(
        abs(ratios ** (1 / (1 - ratios)) - ratios ** (ratios / (1 - ratios))), abs=1e-4
    )
    assert nearest.y < 1e-4


def test_times_share_a_panel_in_one_dimension(regulator):
    value, _ = panels_of(regulator)
    for t, curve in zip((0, 0.5, 1), value.curves, strict=True):
        assert curve.y == pytest.approx(curve.x**2 / (4 - 2 * t) + np.log(2 - t) / 2, abs=2e-4)


@pytest.mark.parametrize(("suffix", "mark"), [("PNG", b"PNG"), ("pdf", b"%PDF"), ("svg", b"<svg")])
def test_files_are_written_and_titles_stay_text(bowl, tmp_path, suffix, mark):
    settings = matplotlib.rcParams.copy()
    path = bowl.plot(tmp_path / "new" / f"run.{suffix}", panels="value", title=r"$\nonsense{$ <b>")
    assert mark in path.read_bytes()[:400]
    assert dict.__eq__(matplotlib.rcParams, settings)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("run.txt", {}, "ends in"),
        ("run.png", {"panels": "temprature"}, "Did you mean 'temperature'"),
        ("run.png", {"panels": []}, "no panel"),
        ("run.png", {"bounds": (0, 1)}, "each of 2 coordinates"),
        ("run.png", {"bounds": [(0, 1), (1, 1)]}, "some width"),
        ("run.png", {"bounds": [(90, 91), (0, 1)]}, "outside"),
        ("run.png", {"cmap": "virdis"}, "Did you mean 'viridis'"),
        ("run.png", {"ax": Figure().subplots()}, "not both"),
        ("run.png", {"t": 1}, "no horizon"),
        ("run.png", {"start": [0, 0]}, "evolve"),
    ],
)
def test_bad_options_are_refused(bowl, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        bowl.plot(tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("t", "message"), [([0, 1], r"\.pvd"), (2, "horizon"), ([], "list"), ("a", "number")]
)
def test_bad_times_are_refused(regulator, tmp_path, t, message):
    with pytest.raises(InputError, match=message):
        regulator.export(tmp_path / "run.vtu", t=t)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_files_are_written_and_a_window_is_refused(tmp_path):
    code = """solution.export('run.vtu'), solution.plot('run.png')
print([name for name in sys.modules if name.startswith(('vtk', 'pyvista', 'matplotlib.pyplot'))])
solution.plot()"""
    result = run(SOLVE + code, tmp_path)
    assert result.stdout == "[]\n"
    assert "InputError: No window can be opened" in result.stderr
    assert is_drawn(tmp_path / "run.png")


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_the_window_draws(tmp_path):
    code = """from functools import partialmethod
from pyvista import Plotter
Plotter.show = partialmethod(Plotter.show, interactive=False, screenshot='window.png')
solution.plot(panels=['temperature', 'density', 'tv'])"""
    result = run(SOLVE + code, tmp_path, "xvfb-run", "--auto-servernum")
    assert result.returncode == 0, result.stderr
    assert is_drawn(tmp_path / "window.png")


def test_a_notebook_gets_the_picture_inline(wells, monkeypatch):
    shown = []
    display = SimpleNamespace(display=shown.append, Image=lambda data, retina: io.BytesIO(data))
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr("matplotlib.backend_bases.FigureCanvasBase._fix_ipython_backend2gui", lambda *_: None)
    assert wells.plot(panels="value") is None
    assert is_drawn(*shown)


def test_summaries_escape_the_formula():
    formula = "x**2 + Piecewise((x**2, x<0), (0, True))"
    solution = femhjb.solve(femhjb.TemperatureControl(formula), tol=1e-2)
    for html in (solution._repr_html_(), solution.stationary_density()._repr_html_()):
        assert escape(formula) in html
        assert "x<0" not in html
        assert "tol 0.01" in html

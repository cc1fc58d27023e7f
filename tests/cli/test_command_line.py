import csv
import json
import math
import os
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import femhjb
from femhjb.cli import main
from femhjb.cli.parser import parse
from femhjb.cli.report import write_csv

REGULATOR = 'drift = ["u"]\nvolatility = 1\ncost = "x^2 + u^2"\ncontrols = [-inf, inf]\nexploration = 0\n'
PNG = b"\x89PNG"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        return main(shlex.split(line)), *capsys.readouterr()

    return run


@pytest.fixture
def result(run):
    def result(line):
        status, out, err = run(f"{line} --json")
        assert (status, err) == (0, "")
        return json.loads(out, parse_constant=pytest.fail)

    return result


def test_a_formula_with_a_leading_minus_and_a_parameter(result):
    found = result("solve -k*x^2 --parameter k=-1 --temperature-range 0.3 0.3 --beta 0.3 --at -3e0")
    assert found["nearest_gibbs"] == pytest.approx({"beta": 0.3, "tv": 0}, abs=1e-3)
    assert found["mean_landscape"] == pytest.approx(0.15, abs=1e-3) and found["tv_to_gibbs"][0]["tv"] < 1e-4
    assert found["values"][0]["value"] == pytest.approx(9 / 5 + 0.3 * 2 / 5, rel=1e-4)


def test_options_override_a_control_problem_file(result):
    Path("lq.toml").write_text(REGULATOR + "tol = 1e-2\ndiscount = 5")
    found, gain = result("solve lq.toml --discount 1 --tol 1e-5 --at 1"), (math.sqrt(5) - 1) / 2
    assert found["values"][0]["value"] == pytest.approx(2 * gain, rel=1e-5)
    assert found["values"][0]["mean_control"] == pytest.approx(-gain, rel=1e-3)
    assert found["tol"] == 1e-5 and found["nearest_gibbs"] is None


def test_solve_writes_a_folder_that_plot_reads(run):
    status, out, _ = run("solve double-well-1d --output run/")
    summary, solution = json.loads(Path("run/summary.json").read_text()), femhjb.load("run/solution.npz")
    assert status == 0 and "nearest Gibbs law" in out and Path("run/solution.vtu").stat().st_size
    assert summary["nearest_gibbs"]["tv"] == pytest.approx(
        solution.stationary_density().nearest_gibbs().tv, abs=1e-4
    )
    assert run("plot run --panels value tv --cmap gray -o again.png")[:2] == (0, "wrote again.png\n")
    assert "no panel 'heat'" in run("plot run --panels heat -o again.png")[2]
    assert Path("again.png").read_bytes()[:4] == Path("run/solution.png").read_bytes()[:4] == PNG


def test_mesh_makes_and_converts(result):
    made = result("mesh --dim 2 --radius 2 --cell-size 0.25 -o disc.msh")
    assert made["measure"] == pytest.approx(4 * math.pi, rel=5e-3)
    assert (
        result("mesh disc.msh -o disc.vtu")["cells"]
        == femhjb.read_mesh("disc.vtu").nelements
        == made["cells"]
    )


def test_sweep_writes_every_combination(result):
    line = "sweep k*x^2 --parameter k=1,2 --temperature-range 0.2 0.2 --temperature-range 0.4 0.4 -o study"
    rows = result(line)["rows"]
    with open("study/sweep.csv", newline="") as file:
        assert [float(row["mean_landscape"]) for row in csv.DictReader(file)] == [
            row["mean_landscape"] for row in rows
        ]
    assert sorted(row["mean_landscape"] for row in rows) == pytest.approx([0.1, 0.1, 0.2, 0.2], abs=1e-3)
    assert Path("study/sweep.png").read_bytes()[:4] == PNG


def test_a_failed_row_is_reported_and_keeps_the_others(run):
    status, out, err = run("sweep k*x^2 --parameter k=-1,1 --json")
    assert status == 1 and "1 of 2 rows failed" in err
    assert [row["failure"] is None for row in json.loads(out)["rows"]] == [False, True]


def test_anneal_compares_schedules(result):
    line = "anneal x^2/2 --start -3 --beta 0.4 --steps 60 --step-size 0.5 --paths 4000 --seed 1 -o race"
    runs = result(f"{line} --schedule constant optimal power-law replica-exchange")["runs"]
    assert runs[0]["mean_landscape"] == pytest.approx(0.4 / 0.75 / 2, abs=0.03)
    assert Path("race/anneal.csv").read_text().startswith("step,constant,optimal,power-law,replica-exchange")
    assert Path("race/anneal.png").read_bytes()[:4] == PNG


def test_text_in_a_csv_file_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+x", "-x^2", "@A1", "\t=1", " =1"]
    write_csv(tmp_path / "rows.csv", [{"=key": text, "number": -0.1, "empty": None} for text in texts])
    with open(tmp_path / "rows.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=key", "number", "empty"],
            *([f"'{t}", "-0.1", ""] for t in texts),
        ]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("solve x**", 2, "Cannot read landscape"),
        ("solve -x^2", 2, "stationary"),
        ("solve problme.toml", 2, "no problem file 'problme.toml'"),
        ("solve runs/x.tml", 2, "no problem file"),
        ("solve himelblau", 2, "Did you mean 'himmelblau'"),
        ("solve x^2 + 1", 2, "Quote a formula"),
        ("solve x^2 --exploraton 1", 2, "Did you mean '--exploration'"),
        ("solve x^2 --exploration -1e-3", 2, "not -0.001"),
        ("solve tilt*x^2 --parameter tlt=1", 2, "Did you mean 'tilt'"),
        ("solve k*x^2 --parameter k=0,3", 2, "decimal point"),
        ("solve k*x^2 --parameter k", 2, "NAME=NUMBER"),
        ("solve x^2 --at 1 2", 2, "1 coordinates"),
        (f"solve x^2 -o {shlex.quote(__file__)}", 2, "output folder"),
        ("solve double_well_1d --max-unknowns 10 --json", 1, "max_unknowns"),
        ("sweep x^2", 2, "values to sweep"),
        ("plot run", 2, "no saved solution"),
        ("mesh part.msh --dim 2", 2, "not both"),
    ],
)
def test_a_failure_is_one_message(run, line, status, message):
    found, out, err = run(line)
    assert (found, out, err.count("\n")) == (status, "", 1) and message in err


def test_ctrl_c_is_one_message(run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(femhjb, "solve", interrupt)
    assert run("solve x^2 --json") == (130, "", "femhjb: Interrupted.\n")


@pytest.mark.parametrize("command", ["solve", "sweep", "anneal", "plot", "mesh"])
def test_the_examples_in_the_help_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    examples = capsys.readouterr().out.split("examples:\n")[1].splitlines()
    assert {parse(shlex.split(line)[1:]).run.__name__ for line in examples} == {command}


def test_a_cold_solve_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "femhjb", "solve", "x^4 - x^2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert json.loads(done.stdout)["error"] <= 1e-4 and "skfem" in imported
    assert not imported & {"matplotlib", "pyvista", "vtkmodules", "meshio", "sympy", "dask", "scipy.stats"}


def test_no_memory_is_one_message(run, monkeypatch):
    monkeypatch.setattr(femhjb, "solve", lambda *_, **__: bytes(2**62))
    status, out, err = run("solve x^2")
    assert (status, out, err.count("\n")) == (1, "", 1) and "memory" in err


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("word", ["mesh", "--help"])
def test_output_that_cannot_be_written_gives_no_traceback(word, monkeypatch):
    def run(out):
        done = subprocess.run([sys.executable, "-m", "femhjb", word], stdout=out, stderr=subprocess.PIPE)
        return done.returncode, done.stderr.count(b"\n")

    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        assert (run(closed), run(full)) == ((141, 0), (2, 1))


@pytest.mark.parametrize("start", [["-m", "femhjb"], ["-mfemhjb"], ["bin/femhjb"], ["bin/other"]])
def test_ctrl_c_during_the_imports_is_one_message_but_only_in_our_program(start, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("femhjb", "other"):
        (tmp_path / "bin" / name).write_text("from femhjb.cli import main\nmain()")
    for folder in (tmp_path, tmp_path / "bin"):
        (folder / "numpy.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    done = subprocess.run(
        [sys.executable, *start, "solve", "x^2"],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL) if os.name == "posix" else None,
    )
    if start == ["bin/other"]:
        assert b"KeyboardInterrupt" in done.stderr
    else:
        assert (done.returncode, done.stderr.strip()) == (130, b"femhjb: Interrupted.")

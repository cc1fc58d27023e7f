"""Sweeps: their rows, their store, and their workers."""

import functools
import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
import time
import types

import numpy as np
import pytest
import skfem
from threadpoolctl import threadpool_info

import femhjb
from femhjb import sweep
from femhjb.studies import workers
from femhjb.studies.fingerprint import fingerprint
from femhjb.studies.store import Store

PROBLEM = femhjb.TemperatureControl("k*x**2/2", temperature_range=(0.5, 0.5), parameters={"k": 1})


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr(workers, "_WORTHWHILE", 0)


def stamp(solution):
    return {"stamp": time.time_ns()}


def test_rows_hold_each_combination_and_failures_lose_nothing():
    rows = sweep(
        PROBLEM, k=np.array([-1, 2]), temperature_range=[(0.2, 0.2), (0.4, 0.4)], discount=2, tol=1e-5
    )
    assert [(row["k"], row["temperature_range"][0]) for row in rows] == [
        (-1, 0.2),
        (-1, 0.4),
        (2, 0.2),
        (2, 0.4),
    ]
    assert len({tuple(row) for row in rows}) == 1
    assert all(row["failure"] and row["nearest_tv"] is None for row in rows[:2])
    for row, beta in zip(rows[2:], (0.2, 0.4), strict=True):
        assert row["failure"] is None and row["error"] <= 1e-5 and row["nearest_tv"] <= 1e-5
        assert (row["nearest_beta"], row["mean_landscape"]) == pytest.approx((beta, beta / 2), abs=1e-4)


def test_a_control_problem_reports_its_value():
    problem = femhjb.ControlProblem(["-x"], 1, cost="x**2", controls=femhjb.Actions([0.0]), exploration=0)
    assert [row["value"] for row in sweep(problem, discount=[1, 2])] == pytest.approx(
        [1 / 3, 1 / 8], abs=1e-4
    )


def test_a_measure_may_return_one_result_or_raise():
    rows = sweep(PROBLEM, discount=[1, 2], measure=lambda solution: 1 / (solution.problem.discount - 1))
    assert rows[0]["failure"].startswith("ZeroDivisionError") and rows[1]["measure"] == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exploraton": [1]}, "Did you mean 'exploration'"),
        ({"k": []}, "no values"),
        ({"k": range(10**9)}, "limit"),
        ({"tol": [1e-3, 1e-4]}, "all rows share"),
        ({"mesh": "missing.msh"}, "no mesh file"),
        ({"store": __file__}, "writable folder"),
        ({"measure": "x"}, "measure"),
        ({"client": 4}, "Dask"),
        ({"progress": femhjb.Solution}, "not the class Solution"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(femhjb.InputError, match=words):
        sweep(PROBLEM, **options)


def test_a_store_reuses_only_the_same_question(tmp_path):
    def asked(problem=PROBLEM, measure=stamp, **options):
        return sweep(problem, store=tmp_path / "store", measure=measure, k=[2], **options)[0]["stamp"]

    def on_mesh(length):
        femhjb.write_mesh(skfem.MeshLine(np.linspace(0, length, 3)), tmp_path / "mesh.vtu")
        return asked(mesh=tmp_path / "mesh.vtu")

    def variants():
        others = PROBLEM.replace(discount=2), PROBLEM.replace(landscape=lambda x, k: k * x**2)
        changed = asked(tol=1e-5), asked(radius=3), asked(measure=lambda solution: stamp(solution))
        return [asked(), *map(asked, others), *changed, on_mesh(1), on_mesh(2)]

    first = variants()
    assert len(set(first)) == len(first) and variants() == first


def test_failures_and_damaged_files_are_worked_again(tmp_path):
    run = functools.partial(sweep, PROBLEM, store=tmp_path, measure=stamp, k=[-1, 1])
    first = run()[1]["stamp"]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert run()[1]["stamp"] > first


def test_results_come_back_from_the_store_as_they_were(tmp_path):
    store, results = Store(tmp_path), {"a": np.eye(2), "b": (1, [np.float32(0.1), None]), 3: float("inf")}
    store.write("plain", results)
    store.write("odd", {"a": object()})
    assert repr(store.read("plain")) == repr(results) and store.read("odd") is None


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda s: s + N",
        "def f(s, n=N): return n",
        "f = (lambda n: lambda s: n)(N)",
        "import numpy as np\ntable = np.full(5000, 0); table[2500] = N\nf = lambda s: [table[i] for i in s]",
        "def g(n): return g(n - 1) if n else N\nf = lambda s: g(s)",
        "import functools\n@functools.cache\ndef g(): return N\nf = lambda s: g()",
        "import functools\nf = functools.partial(max, N)",
        "import types\nm = types.ModuleType('mine'); m.n = N\nf = lambda s: m.n",
        "class A:\n    @property\n    def n(self): return N\n    def f(self, s): return self.n\nf = A().f",
        "class A:\n @staticmethod\n def n(): return N\n def __call__(self, s): return self.n()\nf = A()",
        "import numpy as np\nf = np.vectorize(lambda s: s in {N, 'a', 'b'})",
        "import sympy\nx = sympy.Symbol('x')\nf = sympy.lambdify(x, N * sympy.sin(x))",
    ],
)
def test_a_fingerprint_follows_all_that_a_function_uses(source, monkeypatch):
    def digest(number):
        monkeypatch.setitem(sys.modules, "script", script := types.ModuleType("script"))
        exec(source.replace("N", number), vars(script))
        return fingerprint(script.f)

    assert digest("2") == digest("2") != digest("3")


def test_what_cannot_be_seen_into_has_no_fingerprint():
    numbers = (n for n in range(3))
    assert fingerprint(lambda: next(numbers)) is None
    assert fingerprint(lambda: open("data").read()) is None  # noqa: SIM115


def test_a_module_of_ones_own_may_have_the_name_of_a_standard_one(tmp_path, monkeypatch):
    (source := tmp_path / "wave.py").write_text("height = 1")
    spec = importlib.util.spec_from_file_location("wave", source)
    monkeypatch.setitem(sys.modules, "wave", module := importlib.util.module_from_spec(spec))
    before, module.height = fingerprint(lambda: module.height), 2
    assert fingerprint(lambda: module.height) not in (before, None)


def waiting_for(flag, caller):
    """Holds the caller's row until a worker has made the flag, which the first worker dies of."""

    def measure(solution):
        deadline = time.monotonic() + 60
        while os.getpid() == caller and not flag.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        if not flag.exists():
            flag.touch()
            os._exit(1)
        return {"pid": os.getpid(), "threads": max(pool["num_threads"] for pool in threadpool_info())}

    return measure


def test_local_workers_share_the_rows_and_one_may_die(tmp_path, two_cores):
    before, lines = threadpool_info(), []
    rows = sweep(
        PROBLEM, k=[1, 2, 3], measure=waiting_for(tmp_path / "flag", os.getpid()), progress=lines.append
    )
    assert [row["threads"] for row in rows] == [1] * 3 and len({row["pid"] for row in rows}) == 2
    assert lines[-1] == "sweep: 3 of 3 rows" and threadpool_info()[: len(before)] == before


def test_a_worker_serves_the_next_sweep_unless_a_module_was_reloaded(tmp_path, two_cores, monkeypatch):
    (source := tmp_path / "edited.py").write_text("def answer(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    module, caller = importlib.import_module("edited"), os.getpid()

    def from_worker(flag):
        def measure(solution):
            deadline = time.monotonic() + 60
            while os.getpid() == caller and not flag.exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            flag.touch()
            return os.getpid(), module.answer()

        rows = sweep(PROBLEM, k=[1, 2], measure=measure)
        return next(row["measure"] for row in rows if row["measure"][0] != caller)

    assert from_worker(tmp_path / "first") == from_worker(tmp_path / "second")
    source.write_text("def answer(): return 22")
    importlib.reload(module)
    assert from_worker(tmp_path / "third")[1] == 22


def test_a_fault_in_delivering_a_workers_row_reaches_the_caller(tmp_path, two_cores):
    def progress(line):
        if threading.current_thread() is not threading.main_thread():
            (tmp_path / "flag").touch()
            raise ZeroDivisionError

    caller = os.getpid()
    wait = waiting_for(tmp_path / "flag", caller)
    with pytest.raises(ZeroDivisionError):
        sweep(
            PROBLEM, k=[1, 2], measure=lambda found: os.getpid() == caller and wait(found), progress=progress
        )


def test_a_row_that_kills_its_workers_fails_alone(tmp_path, two_cores):
    caller, deaths = os.getpid(), tmp_path / "deaths"
    deaths.write_text("")

    def measure(solution):
        deadline = time.monotonic() + 60
        while os.getpid() == caller and len(deaths.read_text()) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        if len(deaths.read_text()) < 2:
            deaths.write_text(deaths.read_text() + "x")
            os._exit(1)

    failures = [row["failure"] for row in sweep(PROBLEM, k=[1, 2, 3], measure=measure)]
    assert failures.count(None) == 2 and "2 workers died" in "".join(filter(None, failures))


def test_a_class_is_no_problem():
    with pytest.raises(femhjb.InputError, match="such as TemperatureControl"):
        sweep(femhjb.TemperatureControl, discount=[1])


def test_work_that_cannot_travel_is_done_by_the_caller(two_cores):
    numbers = (n for n in range(3))
    assert [row["measure"] for row in sweep(PROBLEM, k=[1, 2, 3], measure=lambda _: next(numbers))] == [
        0,
        1,
        2,
    ]


def test_a_killed_script_with_no_main_guard_resumes(tmp_path):
    script = tmp_path / "study.py"
    script.write_text(
        textwrap.dedent("""
            import os, time
            import femhjb
            from femhjb import sweep

            def progress(line):
                print(line, flush=True)
                if "2 of" in line:
                    os._exit(9)

            femhjb.studies.workers._WORTHWHILE = 0
            print("start")
            problem = femhjb.TemperatureControl(lambda x: x**2)
            measure = lambda solution: time.sleep(0.15)
            sweep(problem, discount=[1, 2, 3, 4], store="store", measure=measure, progress=progress)
        """)
    )
    first, second = (
        subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        for _ in range(2)
    )
    assert first.returncode == 9
    assert second.stdout.splitlines() == ["start", "sweep: 3 of 4 rows", "sweep: 4 of 4 rows"]


def test_a_dask_cluster_loses_nothing_with_a_worker(tmp_path):
    from distributed import Client

    options = {
        "store": tmp_path / "store",
        "measure": waiting_for(tmp_path / "flag", None),
        "k": [1, 2, 3, 4],
    }
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        rows, numbers = sweep(PROBLEM, client=client, **options), (n for n in range(3))
        with pytest.raises(femhjb.InputError, match="cannot be sent"):
            sweep(PROBLEM, client=client, measure=lambda _: next(numbers))
    assert (tmp_path / "flag").exists()
    assert all(row["failure"] is None and row["pid"] != os.getpid() for row in rows)
    assert sweep(PROBLEM, **options) == rows

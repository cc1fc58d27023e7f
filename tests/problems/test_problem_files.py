import json
import math

import pytest

import femhjb
from femhjb.problems.files import as_plain, from_table

WELLS = """\
landscape = "(x^2 - 1)^2 + tilt*x"
temperature_range = [0.2, 2]
tol = 1e-5
adapt = true

[parameters]
tilt = -0.3
"""
CONTROL = """\
drift = ["u"]
volatility = 1
cost = "x^2 + u^2"
controls = [-inf, inf]
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "problem.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return femhjb.read_problem(tmp_path / "problem.toml")

    return read


@pytest.mark.parametrize(
    "text",
    [
        WELLS,
        "\ufeff" + WELLS.replace("\n", "\r\n"),
        WELLS.replace(" = ", "\t=").replace("\n", "  # note\n"),
        WELLS.replace("0.2, 2", "'0.2', \" 2 \"").replace("1e-5", "'1e-5'").replace("true", "'True'"),
        WELLS.replace("-0.3", "'−0.3'"),
    ],
)
def test_a_file_as_people_save_it(read, text):
    problem, options = read(text)
    wanted = femhjb.TemperatureControl(
        "(x^2 - 1)^2 + tilt*x", temperature_range=(0.2, 2), parameters={"tilt": -0.3}
    )
    assert problem.arguments() == wanted.arguments() and options == {"tol": 1e-5, "adapt": True}


@pytest.mark.parametrize(
    ("written", "controls"),
    [
        ("[-inf, inf]", (-math.inf, math.inf)),
        ("['-inf', '1']", (-math.inf, 1)),
        ("{actions = [-1, '1']}", femhjb.Actions([-1, 1])),
    ],
)
def test_control_problems_are_read_and_survive_strict_json(read, written, controls):
    problem = read(CONTROL.replace("[-inf, inf]", written)).problem
    wanted = femhjb.ControlProblem(["u"], 1, cost="x^2 + u^2", controls=controls).arguments()
    assert problem.arguments() == wanted
    assert from_table(json.loads(json.dumps(as_plain(wanted), allow_nan=False))).problem.arguments() == wanted


def test_a_named_landscape_and_a_mesh_beside_the_file(read, tmp_path):
    femhjb.write_mesh(femhjb.ball(1, 2, 0.5), tmp_path / "line.msh")
    problem, options = read('landscape = "Double-Well-1D"\nmesh = "line.msh"')
    assert problem.landscape.source == femhjb.landscapes.double_well_1d
    assert femhjb.solve(problem, **options).holds([2, 2.1]).tolist() == [True, False]


def test_a_constant_may_share_its_name_with_an_option(read):
    problem, options = read(WELLS.replace("tilt", "radius"))
    assert problem.parameters == {"radius": -0.3} and "radius" not in options


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WELLS.replace("landscape", "lanscape"), "Did you mean 'landscape'"),
        (WELLS.replace("temperature_range", "Temperature-Range"), "Did you mean 'temperature_range'"),
        (WELLS.replace("tol ", "tolerance "), "Did you mean 'tol'"),
        (WELLS.replace("[parameters]", ""), r"under \[parameters\]"),
        (WELLS + "radius = 3", "above that line"),
        (WELLS + "exploration = 3", "name of an argument"),
        ("[problem]\n" + CONTROL, r"remove the line \[problem\]"),
        ("horizon = 1\n" + WELLS, "does not apply to a problem with a landscape"),
        (CONTROL.replace("volatility = 1", ""), "no volatility"),
        ("", "no landscape"),
        (WELLS.replace("0.2,", "'0,2',"), "number, not '0,2'"),
        (WELLS.replace("true", "'no'"), "true or false"),
        (WELLS.replace('"', ""), "line 1"),
        (WELLS.encode("utf-16"), "UTF-8"),
        pytest.param("a = " + "[" * 5000, "Cannot read", id="nested"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
    ],
)
def test_a_faulty_file_names_the_cause(read, text, message):
    with pytest.raises(femhjb.InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("tol\u00a0= 1e-3", "no-break space"),
        ("tol = 1e-3\u200b", "zero width space"),
        ("temperature_range = [0.1,\u202f1]", "narrow no-break space"),
        ("mesh = “a.msh”", "left double quotation mark"),
        ("center = [−1]", "minus sign"),
    ],
)
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_character_that_only_looks_right_is_named(tmp_path, line, name, end):
    (tmp_path / "a.toml").write_text(f'landscape = "x²"\n{line}{end}', encoding="utf-8")
    with pytest.raises(femhjb.InputError, match=f"has a {name}"):
        femhjb.read_problem(tmp_path / "a.toml")

"""What surrounds the expressions in a formula: comments, a heading, and definitions between semicolons."""

import re
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from femhjb.support.errors import InputError
from femhjb.support.validation import COORDINATES, VARIABLES, quoted

__all__ = ["NAME", "NUMBER", "RAISED", "Script", "pinned", "script"]

RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = rf"[^\W\d{RAISED}][^\W{RAISED}]*"
NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:(?:[eE]|\*\^)[-+]?[0-9]+)?"

_PIN = "\n# as femhjb 0.2 read it"
_STATEMENT = re.compile(
    r"""(?:(?![xyzXYZ]\s*=)(?P<name>[^\W\d]\w*)\s*(?:(?:\((?P<named>[\w\s,]*)\)|\[(?P<pattern>[\w\s,]*)\])\s*)?
    :?=(?!=)\s*)?(?:lambda\s(?P<lambda>[\w\s,]*):|@\s*\((?P<handle>[\w\s,]*)\))?(?P<body>.*)""",
    re.VERBOSE | re.DOTALL,
)
_MATLAB = r"@\s*\(|[^\d\s]\s*\.[*/^]"
_MODULUS = r"\s*(?:[\d.(]|(?:pi|\w)[ \t]*(?:\Z|[-+*/)\n]))"  # what follows % reads as a number too
_CONSTANT = r"\s*(?!(?:[xyzXYZt]|u[12]?)\b)[\w.]+\s*"
_AMBIGUOUS = {
    r"(?<![\w.])\d+\s*//\s*\(?(?!1\b)\w+(?![\w.])": "// rounds down in Python, but makes a fraction in "
    "Julia. Write a/b or floor(a/b)",
    rf"\b(?!Log\s*\[)(?i:log)\s*[(\[{{]{_CONSTANT},(?!\d|{_CONSTANT}[)\]}}])": "the base comes last in "
    "Python, but first in Julia. Write log(x)/log(base)",
    r"\b(?:log|sqrt)\[[\w.]+\][({]|\b(?:ln2|ln10|sqrt2)\(": "it may hold a base or an index, or be a "
    "product. Write log(x)/log(base), x^(1/n) or *",
    r"(?m:^[^#\n]*#(?:[\d^)\]*/]|\s*[-+*/^]).*&[ \t]*$)": "# starts a comment here. Write x for "
    "Mathematica's #, and leave out &",
}
_AMBIGUOUS_IN_MATLAB = {
    f"%{_MODULUS}": "% starts a comment in MATLAB. Write mod(a, b), or # for a comment",
    r"\[[^\[\]]*[\w)]\s+[-+]?[\w(]": "it is a vector in MATLAB. Give one formula for each component",
}


class Script(NamedTuple):
    """A formula taken apart."""

    definitions: dict[str, str]
    """Each after those that it uses."""
    result: str
    arguments: dict[str, str]
    """The variable that each argument of the heading stands for."""
    dialect: Literal["usual", "matlab", "pinned"]


def pinned(text: str) -> str:
    """A formula saved by version 0.2, marked to keep its meaning if that has changed since."""
    changed = (_MATLAB, r"(?:Log|ArcTan|Piecewise)\s*\[", *_AMBIGUOUS)
    return text + _PIN if any(re.search(pattern, text) for pattern in changed) else text


def script(text: str, variables: tuple[str, ...], parameters: Collection[str], dim: int | None) -> Script:
    """Take a formula apart. Its result is the statement with no name, or else the one that no other uses."""
    code, dialect = _without_comments(text)
    parts = [match for part in code.split(";") if part.strip() and (match := _STATEMENT.match(part.lstrip()))]
    if not parts:
        raise InputError("it is empty. Give a formula such as 'x**2'.")
    used = {word for part in parts for word in _words(part["body"]) - {part["name"]}}
    results = [part for part in parts if not part["name"]] or [p for p in parts if p["name"] not in used]
    if len(results) != 1:
        raise InputError(
            f"it has {len(results)} results. All its parts but one must define a name that is used, other "
            "than x, y and z, as in 'r^2; r = x - 1'."
        )
    parts.remove(result := results[0])
    bodies: dict[str, str] = {}
    for part in parts:
        name = part["name"]
        if name in (*bodies, *variables, *parameters, *_arguments(result)):
            raise InputError(f"{quoted(name)} has a meaning already. Give its definition another name.")
        if _arguments(part):
            raise InputError(f"the definition of {quoted(name)} has arguments. Write that function out.")
        bodies[name] = part["body"]
    needs = {name: _words(body) & bodies.keys() for name, body in bodies.items()}
    try:
        bodies = {name: bodies[name] for name in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        raise InputError(f"{quoted(error.args[1][0])} is defined by itself. Rename one of the two.") from None

    names, body = [name for name in _arguments(result) if name not in parameters], result["body"]
    arguments = {name: name for name in names if name in variables}
    if result["handle"] or result["pattern"]:
        renamed, body = _by_position(names, body, variables, dim)
        if free := {*COORDINATES, "X", "Y", "Z"} & _words(" ".join([body, *bodies.values()])) - {*renamed}:
            raise InputError(
                f"{min(free)} is not one of its arguments. List it, and give each entry an index."
            )
        arguments = {name: name for name in arguments if name not in COORDINATES} | renamed
    return Script(bodies, body, arguments, dialect)


def _without_comments(text: str) -> tuple[str, Literal["usual", "matlab", "pinned"]]:
    code = re.sub(r"\(\*[^*]*\*\)|#.*|\.\.\..*(?=\n)", " ", text)
    if text.endswith(_PIN):
        return code, "pinned"
    matlab = re.search(_MATLAB, code)
    code = re.sub(r"(?:\A|(?<=;))(?:\s*%.*)+" + f"|%(?!{_MODULUS}).*" * bool(matlab), " ", code)
    for pattern, cause in (_AMBIGUOUS | (_AMBIGUOUS_IN_MATLAB if matlab else {})).items():
        if found := re.search(pattern, text if "#" in pattern else code):
            raise InputError(f"{quoted(found[0])} is ambiguous: {cause}.")
    return code, "matlab" if matlab else "usual"


def _words(body: str) -> set[str]:
    return set(re.findall(rf"{NUMBER}|({NAME})", body))


def _arguments(statement: re.Match[str]) -> list[str]:
    patterns = (statement["pattern"] or "").replace(",", " ").split()
    listed = statement["named"] or statement["lambda"] or statement["handle"] or ""
    return [name.removesuffix("_") for name in patterns] or re.findall(r"\w+", listed)


def _by_position(
    names: list[str], body: str, variables: tuple[str, ...], dim: int | None
) -> tuple[dict[str, str], str]:
    """The coordinate for each argument but time and controls. A lone one may be a vector: p(1), p(2)."""
    if names[:2] == ["u", "v"] and "u" in variables:
        raise InputError("u is the control here, so (u, v) is ambiguous. Call the coordinates x and y.")
    spatial = [name for name in names if name not in VARIABLES[3:] or names[:2] == [name, "v"] == ["u", "v"]]
    entry = rf"(?<![^\W\d]){spatial[0]}\(\s*(?::\s*,\s*)?([1-9])\s*(?:,\s*:\s*)?\)" if spatial else ""
    if len(spatial) == 1 and (indices := re.findall(entry, body)):
        body = re.sub(entry, rf"{spatial[0]}_\1", body)
        spatial = [f"{spatial[0]}_{index + 1}" for index in range(int(max(indices)))]
    elif len(spatial) < (dim or 0) and {name.lower() for name in spatial} - {*COORDINATES}:
        raise InputError(f"it has {len(spatial)} argument(s) for {dim} coordinates. List them all.")
    axes = dict(zip(spatial, COORDINATES[:dim], strict=False))
    if len(axes) < len(spatial) or any(name.lower() in {*COORDINATES} - {axes[name]} for name in axes):
        raise InputError(
            f"its arguments ({', '.join(spatial)}) do not match the coordinates "
            f"({', '.join(COORDINATES[:dim])}). List those in order, and give constants as parameters."
        )
    return axes, body

"""From a formula as people type it to a Python syntax tree, which is only ever read.

The text is cut into tokens, and each is checked and respelt. So Python's parser sees nothing but
numbers, operators, brackets, variables and known functions.
"""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from femhjb import landscapes
from femhjb.functions.formulas.operations import ALIASES, CONSTANTS, FUNCTIONS
from femhjb.functions.formulas.statements import NAME, NUMBER, RAISED, Script, script
from femhjb.support.errors import InputError
from femhjb.support.validation import VARIABLES, quoted, suggestion

__all__ = ["DECIMAL_COMMA", "MAX_NESTING", "MAX_TERMS", "TOO_LARGE", "parse"]

MAX_LENGTH = 100_000
MAX_NESTING = 100
MAX_TERMS = 2000
TOO_LARGE = (
    f"a formula may have {MAX_LENGTH:,} characters, {MAX_TERMS:,} terms in a row and {MAX_NESTING} levels "
    "of nesting. Shorten it, or pass a Python function."
)
DECIMAL_COMMA = "Write decimals with a point, as in 0.5."

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("−–—‐‑", "-")
    | dict.fromkeys("×·⋅∙∗", "*")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\u2061\u2062\ufeff", " ")
    | dict(zip("÷∕𝑥𝑦𝑧", "//xyz", strict=True))
    | {"≤": "<=", "≥": ">=", "≠": "!=", "π": " pi ", "√": " sqrt ", "∞": " inf "}
)
_LOWERED = str.maketrans(RAISED + "⁺⁻", "0123456789+-")
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\\\r?\n)
    |(?P<number>{NUMBER})
    |(?P<raised>[⁺⁻]?[{RAISED}]+)
    |(?P<name>(?:(?:np|numpy|math|sp|sympy|scipy|special)\.)*{NAME})
    |(?P<operator>\*\*|//|[<>=!~]=|&&|\.?[*/^]|[-+%<>&~!,])
    |(?P<opening>[(\[{{])|(?P<closing>[)\]}}])|(?P<bar>\|)|(?P<other>.)""",
    re.VERBOSE,
)
_SPELLINGS = {"^": "**", ".^": "**", ".*": "*", "./": "/", "&": "and", "&&": "and", "~=": "!=", "!": "~"}
_MATHEMATICA = re.compile(r"(?:Log|ArcTan)\s*\[|Piecewise\s*\[\s*\{\s*\{")  # with other arguments than ours
_KEYWORDS = ("and", "or", "not", "if", "else")
_CLOSING = {"(": ")", "[": "]", "{": "}", "|": "|"}
_ADVICE = {
    "=": "Give the right-hand side alone, or write == for a comparison.",
    ".": "The only prefixes are np., numpy., math., sympy. and scipy.special., and there are no attributes.",
    "\\": "LaTeX commands are not read: write sin(x), not \\sin x.",
}


def parse(
    text: str, variables: tuple[str, ...], parameters: Mapping[str, float], dim: int | None
) -> tuple[list[ast.expr], frozenset[str]]:
    """The trees of the definitions and, last, of the result; and the variables that are named.

    Numbers stand in the place of parameters and constants, and ``_0``, ``_1``, ... for the earlier trees.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(TOO_LARGE)
    parts = script(text.translate(_TYPOGRAPHY), variables, parameters, dim)
    reader = _Reader(parts, variables, parameters)
    try:
        trees = [
            ast.parse(reader.read(body), mode="eval") for body in (*parts.definitions.values(), parts.result)
        ]
        return [tree.body for tree in trees], frozenset(reader.named)
    except SyntaxError:
        bars = " A bar after a comparison means 'or': write abs(x) there." * ("|" in text)
        raise InputError(f"an operator or a comma lacks a value. Complete the formula.{bars}") from None
    except (RecursionError, MemoryError):
        raise InputError(TOO_LARGE) from None


@dataclass
class _Bracket:
    """An open bracket, and what has come before inside it."""

    closing: str
    function: str = ""
    spaced: bool = False
    dividing: bool = False
    raising: bool = False
    exponent: bool = False


class _Reader:
    """Respells the tokens one by one, and puts in the * that people leave out."""

    def __init__(self, parts: Script, variables: tuple[str, ...], parameters: Mapping[str, float]) -> None:
        self.dialect, self.variables, self.parameters = parts.dialect, variables, parameters
        self.local = parts.arguments | {name: f"_{index}" for index, name in enumerate(parts.definitions)}
        self.named = set(parts.arguments.values())

    def read(self, text: str) -> str:
        self.text = text
        self.words: list[str] = []
        self.brackets = [_Bracket("")]
        self.last = "operator"  # the kind of the token before
        self.start = self.end = 0  # of this token, and of the one before
        self.compared = False
        for token in _TOKEN.finditer(text):
            if token.lastgroup != "space":
                self.start = token.start()
                self.last = self._take(token.lastgroup, token[0])
                self.end = token.end()
        if not self.words:
            raise InputError("it is empty. Give a formula such as 'x**2'.")
        if self.last == "function":
            raise self._bare_function()
        if len(self.brackets) > 1:
            raise InputError(f"a closing {self.brackets[-1].closing!r} is missing. Balance the brackets.")
        return " ".join(self.words)

    def _take(self, kind: str | None, token: str) -> str:
        if self.last == "function" and kind != "opening":
            raise self._bare_function()
        match kind:
            case "name" if token not in _KEYWORDS:
                return self._name(token)
            case "operator" | "name":
                return self._operator(_SPELLINGS.get(token, token))
            case "number":
                return self._number(token.replace("*^", "e"))
            case "raised":
                self.words += ["**", f"({float(token.translate(_LOWERED))})"]
                return "raised"
            case "opening":
                return self._open(token)
            case "closing":
                return self._close(token)
            case "bar":
                return self._bar()
        advice = _ADVICE.get(token, "Use numbers, variables, + - * / ^, brackets and the usual functions.")
        raise self._error(f"{token!r} has no meaning", advice)

    def _error(self, cause: str, remedy: str) -> InputError:
        return InputError(
            f"{cause} at {quoted(self.text[max(0, self.start - 8) : self.start + 8])}. {remedy}"
        )

    def _bare_function(self) -> InputError:
        name = re.findall(NAME, self.text[: self.end])[-1]
        return self._error(
            f"{name} lacks its brackets", f"Write {name}(x), or give a parameter of that name."
        )

    def _number(self, token: str) -> str:
        if self.last != "operator":
            raise self._error("an operator is missing before a number", "Write * or ^ there.")
        if math.isinf(float(token)):
            raise self._error("a number is too large", "The largest is about 1e308.")
        self.words.append(repr(float(token)))
        return "number"

    def _name(self, token: str) -> str:
        plain = token.rpartition(".")[2].lower()
        variable = plain if token in ("X", "Y", "Z") else token
        value = self.parameters.get(token, CONSTANTS.get(plain))
        called = plain in FUNCTIONS and self.text.startswith("(", self.start + len(token))
        if token in self.local and not called:
            kind, word = "variable", self.local[token]
        elif value is not None:
            kind, word = "constant", f"({value!r})".replace("inf", "1e999")
        elif variable in self.variables:
            kind, word = "variable", variable
            self.named.add(variable)
        elif self.dialect != "pinned" and _MATHEMATICA.match(self.text, self.start):
            kind, word = "function", token
        elif plain in FUNCTIONS:
            kind, word = "function", ALIASES.get(plain, plain)
        else:
            raise InputError(self._unknown(token))
        self._multiply()
        self.words.append(word)
        return kind

    def _unknown(self, name: str) -> str:
        if name.islower() and name in landscapes.__all__:
            return f"{name} is a named landscape. Pass femhjb.landscapes.{name}, without quotes."
        variables, values = ", ".join(self.variables), {*self.variables, *self.parameters, *self.local, "pi"}
        products = [a for a in sorted(values) if name.startswith(a) and name[len(a) :] in values | FUNCTIONS]
        if name in VARIABLES:
            return f"{name} is not a variable here. Use only {variables}."
        if re.fullmatch(r"[xyzXYZ]_?[0-9₀-₉]", name):
            advice = " The coordinates are x, y and z, and a power is written x^2."
        elif self.words[-1:] in (["//"], ["%"]):
            advice = f" {self.words[-1]} is an operator here, and a comment starts with #."
        elif products:
            advice = f" For a product write {products[0]}*{name[len(products[0]) :]}."
        elif self.text[self.start + len(name) :].lstrip().startswith("("):
            advice = suggestion(name, FUNCTIONS) or " Write it out, or pass a Python function."
            return f"there is no function {quoted(name)}.{advice}"
        else:
            advice = suggestion(name, values | FUNCTIONS)
        return (
            f"the name {quoted(name)} is not known.{advice} The variables are {variables}; "
            f"a constant needs a value, as in parameters={{{quoted(name)}: 1.0}}."
        )

    def _operator(self, word: str) -> str:
        bracket = self.brackets[-1]
        if word == ",":
            self._check_comma()
        if word == "**":  # x^2y is x²·y to everyone, while e^2x and x^-2y are not so clear
            if bracket.exponent and self.dialect == "matlab":
                raise self._error("a^b^c is ambiguous in MATLAB's notation", "Write (a^b)^c or a^(b^c).")
            bracket.exponent = True
            after = self.text[self.start : self.start + 9].lstrip(".*^ ")
            bracket.raising = not (self.last in ("variable", "closing") and after[:1].isdigit())
        elif self.last != "operator":
            bracket.dividing, bracket.raising, bracket.exponent = word in ("/", "//", "%"), False, False
        self.compared |= word[0] in "<>=!"
        self.words.append(word)
        return "operator"

    def _check_comma(self) -> None:
        """Refuse a comma that may be a decimal one, where the count of arguments would not give it away."""
        bracket, around = self.brackets[-1], self.text[self.start - 1 : self.start + 2]
        doubtful = bracket.function in ("log", "logical_and", "logical_or") or (
            bracket.function in ("min", "max") and bracket.spaced
        )
        if len(self.brackets) == 1 or (doubtful and re.match(r"\d,\d", around)):
            raise self._error("a comma is out of place", f"{DECIMAL_COMMA} Put a space between arguments.")
        bracket.spaced |= around.endswith(" ")

    def _multiply(self) -> None:
        """Before a value: if another has just ended, their product is meant."""
        if self.last == "operator":
            return
        if self.brackets[-1].dividing:
            raise self._error("a product after / is ambiguous", "For 1/2x write 1/(2*x) or (1/2)*x.")
        if self.brackets[-1].raising:
            raise self._error("a product after ^ is ambiguous", "For e^2x write e^(2*x) or (e^2)*x.")
        if self.last == "bar" or "\n" in self.text[self.end : self.start]:
            raise self._error("an operator is missing", "Write one, such as + or *.")
        self.words.append("*")

    def _open(self, token: str) -> str:
        if self.last == "variable" and re.match(r"\[|\(\s*\d\s*\)", self.text[self.start : self.start + 9]):
            raise self._error("a variable has an index", "The coordinates are called x, y and z.")
        if self.last != "function":
            self._multiply()
        if len(self.brackets) > MAX_NESTING:
            raise InputError(TOO_LARGE)
        self.brackets.append(_Bracket(_CLOSING[token], self.words[-1] if self.last == "function" else ""))
        self.words.append("abs(" if token == "|" else "(")
        return "operator"

    def _close(self, token: str) -> str:
        if self.brackets.pop().closing != token:
            raise self._error(f"{token!r} closes no bracket", "Balance the brackets.")
        self.words.append(")")
        return "bar" if token == "|" else "closing"

    def _bar(self) -> str:
        """A bar closes an absolute value, joins two conditions (once or doubled), or opens one."""
        if self.words[-1:] == ["or"] and self.text[self.start - 1] == "|":
            return "operator"
        if self.last != "operator" and self.brackets[-1].closing == "|":
            return self._close("|")
        if self.last != "operator" and self.compared:
            return self._operator("or")
        return self._open("|")

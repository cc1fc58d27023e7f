"""A formula as a graph of operations, in which equal parts are shared and constant parts worked out."""

import ast
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from femhjb.functions.formulas.operations import CONDITIONS, CONSTANTS, DEFINITIONS, OPERATIONS
from femhjb.functions.formulas.text import DECIMAL_COMMA, MAX_NESTING, MAX_TERMS, TOO_LARGE
from femhjb.support.errors import InputError

__all__ = ["Graph", "Node", "Term", "ancestors"]

_LARGEST_PRODUCT = 64  # np.power is slower than multiplying, up to this exponent
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
}


class Node:
    """An operation on earlier nodes and numbers or, with no arguments, the variable of that name."""

    __slots__ = ("arguments", "exponential", "name", "order")
    __match_args__ = ("name", "arguments")

    def __init__(self, name: str, arguments: tuple["Term", ...], order: int) -> None:
        self.name, self.arguments, self.order = name, arguments, order
        self.exponential: bool = name in ("exp", "cosh") or (
            name in ("add", "multiply", "divide", "square")
            and all(a.exponential if isinstance(a, Node) else a > 0 for a in arguments)
        )
        """Whether it is made of exponentials, so that its logarithm can be had without forming it."""


Term = Node | float


def ancestors(terms: Iterable[Term], leaves: tuple[str, ...] = ()) -> list[Node]:
    """The nodes that ``terms`` need, each after its arguments. The search ends at ``leaves``."""
    found, pending = set(), list(terms)
    while pending:
        term = pending.pop()
        if isinstance(term, Node) and term not in found:
            found.add(term)
            pending += () if term.name in leaves else term.arguments
    return sorted(found, key=lambda node: node.order)


@functools.cache
def _rule_tree(rule: str) -> ast.expr:
    return ast.parse(rule, mode="eval").body


class Graph:
    """Makes nodes, each distinct one once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[str, tuple[Term, ...]], Node] = {}

    def node(self, name: str, *arguments: Term) -> Node:
        """The node as it is asked for, unsimplified."""
        key = name, arguments
        if key not in self._nodes:
            self._nodes[key] = Node(name, arguments, len(self._nodes))
        return self._nodes[key]

    def apply(self, name: str, *arguments: Term) -> Term:
        """A function of the language, in the form that is cheapest and safest to evaluate."""
        if rule := DEFINITIONS.get((name, len(arguments))):
            return self.rule(rule, arguments)
        if name in ("min", "max", "hypot", "logical_and", "logical_or") and len(arguments) > 2:
            return functools.reduce(functools.partial(self.apply, name), arguments)
        if name not in OPERATIONS or len(arguments) != len(OPERATIONS[name].partials):
            raise InputError(f"{name} does not take {len(arguments)} argument(s). {DECIMAL_COMMA}")
        if name.startswith("logical") and not all(map(_is_condition, arguments)):
            raise InputError("and, or, &, | and ~ apply to comparisons. Write (x > 0) & (y > 0), or abs(x).")
        if Node not in map(type, arguments):
            return _constant(name, arguments)
        return self._simplified(name, arguments)

    def _simplified(self, name: str, arguments: tuple[Term, ...]) -> Term:
        call: tuple[Any, ...] = (name, *arguments)
        match call:
            case ("multiply", 1, a) | ("multiply" | "divide", a, 1):
                return a
            case ("add", 0, a) | ("add" | "subtract", a, 0):
                return a
            case "multiply", Node() as a, float(b):
                return self._simplified(name, (b, a))
            case "multiply", float(a), Node("multiply", (-1, b)):
                return self._simplified(name, (-a, b))
            case "power", Node() as a, float(b) if abs(b) <= _LARGEST_PRODUCT and (2 * b).is_integer():
                return self._power(a, b)
            case "power", float(a), b if a > 0:
                return self.apply("exp", self.apply("multiply", math.log(a), b))
            case "square", Node("abs", (a,)):
                return self.node("square", a)
            case "sqrt", Node("square", (a,)):
                return self.node("abs", a)
            case "log", Node(exponential=True) as a:
                return self._logarithm(a)
            case "log1p", Node(exponential=True) as a:
                return self.apply("logaddexp", 0.0, self._logarithm(a))
            case "where", float(condition), a, b:
                return a if condition else b
        return self.node(name, *arguments)

    def _power(self, base: Node, exponent: float) -> Term:
        if exponent < 0:
            return self.apply("divide", 1.0, self._power(base, -exponent))
        if exponent < 1:
            return self.apply("sqrt", base) if exponent else 1.0
        if exponent % 2 == 0:
            return self.apply("square", self._power(base, exponent / 2))
        return self.apply("multiply", self._power(base, exponent - 1), base)

    def _logarithm(self, root: Node) -> Term:
        """The logarithm of sums and products of exponentials, which themselves may overflow or vanish."""
        rules = {"add": "logaddexp(a, b)", "multiply": "a + b", "divide": "a - b", "square": "2*a"}
        logs: dict[Node, Term] = {}
        for node in ancestors([root], leaves=("exp", "cosh")):
            if node.name in rules:
                parts = [logs[a] if isinstance(a, Node) else math.log(a) for a in node.arguments]
                logs[node] = self.rule(rules[node.name], parts)
            else:
                logs[node] = self.rule("a" if node.name == "exp" else "logcosh(a)", node.arguments)
        return logs[root]

    def rule(self, rule: str, arguments: Iterable[Term], result: Term = math.nan) -> Term:
        """One of the rules in ``operations``, for these arguments."""
        return self.read(_rule_tree(rule), dict(zip("abc", arguments, strict=False), r=result, **CONSTANTS))

    def read(self, tree: ast.expr, names: Mapping[str, Term], depth: int = 0) -> Term:
        """The term for a syntax tree. Only the constructs listed here have a meaning."""
        if depth > MAX_NESTING:
            raise InputError(TOO_LARGE)
        read = functools.partial(self.read, names=names, depth=depth + 1)
        match tree:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.BinOp():
                chain = []  # a long sum leans to the left, too far for recursion
                while isinstance(tree, ast.BinOp):
                    chain.append(tree)
                    tree = tree.left
                if len(chain) > MAX_TERMS:
                    raise InputError(TOO_LARGE)
                term = read(tree)
                for link in reversed(chain):
                    term = self.apply(_OPERATORS[type(link.op)], term, read(link.right))
                return term
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self.apply("multiply", -1.0 if isinstance(sign, ast.USub) else 1.0, read(operand))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.apply("logical_not", read(operand))
            case ast.BoolOp(operator, values):
                return self.apply(_OPERATORS[type(operator)], *map(read, values))
            case ast.Compare(first, operators, others):
                sides = [read(side) for side in (first, *others)]
                tests = [
                    self.apply(_OPERATORS[type(op)], *sides[i : i + 2]) for i, op in enumerate(operators)
                ]
                return self.apply("logical_and", *tests) if len(tests) > 1 else tests[0]
            case ast.IfExp(condition, a, b):
                return self.apply("where", read(condition), read(a), read(b))
            case ast.Call(ast.Name("Piecewise"), [ast.Tuple([row, *_]) as table, *rest]) if len(rest) < 2:
                rows = table.elts if isinstance(row, ast.Tuple) else [table]  # Mathematica's, with a default
                default = ast.Tuple([rest[0] if rest else ast.Constant(0), ast.Constant(1)])
                return read(ast.Call(ast.Name("piecewise"), [*rows, default], []))
            case ast.Call(ast.Name("piecewise"), pieces, []):
                term = math.nan
                for piece in reversed(pieces):
                    pair = [read(part) for part in piece.elts] if isinstance(piece, ast.Tuple) else []
                    if len(pair) != 2 or not _is_condition(pair[1]):
                        raise InputError("write Piecewise((value, condition), ..., (value, True)).")
                    term = self.apply("where", pair[1], pair[0], term)
                return term
            case ast.Call(ast.Name("min" | "max" as name), [ast.Tuple(arguments)], []):
                return self.apply(name, *map(read, arguments))
            case ast.Call(ast.Name("clip"), [inner, ast.Tuple(ends)], []):
                return self.apply("clip", *map(read, (inner, *ends)))
            case ast.Call(ast.Name(name), arguments, []):
                return self.apply(name, *map(read, arguments))
            case ast.Tuple([_, *_]):
                raise InputError(f"a comma is out of place. {DECIMAL_COMMA}")
        raise InputError("an operator or a bracket lacks a value. Complete the formula.")


def _is_condition(term: Term) -> bool:
    if isinstance(term, Node):
        return term.name in CONDITIONS
    return term in (0, 1)


def _constant(name: str, arguments: tuple[Term, ...]) -> float:
    with np.errstate(all="ignore"):
        value = float(OPERATIONS[name].evaluate(*arguments))
    if not math.isfinite(value) and np.isfinite(np.array(arguments)).all():
        raise InputError(f"its part {name}({', '.join(f'{a:g}' for a in arguments)}) is not a finite number.")
    return value

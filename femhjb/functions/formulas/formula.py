"""Evaluating a formula, its exact gradient, its bounds and its switches with NumPy."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from femhjb.functions.formulas.graph import Graph, Node, Term, ancestors
from femhjb.functions.formulas.intervals import Bounds, enclosure, flattened, may_be_sharp
from femhjb.functions.formulas.operations import OPERATIONS
from femhjb.functions.formulas.squares import completed_squares
from femhjb.functions.formulas.text import parse
from femhjb.support.arrays import Array
from femhjb.support.validation import COORDINATES

__all__ = ["Expression", "Formula", "sympy_as_text"]

_BLOCK = 8192  # points at a time, so that intermediate results stay in the cache


def sympy_as_text(source: Any) -> Any:
    """A sympy expression as a formula, with no digit lost. Anything else is returned as it is."""
    sympy = sys.modules.get("sympy")
    if sympy is None or not isinstance(source, sympy.Basic) or hasattr(source, "shape"):
        return source
    longer = {number: sympy.Float(number, 17) for number in source.atoms(sympy.Float)}
    return str(source.xreplace(longer | {sympy.E: sympy.Symbol("math.e")}))  # E may name a parameter


class Expression:
    """The term ``root`` of a graph, as a function of the ``variables``."""

    def __init__(self, graph: Graph, root: Term, variables: frozenset[str]) -> None:
        self._graph, self.root, self.variables = graph, root, variables
        self._value = _Program([root])

    def __call__(self, values: Mapping[str, Array]) -> Array:
        """The value for arrays of the variables. It is broadcast only as far as the formula demands."""
        return self._value.run(values)[0]

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The value ``(n,)`` and the gradient ``(dim, n)`` at points ``(dim, n)``."""
        result = self._gradient.at(points, 1 + len(points))
        if not np.isfinite(result).all():
            again = np.isfinite(result[0]) & ~np.isfinite(result).all(axis=0)
            result[:, again] = self._careful_gradient.at(points[:, again], len(result))
        return result[0], result[1:]

    def switches(self, points: Array) -> Array:
        """The side ``(m, n)`` of each kink or jump on which the points ``(dim, n)`` lie."""
        return self._switches.at(points, len(self._switches.outputs)) != 0

    def bounds(self, ranges: Mapping[str, Bounds]) -> Bounds:
        """Bounds on the value for ranges of the variables."""
        return self._bounds[0].run(ranges)[0]

    @np.errstate(all="ignore")
    def blind_bounds(self, ranges: Mapping[str, Bounds]) -> tuple[Array, Array]:
        """The lower bound, and how much of the range between the bounds may pass between a few samples."""
        lower, upper = self.bounds(ranges)
        low, high = self._bounds[1].run(ranges)[0] if self.sharp_variables else (lower, upper)
        return lower, np.fmax(np.fmax(upper - high, low - lower), 0.0)

    @functools.cached_property
    def sharp_variables(self) -> frozenset[str]:
        """The variables in which it is no polynomial."""
        sharp = [node for node in ancestors([self.root]) if may_be_sharp(node)]
        return frozenset(node.name for node in ancestors(sharp) if not node.arguments)

    def margins(self, kinds: tuple[str, ...] = ("less", "less_equal")) -> dict[Node, "Expression"]:
        """For each such comparison in it, the difference of the sides that is positive where it holds."""
        return {
            node: Expression(self._graph, self._graph.rule("b - a", node.arguments), self.variables)
            for node in ancestors([self.root])
            if node.name in kinds
        }

    def parts(self) -> list["Expression"]:
        """Its largest parts that hold no inequality."""
        mixed: set[Term] = set()
        found: list[Term] = [self.root]
        for node in ancestors([self.root]):
            if node.name in ("less", "less_equal") or mixed.intersection(node.arguments):
                mixed.add(node)
                found += node.arguments
        return [
            Expression(self._graph, term, self.variables)
            for term in dict.fromkeys(found)
            if term not in mixed
        ]

    @functools.cached_property
    def _bounds(self) -> list["_Program"]:
        root = completed_squares(self.root)
        return [_Program([root], rule=rule) for rule in (enclosure, flattened)]

    @functools.cached_property
    def _gradient(self) -> "_Program":
        return _Program(_differentiate(self.root))

    @functools.cached_property
    def _careful_gradient(self) -> "_Program":
        """Takes 0·∞ for 0 in the chain rule, as at the tip of sqrt(x² + y²)."""
        return _Program(_differentiate(self.root), lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b))

    @functools.cached_property
    def _switches(self) -> "_Program":
        spatial: set[Node] = set()
        conditions = []
        for node in ancestors([self.root]):
            inputs = [a for a in node.arguments if isinstance(a, Node)]
            if node.name in COORDINATES or (inputs and spatial.issuperset(inputs)):
                spatial.add(node)
                if inputs and (rule := OPERATIONS[node.name].switch):
                    conditions.append(self._graph.rule(rule, node.arguments, node))
        return _Program([term for term in dict.fromkeys(conditions) if isinstance(term, Node)])


class Formula(Expression):
    """A parsed formula. Raises ``InputError`` with the cause if the text is not one."""

    def __init__(
        self, text: str, variables: tuple[str, ...], parameters: Mapping[str, float], dim: int | None = None
    ) -> None:
        self._arguments = text, variables, parameters, dim
        graph, (trees, named) = Graph(), parse(*self._arguments)
        terms: dict[str, Term] = {name: graph.node(name) for name in variables}
        for index, tree in enumerate(trees):
            terms[f"_{index}"] = root = graph.read(tree, terms)
        super().__init__(graph, root, named)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, self._arguments


class _Program:
    """The operations that some terms need, in order. Each result is dropped after its last use.

    With a ``rule``, which takes an operation's name and arguments, it works on intervals.
    """

    def __init__(
        self,
        outputs: Sequence[Term],
        chain: Callable[..., Array] = np.multiply,
        rule: Callable[..., Bounds] | None = None,
    ) -> None:
        nodes = ancestors(outputs)
        terms = list(dict.fromkeys([*nodes, *outputs, *(a for node in nodes for a in node.arguments)]))
        slot = {term: index for index, term in enumerate(terms)}
        self.outputs = [slot[term] for term in outputs]
        self._memory: list[Any] = [
            None if isinstance(term, Node) else (term, term) if rule else term for term in terms
        ]
        self._inputs = [(slot[node], node.name) for node in nodes if not node.arguments]
        self._steps = []
        needed = set(self.outputs)
        for node in reversed(nodes):
            if sources := [slot[a] for a in node.arguments]:
                evaluate = chain if node.name == "chain" else OPERATIONS[node.name].evaluate
                step = functools.partial(rule, node.name) if rule else evaluate
                self._steps.append((slot[node], step, sources, set(sources) - needed))
                needed.update(sources)
        self._steps.reverse()

    def run(self, values: Mapping[str, Any]) -> list[Any]:
        memory = self._memory.copy()
        for target, name in self._inputs:
            memory[target] = values[name]
        with np.errstate(all="ignore"):
            for target, evaluate, sources, spent in self._steps:
                memory[target] = evaluate(*map(memory.__getitem__, sources))
                for index in spent:
                    memory[index] = None
        return [memory[index] for index in self.outputs]

    def at(self, points: Array, rows: int) -> Array:
        """The first ``rows`` outputs at points ``(dim, n)``."""
        result = np.empty((rows, points.shape[1]))
        for start in range(0, points.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            outputs = self.run(dict(zip(COORDINATES, points[:, block], strict=False)))
            for row in range(rows):
                result[row, block] = outputs[row]
        return result


def _differentiate(root: Term) -> list[Term]:
    """The term and its derivatives by x, y and z, by the forward chain rule.

    They are made in a new graph, each derivative just after its node, so that few arrays live at once.
    """
    graph = Graph()
    copies: dict[Term, Term] = {}
    slopes: dict[Term, list[Term]] = {}
    flat: list[Term] = [0.0] * len(COORDINATES)
    for node in ancestors([root]):
        arguments = [copies.get(a, a) for a in node.arguments]
        inner = [slopes.get(a, flat) for a in node.arguments]
        copies[node] = graph.node(node.name, *arguments)
        total: list[Term] = [float(node.name == name) for name in COORDINATES]
        slopes[node] = total
        if node.name == "where":  # selects, since the other branch may be NaN
            total[:] = [
                a if a == b else graph.node("where", arguments[0], a, b)
                for _, a, b in zip(*inner, strict=True)
            ]
        elif arguments:
            for rule, slope in zip(OPERATIONS[node.name].partials, inner, strict=True):
                if slope != flat:
                    partial = graph.rule(rule, arguments, copies[node])
                    total[:] = [
                        _sum(graph, a, _product(graph, partial, b)) for a, b in zip(total, slope, strict=True)
                    ]
    return [copies.get(root, root), *slopes.get(root, flat)]


def _factors(term: Term) -> tuple[float, Term]:
    """A constant factor, and the rest."""
    match term:
        case Node("multiply", (float(factor), rest)):
            return factor, rest
        case Node():
            return 1.0, term
    return term, 1.0


def _product(graph: Graph, left: Term, right: Term) -> Term:
    """A product in the chain rule. Constant factors move to the front, where they merge."""
    (c, a), (d, b) = _factors(left), _factors(right)
    if c == 0 or d == 0:
        return 0.0
    return graph.apply("multiply", c * d, a if b == 1 else b if a == 1 else graph.node("chain", a, b))


def _sum(graph: Graph, left: Term, right: Term) -> Term:
    if left == 0 or right == 0:
        return left or right
    (c, a), (d, b) = _factors(left), _factors(right)
    if a == b:
        return _product(graph, c + d, a)
    if abs(c) == abs(d):
        return _product(graph, c, graph.apply("add" if c == d else "subtract", a, b))
    return graph.apply("add", left, right)

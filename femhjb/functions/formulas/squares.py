"""A formula with its quadratic parts written as sums of squares, on which interval bounds are close.

Intervals take the terms of x² − 1.9xy + y² for independent, and cannot tell that it is positive.
They can for q = q₀ + Σ λᵢ (vᵢ·x − mᵢ)², where λᵢ and vᵢ are the eigenvalues and eigenvectors of its matrix.
"""

from functools import partial, reduce

import numpy as np

from femhjb.functions.formulas.graph import Graph, Node, Term, ancestors
from femhjb.support.arrays import Array
from femhjb.support.validation import COORDINATES

__all__ = ["completed_squares"]

_BASIS = np.eye(1 + len(COORDINATES))  # a quadratic is (1, x)ᵀ Q (1, x), with a symmetric Q
_SINGULAR = 1e-9  # of the largest eigenvalue: below it, mᵢ is so large that rounding spoils q₀


def completed_squares(root: Term) -> Term:
    """The same function in a new graph. What is a sum of squares already keeps its form."""
    graph, copies, forms, loose = Graph(), dict[Term, Term](), dict[Term, Array](), set[Term]()
    for node in ancestors([root]):
        copies[node] = graph.node(node.name, *(copies.get(a, a) for a in node.arguments))
        parts = [forms.get(a) if isinstance(a, Node) else np.diag([a, 0, 0, 0]) for a in node.arguments]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or (form := _form(node, known)) is None or not np.isfinite(form).all():
            continue
        forms[node], degrees = form, sorted(map(_degree, known))
        mixed = degrees == [1, 2] or (node.name == "multiply" and degrees == [1, 1])
        if _degree(form) == 2 and (mixed or loose.intersection(node.arguments)):
            loose.add(node)
            copies[node] = _squares(graph, form) or copies[node]
    return copies.get(root, root)


def _degree(form: Array) -> int:
    return 2 if form[1:, 1:].any() else int(form[0, 1:].any())


@np.errstate(all="ignore")
def _form(node: Node, parts: list[Array]) -> Array | None:
    """Q of an operation on quadratics, if the result is one."""
    match node.name, *map(_degree, parts):
        case (name,) if name in COORDINATES:
            product = np.outer(_BASIS[0], _BASIS[1 + COORDINATES.index(name)])
        case "add" | "subtract", _, _:
            return parts[0] + parts[1] * (1 if node.name == "add" else -1)
        case "multiply", 0, _:
            return parts[0][0, 0] * parts[1]
        case "divide", _, 0:
            return parts[0] / parts[1][0, 0]
        case ("multiply", 1, 1) | ("square", 1):
            product = np.outer(*(part[0] * (2 - _BASIS[0]) for part in (parts[0], parts[-1])))
        case _:
            return None
    return (product + product.T) / 2


def _squares(graph: Graph, form: Array) -> Term | None:
    used = 1 + np.flatnonzero(form[1:].any(axis=1))
    values, vectors = np.linalg.eigh(form[np.ix_(used, used)])
    if abs(values).min() < _SINGULAR * abs(values).max():
        return None
    add, shifts = partial(graph.apply, "add"), form[0, used] @ vectors / values
    axes = [graph.node(COORDINATES[index - 1]) for index in used]
    total: Term = float(form[0, 0] - values @ shifts**2)
    for value, vector, shift in zip(values.tolist(), vectors.T.tolist(), shifts.tolist(), strict=True):
        terms = [graph.apply("multiply", c, axis) for c, axis in zip(vector, axes, strict=True) if c]
        total = add(total, graph.rule("a * b**2", (value, reduce(add, terms, shift))))
    return total

"""The shape of the package: imports point down the layers, and each module says what it is and offers."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import femhjb

LAYERS = [
    {"support", "tuning"},
    {"mesh", "functions", "landscapes"},
    {"fem", "survey"},
    {"problems"},
    {"domain", "plotting"},
    {"hjb"},
    {"diffusion", "paths"},
    {"adaptive", "density"},
    {"estimators", "result"},
    {"value_function", "saving"},
    {"solution"},
    {"solver"},
    {"evaluation"},
    {"loading"},
    {"studies"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer}
ROOT = Path(femhjb.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in ROOT.rglob("*.py")
}


def height(module):
    return HEIGHTS[f"{module}.__init__".split(".")[1]]


def imported(nodes):
    """The package's modules that these statements import."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in TREES)
        elif isinstance(node, ast.ImportFrom) and node.module in TREES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


def test_no_import_points_up_even_inside_a_function():
    pairs = [(module, target) for module, tree in TREES.items() for target in imported(ast.walk(tree))]
    assert pairs
    assert [(module, target) for module, target in pairs if height(target) > height(module)] == []


def test_imports_form_no_cycle_even_inside_functions_or_for_type_checking():
    graph = {module: set(imported(ast.walk(tree))) for module, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)


def test_imports_are_absolute():
    nodes = [(module, node) for module, tree in TREES.items() for node in ast.walk(tree)]
    assert [module for module, node in nodes if isinstance(node, ast.ImportFrom) and node.level] == []


def test_every_module_has_a_docstring():
    assert [module for module, tree in TREES.items() if not ast.get_docstring(tree)] == []


def test_every_module_with_code_lists_its_exports():
    def lists_exports(tree):
        return any(ast.unparse(node).startswith("__all__") for node in tree.body)

    unlisted = [module for module, tree in TREES.items() if len(tree.body) > 1 and not lists_exports(tree)]
    assert set(unlisted) <= {"femhjb.__main__"}

"""Imports point down the list in docs/architecture.md, and form no cycle.

Every import statement counts, including those inside functions and under `TYPE_CHECKING`.
"""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from exemplax.models.registry import FAMILIES

ROOT = Path(__file__).parents[1]
LAYERS = [
    "launch",
    "research",
    "train/__init__",
    "train/api",
    "train/runner",
    "train/exporting",
    "train/tasks/translation",
    "train/tasks/text",
    "train/tasks/vectors",
    "train/tasks/images",
    "train/tasks/custom",
    "train/tasks",
    "train/pretrained",
    "train/engine",
    "train/report",
    "train/metrics",
    "train/storage",
    "train/data",
    "train/config",
    "train/common",
    "models",
    "models/text",
    "models/vision",
    "models/layers",
    "models/kernels",
]
WITHOUT_JAX = ["train/report", "train/metrics", "train/storage", "train/data", "train/config"]
FORBIDDEN_IMPORTS = {
    **dict.fromkeys([*WITHOUT_JAX, "train/common"], ("jax", "flax", "optax", "orbax")),
    "models/text": ("os", "pathlib", "optax", "orbax", "models/vision"),
    "models/vision": ("os", "pathlib", "optax", "orbax"),
}
MAY_NAME_FAMILIES = ("models", "train/pretrained/families", "research/benchmarks")


def is_within(module, package):
    return f"{module}/".startswith(f"{package}/")


def find_module(dotted_name):
    """Return the path of the longest prefix of `dotted_name` that is a module, without `.py`."""
    package, *parts = dotted_name.split(".")
    if package != "exemplax":
        return package
    while parts:
        for candidate in ("/".join(parts), "/".join([*parts, "__init__"])):
            if (ROOT / f"{candidate}.py").exists():
                return candidate
        parts.pop()
    raise AssertionError(f"{dotted_name} is not a module")


def iter_imports(module, tree):
    package = ".".join(["exemplax", *module.split("/")[:-1]])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (find_module(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (find_module(f"{base}.{alias.name}") for alias in node.names)


def get_layer_index(module):
    return LAYERS.index(max((layer for layer in LAYERS if is_within(module, layer)), key=len))


@pytest.fixture(scope="module")
def syntax_trees():
    packages = ("launch", "research", "train", "models")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    return {
        file.relative_to(ROOT).with_suffix("").as_posix(): ast.parse(file.read_bytes())
        for file in files
    }


@pytest.fixture(scope="module")
def import_graph(syntax_trees):
    graph = {module: set(iter_imports(module, tree)) for module, tree in syntax_trees.items()}
    assert "train/engine/step" in graph["train/engine/loop"]
    return graph


def test_imports_follow_layer_order(import_graph):
    upward_imports = [
        (module, imported)
        for module, imports in import_graph.items()
        for imported in imports & import_graph.keys()
        if get_layer_index(imported) < get_layer_index(module)
    ]
    assert not upward_imports


def test_imports_have_no_cycle(import_graph):
    assert set(TopologicalSorter(import_graph).static_order()) >= import_graph.keys()


@pytest.mark.parametrize("package", FORBIDDEN_IMPORTS)
def test_package_avoids_forbidden_imports(package, import_graph):
    violations = [
        (module, imported)
        for module, imports in import_graph.items()
        for imported in imports
        if is_within(module, package)
        and any(is_within(imported, name) for name in FORBIDDEN_IMPORTS[package])
    ]
    assert not violations


def test_architecture_page_lists_layers_in_order():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    listed = re.findall(r"(?m)^((?:launch|research|train|models)\S*?)(?:/|\.py) ", page)
    assert listed == [layer for layer in LAYERS if layer != "train/__init__"]


def test_only_registries_and_converters_name_families(syntax_trees):
    mentions = [
        (module, node.value)
        for module, tree in syntax_trees.items()
        if not any(is_within(module, package) for package in MAY_NAME_FAMILIES)
        and not module.endswith("/registry")
        for comparison in ast.walk(tree)
        if isinstance(comparison, ast.Compare | ast.Dict | ast.MatchValue)
        for node in ast.walk(comparison)
        if isinstance(node, ast.Constant) and node.value in FAMILIES
    ]
    assert not mentions

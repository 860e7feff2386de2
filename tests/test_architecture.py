import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "gearjax"
# A module may import from its own layer and from those before it.
LAYERS = [
    "errors runtime",
    "config signal",
    "data io datasets models",
    "inputs",
    "training",
    "evaluation",
    "runs",
    "report diagnosis",
    "experiment",
    "main predict",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gearjax"):
            yield from (f"{node.module}.{x.name}".split(".")[1] for x in node.names)


def test_imports_go_one_way():
    graph = {name: set() for name in DEPTH}
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        name = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        name = "main" if file.name == "__main__.py" else name  # a command, wherever it lies
        graph[name] |= set(imported(file)) - {name}
    assert not [(x, y) for x in graph for y in graph[x] if DEPTH[y] > DEPTH[x]]
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle


def test_no_two_classes_have_one_name():
    trees = [ast.parse(file.read_text("utf-8")) for file in PACKAGE.rglob("*.py")]
    names = Counter(
        x.name.lstrip("_") for tree in trees for x in tree.body if isinstance(x, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_wheel_has_every_package():
    listed = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [x.parent.relative_to(PACKAGE.parent) for x in PACKAGE.rglob("__init__.py")]
    assert {".".join(x.parts) for x in folders} <= set(listed["packages"])


def test_importing_waits_for_nothing_and_changes_no_setting():
    program = """
import os, sys, gearjax
assert not {"jax", "numpy", "pandas"} & set(sys.modules)
import jax
before = dict(jax.config.values), os.environ.get("XLA_FLAGS")
assert gearjax.signal.stft and gearjax.models.ConvStack and gearjax.config.default_config
[getattr(gearjax, name) for name in gearjax.__all__]
assert before == ({key: jax.config.values[key] for key in before[0]}, os.environ.get("XLA_FLAGS"))
assert not {"torch", "keras", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=PACKAGE.parent).returncode == 0

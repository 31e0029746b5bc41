"""The rules that keep the package small and its parts apart."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.metadata import requires
from pathlib import Path

import mongoengine
import pytest

import mongoengine_tracking
from tests.support.helpers import ROOT

PACKAGE = Path(mongoengine_tracking.__file__).parent
LAYERS = [
    "errors",
    "_time",
    "_results",
    "_storage",
    "_mongoengine",
    "_api",
    "_kinds",
    "events",
    "web",
]


def nodes(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            node.depth = len(path.relative_to(PACKAGE).parts)
            yield node


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    imports = [node for node in nodes(layer) if isinstance(node, ast.ImportFrom)]
    ours = {node.module.split(".")[0] for node in imports if node.level == node.depth} - {"_mixin"}
    assert ours <= set(LAYERS[: LAYERS.index(layer)])
    theirs = {node.module.split(".")[0] for node in imports if node.level == 0}
    if layer in ("_time", "_results"):
        assert not theirs & {"bson", "pymongo", "mongoengine"}
    assert layer != "_storage" or "mongoengine" not in theirs


def imports_of(path):
    """Return the files of the package that a file imports, even if only for a type checker."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in node.names:
                places = base / f"{name.name}.py", base.with_suffix(".py"), base / "__init__.py"
                found.add(next(place for place in places if place.is_file()))
    return found


def test_no_modules_import_each_other_in_a_cycle():
    imports = {path: imports_of(path) for path in PACKAGE.rglob("*.py")}
    assert PACKAGE / "errors.py" in imports[PACKAGE / "__init__.py"]
    TopologicalSorter(imports).prepare()  # Raises CycleError, which names the files.


@pytest.mark.parametrize("layer", sorted(set(LAYERS) - {"_mongoengine", "errors"}))
def test_private_mongoengine_names_stay_in_one_place(layer):
    names = {*dir(mongoengine.Document), *vars(mongoengine.QuerySet(mongoengine.Document, None))}
    private = {name for name in names if re.match("_[a-z]", name)}
    foreign = {
        node.attr
        for node in nodes(layer)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self"
    }
    assert not foreign & private


def test_importing_the_package_loads_no_layer_above_it():
    code = "import sys, mongoengine_tracking; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not re.search(
        r"django|werkzeug|jinja2|crawlerdetect|\blimits\b|tracking\.(events|web)", loaded
    )


def test_tox_tests_the_oldest_versions_that_are_allowed():
    pins = dict(re.findall(r"oldest: (\S+)==(\S+)", (ROOT / "tox.ini").read_text()))
    needed = [r for r in requires("mongoengine-tracking") if "extra" not in r or "'web'" in r]
    lowest = dict(re.match(r"([\w-]+).*>=([\d.]+)", each).groups() for each in needed)
    assert len(lowest) == 9
    assert lowest.items() <= pins.items()


def test_the_core_does_not_know_the_kinds():
    core = [node for layer in LAYERS[1:6] for node in nodes(layer)]
    names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in core}
    assert not [name for name in names if re.search("gauge|histogram|^Counter$", name, re.I)]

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


def folder_imports():
    """Return the other folders that each folder of the package imports from."""
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        # The loose files at the top of the package are at different levels, so each stands alone.
        own, *others = (
            str((file if file.parent == PACKAGE else file.parent).relative_to(PACKAGE))
            for file in (path, *imports_of(path))
        )
        imports.setdefault(own, set()).update(set(others) - {own})
    return imports


def test_no_folders_import_each_other_in_a_cycle():
    imports = folder_imports()
    assert "_storage/server" in imports["_storage/buffer"]
    TopologicalSorter(imports).prepare()  # Raises CycleError, which names the folders.


def test_the_architecture_page_lists_the_folders_of_storage_from_the_top_down():
    page = (ROOT / "docs/architecture.md").read_text()
    section = page.partition("### The folders of `_storage`")[2].partition("\n#")[0]
    listed = [f"_storage/{name}" for name in re.findall(r"(?m)^\| `(\w+)/`", section)]
    imports = {name: used for name, used in folder_imports().items() if "_storage/" in name}
    assert sorted(listed) == sorted(imports)
    assert [path.name for path in (PACKAGE / "_storage").glob("*.py")] == ["__init__.py"]
    for position, folder in enumerate(listed):
        assert imports[folder].isdisjoint(listed[:position]), folder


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
        r"django|werkzeug|jinja2|crawlerdetect|ua_parser|\blimits\b|tracking\.(events|web)", loaded
    )


def test_tox_tests_the_oldest_versions_that_are_allowed():
    pins = dict(re.findall(r"oldest: (\S+)==(\S+)", (ROOT / "tox.ini").read_text()))
    needed = [r for r in requires("mongoengine-tracking") if "extra" not in r or "'web'" in r]
    lowest = dict(re.match(r"([\w-]+).*>=([\d.]+)", each).groups() for each in needed)
    assert len(lowest) == 11
    assert lowest.items() <= pins.items()


def core_files_that_name(pattern):
    """Return the files below `_kinds` whose code has a matching name, or a matching whole text."""
    found = set()
    for layer in LAYERS[1:6]:
        for path in (PACKAGE / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                names = (getattr(node, field, None) for field in ("id", "attr", "name", "value"))
                if any(isinstance(name, str) and re.fullmatch(pattern, name) for name in names):
                    found.add(str(path.relative_to(PACKAGE)))
    return found


def test_the_core_does_not_know_the_kinds():
    assert (
        core_files_that_name(r"(?i)\w*(gauge|histogram)\w*|(?-i:Counter|Unique|counter)") == set()
    )
    assert core_files_that_name("CounterCodec") == {
        "_storage/encoding/counter_codec.py",
        "_storage/in_document/migrating.py",
    }
    assert core_files_that_name("InDocument|InPacks|SketchStore") == {
        "_storage/in_document/layout.py",
        "_storage/sketches/layout.py",
    }


def test_only_these_files_ask_which_layout_a_tracker_has():
    """A new difference between the layouts belongs in a method of `StorageLayout`."""
    assert core_files_that_name("is_in_owner") == {
        "_storage/encoding/format.py",
        "_storage/stores/store.py",
        "_storage/merging/merge.py",
        "_storage/merging/old_merges.py",
        "_mongoengine/checks.py",
        "_mongoengine/locating.py",
    }

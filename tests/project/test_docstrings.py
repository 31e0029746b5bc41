"""The public docstrings describe every argument, and their examples print what they show."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

import mongoengine_tracking
from mongoengine_tracking import Counter, events, web
from mongoengine_tracking._api.aggregates import Keys
from mongoengine_tracking._api.model_tracker import ModelTracker
from mongoengine_tracking._kinds.gauge import ReadingSeries
from mongoengine_tracking._kinds.histogram import PercentileSeries
from mongoengine_tracking._kinds.unique import UniqueSeries
from mongoengine_tracking._mongoengine.queryset import TrackedQueries
from tests.conftest import forget_collections
from tests.support.helpers import ROOT

# The reference shows the models that every example uses, in its only block of Python.
(MODELS,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "reference.md").read_text(), re.S)


def docstrings_with_examples():
    found = []
    for module in pkgutil.walk_packages(mongoengine_tracking.__path__, "mongoengine_tracking."):
        docstrings = doctest.DocTestFinder().find(importlib.import_module(module.name))
        found += [docstring for docstring in docstrings if docstring.examples]
    return found


@pytest.mark.parametrize(
    "docstring", docstrings_with_examples(), ids=lambda test: test.name.partition(".")[2]
)
def test_a_docstrings_examples_print_what_they_show(db, docstring):
    docstring.globs = {"__name__": "docstring_example"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        exec(MODELS, docstring.globs)
        assert runner.run(docstring).failed == 0
    finally:
        mongoengine_tracking.flush()
        db.drop_collection("page")  # The other tests' Page has no unique index.
        forget_collections()


def public_calls():
    """Yield each public function and class of the package, and each method of those classes."""
    classes = [ModelTracker, Keys, ReadingSeries, PercentileSeries, UniqueSeries]
    yield TrackedQueries.with_tracking
    for module in (mongoengine_tracking, events, web):
        for value in (getattr(module, name) for name in module.__all__):
            if inspect.isclass(value):
                classes.append(value)
            else:
                yield value
    for cls in classes:
        for name, member in inspect.getmembers(cls):
            member = member.fget if isinstance(member, property) else member
            is_ours = str(getattr(member, "__module__", "")).startswith("mongoengine_tracking")
            is_override = hasattr(list, name) and issubclass(cls, list)
            if is_ours and not is_override and not name.startswith("_"):
                yield member


def test_every_public_call_describes_its_arguments():
    calls = list(public_calls())
    assert Counter.add in calls
    undescribed = set()
    for call in calls:
        docstring = inspect.getdoc(call) or ""
        if not docstring:
            undescribed.add(call.__qualname__)
        for name in inspect.signature(call).parameters.keys() - {"self"}:
            if not re.search(rf"^ +\**{name}: ", docstring, re.MULTILINE):
                undescribed.add(f"{call.__qualname__}({name})")
    assert undescribed == set()

"""The examples in the docstrings run, and print what they show."""

import doctest
import importlib
import pkgutil
import re

import pytest

import mongoengine_tracking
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

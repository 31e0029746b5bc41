"""The private parts of MongoEngine that keep counts safe. A release that changes one fails here."""

import ast
import inspect
import re
from pathlib import Path

import mongoengine
import pytest
from mongoengine import Document, DynamicDocument, EmbeddedDocument, QuerySet

import mongoengine_tracking
from tests.support.models import Page

SIGNATURES = {
    Document: {
        "_save_create": "(self, doc, force_insert, write_concern)",
        "_save_update": "(self, doc, save_condition, write_concern)",
        "_get_update_doc": "(self)",
        "_integrate_shard_key": "(self, doc, select_dict)",
        "_get_changed_fields": "(self)",
        "_from_son": "(son, _auto_dereference=True, created=False)",
        "_get_collection": "()",
        "_get_collection_name": "()",
        "_get_db": "()",
        "_disconnect": "()",
        "_lookup_field": "(parts)",
    },
    QuerySet: {
        "_clone_into": "(self, new_qs)",
        "_get_order_by": "(self, keys)",
        "_get_scalar": "(self, doc)",
        "_sub_js_fields": "(self, code)",
    },
    mongoengine.base.BaseField: {
        "_set_owner_document": "(self, owner_document)",
        "_validate": "(self, value, **kwargs)",
    },
}
ATTRIBUTES = {
    "queryset": """_allow_disk_use _as_pymongo _collation _collection _collection_obj _cursor
        _cursor_args _cursor_obj _document _empty _hint _limit _loaded_fields _max_time_ms
        _mongo_query _none _ordering _query _query_obj _read_concern _read_preference _scalar _skip
        _where_clause""",
    "document": """_changed_fields _class_name _collection _created _data _db_field_map _dynamic
        _fields _fields_ordered _initialised _meta _object_key _reverse_db_field_map _subclasses""",
    "child": "_instance",
    "dynamic document": "_dynamic_fields",
    "connection": "_connection_settings _dbs",
}


@pytest.mark.parametrize(
    ("owner", "name", "signature"),
    [(owner, *pair) for owner, names in SIGNATURES.items() for pair in names.items()],
)
def test_a_private_method_has_its_signature(owner, name, signature):
    assert str(inspect.signature(getattr(owner, name))) == signature


def test_the_private_attributes_exist(book):
    owners = {
        "queryset": Page.objects,
        "document": book,
        "child": book.cover,
        "dynamic document": type("Loose", (DynamicDocument,), {})(),
        "connection": mongoengine.connection,
    }
    for owner, names in ATTRIBUTES.items():
        assert [name for name in names.split() if not hasattr(owners[owner], name)] == []
    assert mongoengine.connection._dbs["default"] is mongoengine.get_db()
    assert book.cover._instance == book


def test_a_load_passes_auto_convert_to_the_constructor():
    received = {}

    class Spied(EmbeddedDocument):
        def __init__(self, **values):
            received.update(values)
            super().__init__(**values)

    Spied._from_son({})
    assert received["__auto_convert"] is False


def private_names_in(folder):
    """Return the private attributes, functions and whole strings in the code of a folder."""
    names = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            for field in ("attr", "name", "id", "value", "arg"):
                names.add(text if isinstance(text := getattr(node, field, None), str) else "")
    return {name for name in names if re.fullmatch(r"_\w*[a-z]", name)}


def test_every_private_name_that_the_source_uses_is_checked_here():
    ours = private_names_in(Path(mongoengine_tracking.__file__).parent / "_mongoengine")
    theirs = private_names_in(Path(mongoengine.__file__).parent)
    checked = {name for names in SIGNATURES.values() for name in names}
    checked |= {*" ".join(ATTRIBUTES.values()).split(), "__auto_convert"}
    # These are the names of stored or projected fields, and one attribute of our own.
    unrelated = {"_cls", "_id", "_ref", "_text_score", "_name"}
    assert (ours & theirs) - unrelated - checked == set()
    assert len(ours & checked) > 50

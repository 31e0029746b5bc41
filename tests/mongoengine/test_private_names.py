"""The private parts of MongoEngine that keep counts safe. A release that changes one fails here."""

import inspect

import mongoengine
import pytest
from mongoengine import Document, QuerySet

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


@pytest.mark.parametrize(
    ("owner", "name", "signature"),
    [(owner, *pair) for owner, names in SIGNATURES.items() for pair in names.items()],
)
def test_a_private_method_has_its_signature(owner, name, signature):
    assert str(inspect.signature(getattr(owner, name))) == signature


def test_the_private_attributes_exist(page):
    of_querysets = """_allow_disk_use _as_pymongo _collation _collection _cursor _cursor_args
        _cursor_obj _empty _hint _limit _loaded_fields _max_time_ms _mongo_query _none _ordering
        _query _query_obj _read_concern _read_preference _skip _where_clause"""
    of_documents = """_collection _created _data _db_field_map _dynamic _fields _fields_ordered
        _changed_fields _initialised _meta _object_key _reverse_db_field_map _subclasses"""
    for owner, names in ((Page.objects, of_querysets), (page, of_documents)):
        assert [name for name in names.split() if not hasattr(owner, name)] == []
    assert mongoengine.connection._dbs["default"] is mongoengine.get_db()

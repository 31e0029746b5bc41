"""Naming a model's documents, and finding one by its id."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from inspect import getattr_static
from typing import Any

from mongoengine import StringField, ValidationError
from mongoengine.base import BaseField

from ..._storage.documents import Doc

_USUAL_NAMES = ("name", "title", "slug", "url", "path", "label", "username", "email")
_SECRET = re.compile("password|secret|token|hash|api_?key", re.IGNORECASE)


def label(document: Any) -> str:
    """Return a document's own text, or else a field that names it, or else its class and id."""
    model: Any = type(document)
    with suppress(Exception):  # It is the user's code.
        # MongoEngine's own text is the same for every document.
        if (text := str(document)).strip() and text != f"{model.__name__} object":
            return _encodable(text)
    for name in _naming_fields(model):
        with suppress(Exception):  # A reference may lead nowhere.
            if (value := getattr(document, name)) not in (None, ""):
                return _encodable(str(value))
    return f"{model.__name__} {id_text(document) or document.pk}"


def id_text(document: Any) -> str:
    """Return what stands for a document in an address. A compound or binary key has nothing."""
    stored = type(document).id.to_mongo(document.pk)
    return "" if isinstance(stored, Mapping | list | bytes) else str(stored)


def with_id(model: Any, text: str) -> Doc:
    """Match the document that an address names, if the text can be a primary key at all."""
    ids = []
    with suppress(ValidationError, ValueError, TypeError, ArithmeticError):
        stored = model.id.prepare_query_value(None, model.id.to_python(text))
        if not isinstance(stored, int) or stored.bit_length() < 64:
            ids.append(stored)
    return {"_id": {"$in": ids}}


def other_names(document: Any) -> list[str]:
    """Return the text of the fields that can be a label. A search of others would disclose them."""
    model: Any = type(document)
    texts = [
        name for name in _naming_fields(model) if isinstance(getattr(model, name), StringField)
    ]
    return [str(getattr(document, name) or "") for name in texts]


@cache
def _naming_fields(model: Any) -> list[str]:
    """Return the unique fields, with text first, and then those with a usual name."""
    members = {name: getattr_static(model, name, None) for name in dir(model)}
    fields = {f.name: f for f in members.values() if isinstance(f, BaseField)}
    unique = [
        field
        for field in sorted(fields.values(), key=lambda field: field.creation_counter)
        if (field.unique or field.primary_key) and not _SECRET.search(field.name)
    ]
    texts = [field.name for field in unique if isinstance(field, StringField)]
    usual = [name for name in _USUAL_NAMES if name in fields]
    return [*texts, *usual, *(field.name for field in unique)]


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()

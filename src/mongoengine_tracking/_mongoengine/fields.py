"""Trackers and aggregates as MongoEngine sees them."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, NamedTuple, NoReturn

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseField

from .._storage.format import TrackerFormat
from .._storage.store import Storage
from ..errors import DeclarationError, UsageError

SCHEMA = "_tracking_schema"

_numbers = count()


class StoredHash(NamedTuple):
    """Tells a stored hash from a value that the tracker's own name was given."""

    stored: Any


class WantedTotal(NamedTuple):
    """The `total_field` of a counter as it was declared, and whether the counter is decimal."""

    name: str
    is_decimal: bool


class Declaration(BaseField):
    """A field, because MongoEngine tells each field its class, whatever that class's bases."""

    _name = ""

    def __init__(self) -> None:
        # MongoEngine would use the attribute's name meanwhile, which an old field may have taken.
        super().__init__(db_field=f"undeclared_{next(_numbers)}")

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if self._name not in ("", name):
            raise DeclarationError(f"{self._name} and {name} are one object. Declare each alone.")
        self._name = name

    def __set_name__(self, owner: type, name: str) -> None:
        if not issubclass(owner, Document | EmbeddedDocument):
            raise not_a_document(owner)

    def _set_owner_document(self, owner: type) -> None:
        # Checked here because Python 3.11 wraps errors from `__set_name__` in RuntimeError.
        if not hasattr(owner, SCHEMA):
            raise DeclarationError(
                f"{owner.__name__}.{self.name} needs the Tracking mixin: "
                f"write class {owner.__name__}(Tracking, ...)."
            )
        super()._set_owner_document(owner)

    def __deepcopy__(self, memo: object) -> "Declaration":
        return self


class AggregateField(Declaration):
    """Stores nothing in the document, so the schema takes it out of the model's fields."""

    ns: str  # The name that its rows are stored under.

    def __init__(
        self, key_of: Callable[[Any], object] | None, ns: str | None, cross: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.key_of = key_of
        self.cross = cross
        self._given_ns = ns

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.ns = name if self._given_ns is None else self._given_ns


class TrackerField(Declaration):
    """Its value lives outside the document's own data, so no `save()` can see it as changed."""

    fmt: TrackerFormat
    total: WantedTotal | None = None

    def __init__(self, format_for: Callable[[str], TrackerFormat], storage: Storage) -> None:
        super().__init__()
        self.storage = storage
        self._format_for = format_for

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.fmt = self._format_for(name)
        self.db_field = self.fmt.main
        _hide_from_serializers()

    def to_python(self, value: Any) -> StoredHash:
        return StoredHash(value)

    def prepare_query_value(self, op: str | None, value: Any) -> NoReturn:
        raise self.not_a_value()

    def not_a_value(self) -> UsageError:
        field = 'a field that track(total_field="...") keeps'
        if self.total is not None:
            field = f"its total_field, {self.total.name}"
        return UsageError(
            f"{self.name} is a tracker, which a query cannot filter, sort, sum or update. "
            f"To sort or filter by a counter's sum, use {field}. "
            f"Write with Model.{self.name}.of(pk), and sum or rank with "
            f"Model.{self.name}.across(queryset)."
        )


@cache
def _hide_from_serializers() -> None:
    """marshmallow-mongoengine refuses a whole model for one field that it has not been told of."""
    with suppress(ImportError):
        from marshmallow_mongoengine import fields, register_field

        register_field(TrackerField, fields.Skip)


def check_name(name: object, what: str) -> str:
    """Refuse a name that would not stay one key of a path, or one part of a collection's name."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,100}", name):
        raise DeclarationError(
            f"The name of {what} must be 1 to 100 letters, digits, _ or -, not {name!r}."
        )
    return name


def not_a_document(owner: type) -> DeclarationError:
    return DeclarationError(
        f"{owner.__name__} is not a MongoEngine document. Derive it from Document or "
        "EmbeddedDocument; to share trackers, make it a base with meta = {'abstract': True}."
    )

"""The MongoEngine field classes behind `track()`, `aggregate()` and the other declarations.

`_api` subclasses these fields, and adds the `__get__` that returns a tracker or an aggregate.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from typing import NamedTuple, NoReturn

from mongoengine import Document, EmbeddedDocument
from mongoengine.base import BaseField

from .._storage.encoding.format import TrackerFormat
from .._storage.stores.store import StorageLayout
from ..errors import DeclarationError, UsageError

# The attribute of a model that holds its `Schema`.
SCHEMA_ATTRIBUTE = "_tracking_schema"

_placeholder_numbers = count()


class StoredHash(NamedTuple):
    """Marks a tracker's loaded counts on their way to the model's constructor.

    MongoEngine passes the stored `visits_data` to the constructor as `visits=`. The mark tells
    those counts from any other value under that name, such as a former field called `visits`.
    """

    stored: object


class TotalFieldOption(NamedTuple):
    """A counter's `total_field` option, before it has been checked against the model."""

    name: str
    is_decimal: bool  # Whether the counter was declared with `decimal=True`.


class Declaration(BaseField):
    """The base of trackers and aggregates as they are declared on a model.

    It is a MongoEngine field because MongoEngine tells every field which model it is on. That
    lets a declaration report a model that lacks the `Tracking` mixin.
    """

    _name = ""

    def __init__(self) -> None:
        # The real stored name is known only in `__set_name__`. Without a placeholder, MongoEngine
        # would use the attribute's name until then, which may be another field's `db_field`.
        super().__init__(db_field=f"undeclared_{next(_placeholder_numbers)}")

    @property
    def name(self) -> str:
        """The name of the model's attribute."""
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
        if not hasattr(owner, SCHEMA_ATTRIBUTE):
            raise DeclarationError(
                f"{owner.__name__}.{self.name} needs the Tracking mixin: "
                f"write class {owner.__name__}(Tracking, ...)."
            )
        super()._set_owner_document(owner)

    def __deepcopy__(self, memo: object) -> "Declaration":
        # MongoEngine copies a model's fields for each result of `no_dereference()`, to change a
        # flag on them. A declaration does not use that flag, so it is shared instead.
        return self


class AggregateField(Declaration):
    """A declared aggregate.

    It stores nothing in the document, so `declare` removes it from the model's fields.

    Attributes:
        key_of: The application's function that turns an argument into a key, if there is one.
        cross: The attribute names of the aggregates that this aggregate is crossed with.
        ns: The name that the aggregate's rows are stored under. By default it is the attribute's.
    """

    ns: str

    def __init__(
        self, key_of: Callable[[object], object] | None, ns: str | None, cross: tuple[str, ...]
    ) -> None:
        super().__init__()
        self.key_of = key_of
        self.cross = cross
        self._given_ns = ns

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.ns = name if self._given_ns is None else self._given_ns


def stored_names(aggregates: dict[str, AggregateField]) -> set[str]:
    """Return the names that the aggregates have in the `ns` of their rows."""
    return {aggregate.ns for aggregate in aggregates.values()}


def crossed_pairs(aggregates: dict[str, AggregateField]) -> tuple[tuple[str, str], ...]:
    """Return the stored names of every two aggregates that are crossed, in sorted order."""
    pairs = set()
    for aggregate in aggregates.values():
        for partner in aggregate.cross:
            first, second = sorted([aggregate.ns, aggregates[partner].ns])
            pairs.add((first, second))
    return tuple(sorted(pairs))


class TrackerField(Declaration):
    """A declared tracker.

    Its counts are kept outside the instance's `_data`, so `save()` never sees them as changed.

    Attributes:
        storage: Where this kind of tracker keeps its amounts.
        fmt: The tracker's stored fields. Their names may depend on the attribute's name, so the
            constructor takes `format_for`, which is called once that name is known.
        total: The `total_field` option of a counter, or `None`.
    """

    fmt: TrackerFormat
    total: TotalFieldOption | None = None

    def __init__(self, format_for: Callable[[str], TrackerFormat], storage: StorageLayout) -> None:
        super().__init__()
        self.storage = storage
        self._format_for = format_for

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.fmt = self._format_for(name)
        self.db_field = self.fmt.main
        _hide_from_marshmallow()

    def to_python(self, value: object) -> StoredHash:
        return StoredHash(value)

    def prepare_query_value(self, op: str | None, value: object) -> NoReturn:
        raise self.not_queryable()

    def not_queryable(self) -> UsageError:
        """Return the error for a query that uses the tracker as if it were an ordinary field."""
        if self.total is None:
            alternative = 'a field that track(total_field="...") keeps'
        else:
            alternative = f"its total_field, {self.total.name}"
        return UsageError(
            f"{self.name} is a tracker, which a query cannot filter, sort, sum or update. "
            f"To sort or filter by a counter's sum, use {alternative}. "
            f"Write with Model.{self.name}.of(pk), and sum or rank with "
            f"Model.{self.name}.across(queryset)."
        )


@cache  # So that it runs only once.
def _hide_from_marshmallow() -> None:
    """Tell marshmallow-mongoengine, if it is installed, to skip trackers.

    That library refuses a whole model if it does not know the class of one field.
    """
    with suppress(ImportError):
        from marshmallow_mongoengine import fields, register_field

        register_field(TrackerField, fields.Skip)


def check_name(name: object, what: str) -> str:
    """Return a name, if it is safe as one step of a dotted path and in a collection's name.

    `what` says in the error what is being named, such as "a tracker".
    """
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

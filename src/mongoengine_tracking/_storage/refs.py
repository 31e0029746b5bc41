"""One stored document or row, as commands find it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import bson
from bson import ObjectId

from ..errors import RefusedError, TrackingError
from .documents import PLAIN, Doc, equal_to, frozen
from .failures import explained
from .gateway import Change, Gateway

if TYPE_CHECKING:
    from .collections import ModelCollections

# An aggregate's name and one of its keys.
Row = tuple[str, str]


class DocumentRef:
    """`match` gives the values of the fields that find it. With `on_insert`, a write creates it."""

    def __init__(
        self,
        collections: ModelCollections,
        gateway: Gateway,
        match: Doc,
        noun: str,
        *,
        conditions: Doc | None = None,
        on_insert: Doc | None = None,
        owner_id: Any = None,
        row: Row | None = None,
        missing: Callable[[str], TrackingError] = RefusedError,
    ) -> None:
        self.collections = collections
        self.gateway = gateway
        self.match = match
        self.on_insert = on_insert
        self.row = row
        self.is_dependent = owner_id is not None  # A row or a slot, which belongs to a document.
        self._owner_id = owner_id
        self._noun = noun
        self._conditions = conditions
        self._missing = missing
        self.filter = {field: equal_to(value) for field, value in match.items()}
        if conditions:
            self.filter.update(conditions)

    @property
    def label(self) -> str:
        if self.is_dependent:
            what = f"the {self.row[0]} row {self.row[1][:100]!r}" if self.row else "a slot"
            return f"{what} of {self._noun} {self.owner_id!r:.200}"
        return f"{self._noun} {self.match.get('_id', self.match)!r:.200}"

    @cached_property
    def shape(self) -> Hashable:
        """Refs of one shape can share a command."""
        return self.gateway, tuple(self.match), frozen(self._conditions), self.on_insert is None

    @cached_property
    def values(self) -> tuple[Hashable, ...]:
        """The matched values as a query would return them: datetimes lose their microseconds."""
        match, options = self.match, self.gateway.codec_options
        if any(type(value) not in PLAIN for value in match.values()):
            match = bson.decode(bson.encode(match, False, options), options)
        return tuple(map(frozen, match.values()))

    @cached_property
    def identity(self) -> Hashable:
        return frozenset([(self.shape, self.values)])  # A frozenset keeps its hash.

    @property
    def options(self) -> Doc:
        """What a command needs in order to use the unique index that an upsert relies on."""
        if self.on_insert is None or self.is_dependent or "_id" in self.match:
            return {}
        return self.collections.unique_index_options(frozenset(self.match))

    @property
    def is_collated(self) -> bool:
        """Whether the stored values may be spelled otherwise than the matched ones."""
        if self.is_dependent or all(
            type(value) in (ObjectId, int) for value in self.match.values()
        ):
            return False
        return bool(self.options) or self.collections.is_collated

    @property
    def owner_id(self) -> Any:
        """The `_id` that rows and chunks name, or `None` if only the server can tell."""
        if self.is_dependent:
            return self._owner_id
        return self.match["_id"] if "_id" in self.match and not self.is_collated else None

    @property
    def upserts(self) -> bool:
        """Whether an update may create it. If a document had its id before, `create` has to."""
        reuses_id = "_id" in self.match and self.collections.has_dependents
        return self.on_insert is not None and not reuses_id

    def missing(self, detail: str | None = None) -> TrackingError:
        detail = (
            detail or f"is not in {self.gateway.collection.full_name}. It may have been deleted"
        )
        return self._missing(f"{self.label} {detail}.")

    def find(self, projection: Doc, conditions: Doc | None = None) -> Doc | None:
        return self.gateway.find_one(self, projection, conditions or {})

    def update(
        self,
        update: Doc | list[Doc],
        conditions: Doc,
        returning: Doc | None = None,
        *,
        create: bool = False,
        commutes: bool = False,
    ) -> Doc | None:
        """Apply an update, and return `returning` of the result, or `None` if nothing matched."""
        create = create and self.on_insert is not None
        upsert = create and not conditions and self.upserts
        change = Change(self, update, conditions, upsert)
        result = self.gateway.apply([change], returning, commutes=commutes)
        if result.failures:
            raise explained(self.label, result.failures[0])
        if result.applied:
            return result.document or {}
        if not create or upsert:
            return None
        self.create()
        return self.update(update, conditions, returning, commutes=True)

    def create(self) -> None:
        """Store the document, with nothing in its trackers, unless it is there."""
        if not self.upserts:
            self.collections.forget_orphans([self.match["_id"]])
        for error in self.gateway.apply(
            [Change(self, {}, {}, True)], commutes=True
        ).failures.values():
            raise explained(self.label, error)

"""One document as the source of a read, whether it is loaded or not."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .._mongoengine.access import with_all_fields
from .._mongoengine.locating import load_without_trackers, primary_key
from .._mongoengine.schema import Model
from .._mongoengine.upserting import Upsert
from .._storage.refs import DocumentRef, Row
from .._storage.request import Found, Request
from .._storage.store import Store
from .._storage.type_registry import as_application_reads
from .._time.zones import Zone, zone_of
from ..errors import InputError, UsageError
from .kind import Options, month_day
from .read import Read


class Unloaded:
    """Stands for a document that is not loaded: a write costs no read, and each read queries."""

    def __init__(
        self, model: Model, field: Options, ref: DocumentRef, upsert: Upsert | None
    ) -> None:
        self.model = model
        self._ref = ref
        self._upsert = upsert
        self._place = field.kind.storage.store(field.fmt, lambda: ref, None)

    def store(self, field: Options) -> Store:
        return self._place

    @cached_property
    def document(self) -> Any:
        """The document, for a tracker that takes its zone from it."""
        document = load_without_trackers(self.model, self._ref)
        if document is not None:
            return document
        if self._upsert is None:
            raise self._ref.missing()
        return self._upsert.document


def model_of(owner: Any) -> Model:
    return owner.model if isinstance(owner, Unloaded) else type(owner)


class OneDocument(NamedTuple):
    """A `Source`. Its own total comes from its store, and so from its cache if it has one."""

    tracker: Options
    owner: Any  # A document, or an `Unloaded`.
    store_of: Callable[[Any, Any], Store]
    write_keys: tuple[Row, ...] | None  # Those of `visits(browsers=key)`, which only writes.

    @property
    def model(self) -> Model:
        return model_of(self.owner)

    @property
    def queryset(self) -> None:
        return None

    def declared_zone(self) -> Zone | None:
        if self.tracker.zone_from is None:
            return self.tracker.zone
        zone = self._ask_document(self.tracker.zone_from, "timezone")
        return zone_of(zone) if zone else None

    def month_start(self) -> int:
        start = self.tracker.month_start
        if not callable(start):
            return start
        own = self._ask_document(start, "month_start")
        return 1 if own is None else month_day(own)

    def find(self, read: Read, request: Request) -> Iterable[Found]:
        store = self._store()
        if read.ns is None:
            return [store.read(request)]
        scope = store.scope()
        return [] if scope is None else read.scan(scope, request)

    def primary_key(self, stored_id: Any) -> Any:
        if isinstance(self.owner, Unloaded):
            ref = self._store().locate()
            own = as_application_reads(ref.find_owner_id(), ref.collections.application_options)
            return primary_key(self.owner.model, own)
        return getattr(self.owner, "pk", getattr(self.owner, "id", None))

    def clear(self, ns: str, keys: Sequence[str] | None) -> None:
        self._store().clear_rows(ns, keys)

    def _store(self) -> Store:
        if self.write_keys is not None:
            name = self.tracker.name
            ns, key = self.write_keys[0] if self.write_keys else ("<aggregate>", "key")
            raise UsageError(
                f"With keys, {name} only writes. Read one key with {name}.{ns}({key!r:.100}), "
                f"or the total with {name} alone."
            )
        return self.store_of(self.owner, self.tracker)

    def _ask_document(self, function: Callable[[Any], Any], option: str) -> Any:
        owner = self.owner
        document = owner.document if isinstance(owner, Unloaded) else with_all_fields(owner)
        try:
            return function(document)
        except AttributeError as error:  # A template would swallow it.
            raise InputError(
                f"The {option} function of {self.model.__name__}.{self.tracker.name} raised "
                f"{error!r}."
            ) from error

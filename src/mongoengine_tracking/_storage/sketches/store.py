"""One tracker of one document, whose slots are in the side collection. Nothing is cached."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..._results.timeline import Timeline
from ..._time.spans import FOREVER, Span
from ..commit import commit
from ..documents import Doc
from ..format import TrackerFormat
from ..refs import Row
from ..request import EVERY_SLOT, Found, Merged, Request
from ..row_filter import RowFilter, any_of
from ..store import Locate, Storage, Store
from ..write import Amounts, Write
from . import reading
from .codec import SketchCodec


class SketchStore(Store):
    """`is_loaded` says whether an instance shows that the document has existed."""

    def __init__(
        self,
        layout: Storage,
        codec: SketchCodec,
        fmt: TrackerFormat,
        locate: Locate,
        is_loaded: bool,
    ) -> None:
        super().__init__(layout, fmt, locate)
        self._codec = codec
        self._is_loaded = is_loaded

    def read(self, request: Request) -> Found:
        merged, answered = Merged(request), False
        if (scope := self.scope()) is not None:
            for found in reading.scan_slots(self._codec, scope, request):
                merged.add(found)
                answered = True
        if not answered and not self._is_loaded:
            ref = self.locate()
            if ref.find({"_id": 1}) is None and not ref.can_create:
                raise ref.missing()
        return Found(None, None, merged.timeline, merged.totals)

    def plan(self, amounts: Amounts, keys: Sequence[Row]) -> Write:
        """The kind's writer gives a bare value, which first has to become an amount."""
        of_values = self._codec.of_values
        write = super().plan({start: of_values([value]) for start, value in amounts.items()}, keys)
        write.may_grow = False  # The owner stays as it is.
        return write

    def commit(self, write: Write) -> Doc | None:
        return commit(write)

    def replace(
        self, span: Span, amounts: Amounts, keys: Sequence[Row] = (), *, every_row: bool = False
    ) -> None:
        ref = self.locate()
        document = ref.find({"_id": 1})
        if document is None:
            if not ref.can_create:
                raise ref.missing()
            return
        self._delete(document["_id"], {"tracker": self.fmt.name, **reading.starting_in(span)})
        if span == FOREVER:
            ref.update({"$unset": {self.fmt.merged_path: 1}}, {})

    def clear_rows(self, filters: Sequence[RowFilter]) -> None:
        if scope := self.scope():
            self._delete(scope.owner_id, {"tracker": self.fmt.name, **any_of(filters)})

    def every_slot(self) -> Iterator[Timeline]:
        if (scope := self.scope()) is not None:
            for found in reading.scan_slots(self._codec, scope, EVERY_SLOT):
                yield found.timeline

    def _delete(self, owner_id: Any, query: Doc) -> None:
        self.locate().collections.sketches.delete_many({"tracked_id": {"$eq": owner_id}, **query})

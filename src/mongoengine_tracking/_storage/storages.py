"""The two places where a kind can keep its amounts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .format import TrackerFormat
from .request import Found, Request
from .scanning import scan_holders
from .scope import Scope
from .sketches.format import SketchFormat
from .sketches.reading import scan_slots
from .sketches.store import SketchStore
from .store import TrackerStore


class Storage(NamedTuple):
    format: type[TrackerFormat]
    store: type[TrackerStore]  # Writes to one document, and reads its total.
    scan: Callable[[Scope, Request], Iterator[Found]]  # Reads many documents, or rows.


# For small amounts: in the document and its rows, then in the history.
IN_DOCUMENT = Storage(TrackerFormat, TrackerStore, scan_holders)
# For large ones: each slot in a document of its own.
IN_SKETCHES = Storage(SketchFormat, SketchStore, scan_slots)

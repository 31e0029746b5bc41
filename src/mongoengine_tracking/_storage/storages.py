"""The two places where a kind can keep its amounts."""

from typing import Any, NamedTuple

from .format import TrackerFormat
from .pipelines import summing
from .sketches import reading
from .sketches.format import SketchFormat
from .sketches.store import SketchStore
from .store import TrackerStore


class Storage(NamedTuple):
    format: type[TrackerFormat]
    store: type[TrackerStore]  # For one document.
    sums: Any  # For many: a module with `timelines`, `end_days`, `figures` and `periods`.


# For small amounts: in the document and its rows, then in the history. The server merges them.
IN_DOCUMENT = Storage(TrackerFormat, TrackerStore, summing)
# For large ones: each slot in a document of its own. The client merges them.
IN_SKETCHES = Storage(SketchFormat, SketchStore, reading)

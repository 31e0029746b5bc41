"""Converting what Trackoid stored before 0.3."""

from collections.abc import Iterator

from ..._time.zones import Zone
from ...errors import RefusedError
from ..collections import ModelCollections
from ..decoding import malformed
from ..documents import Doc
from ..format import TrackerFormat
from ..history.chunks import ATTEMPTS
from ..refs import DocumentRef, matching_holders
from . import old_layout
from .codec import TrackoidCodec


def migrate_all(collections: ModelCollections, name: str, zone: Zone) -> Iterator[bool]:
    """Convert each document and row that needs it, and yield whether it changed."""
    fmt = TrackerFormat(name, [TrackoidCodec(name)], None)
    for ref in matching_holders(collections, {"$expr": old_layout.is_in(f"${fmt.main}")}):
        yield _migrate(ref, fmt, zone)


def _migrate(ref: DocumentRef, fmt: TrackerFormat, zone: Zone) -> bool:
    for _ in range(ATTEMPTS):
        years = old_layout.years_in((ref.find({fmt.main: 1}) or {}).get(fmt.main, {}))
        if not years:
            return False
        with malformed(fmt, f"{ref.label} has a date or a value that is not valid"):
            addition = fmt.encode(old_layout.amounts(years, zone))
        conditions: Doc = {f"{fmt.main}.{year}": months for year, months in years.items()}
        update = fmt.extend_update({"$unset": dict.fromkeys(conditions, 1)}, addition)
        if ref.update(update, conditions) is not None:
            return True
    raise RefusedError(f"{ref.label} keeps changing. Stop the old gem's writers, then migrate.")

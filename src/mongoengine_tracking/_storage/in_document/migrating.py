"""Converting counters from the layout that the gem Trackoid used before its version 0.3."""

from collections.abc import Iterator
from datetime import date

from ..._results.timeline import Number
from ..._time.slots import instant_for_day, round_up_to_minute
from ..._time.spans import to_day
from ..._time.zones import Zone
from ...errors import RefusedError
from ..encoding.codec import Holder, finite
from ..encoding.counter_codec import CounterCodec, has_old_layout, old_years_in
from ..encoding.decoding import reporting_corruption
from ..encoding.format import TrackerFormat
from ..history.chunks import ATTEMPTS
from ..server.collections import ModelCollections
from ..server.refs import DocumentRef, matching_holders
from ..values.bson_values import Doc


def migrate_all(collections: ModelCollections, name: str, zone: Zone) -> Iterator[bool]:
    """Convert each document and row that has the old layout, and yield whether it changed."""
    fmt = TrackerFormat(name, [CounterCodec(name)], None)
    for ref in matching_holders(collections, {"$expr": has_old_layout(f"${fmt.main}")}):
        yield _migrate(ref, fmt, zone)


def _migrate(ref: DocumentRef, fmt: TrackerFormat, zone: Zone) -> bool:
    """Swap a holder's old years for their counts in the present layout, in one update."""
    for _ in range(ATTEMPTS):
        document = ref.find({fmt.main: 1}) or {}
        years = old_years_in(document.get(fmt.main, {}))
        if not years:
            return False
        with reporting_corruption(fmt, f"{ref.label} has a date or a value that is not valid"):
            addition = fmt.encode(_slots_of_old_years(years, zone))
        unchanged: Doc = {f"{fmt.main}.{year}": months for year, months in years.items()}
        update = fmt.extend_update({"$unset": dict.fromkeys(unchanged, 1)}, addition)
        if ref.update(update, unchanged) is not None:
            return True
    raise RefusedError(f"{ref.label} keeps changing. Stop the old gem's writers, then migrate.")


def _slots_of_old_years(years: Holder, zone: Zone) -> dict[int, Number]:
    """Return the total of each old day, keyed by the start of the slot that receives it."""
    slots: dict[int, Number] = {}
    for year, months in years.items():
        for month, days in months.items():
            for day, total in days.items():
                local_day = to_day(date(int(year), int(month), int(day)))
                start = round_up_to_minute(instant_for_day(local_day, zone))
                slots[start] = slots.get(start, 0) + finite(total)
    return slots

"""A counter's total in a period, as the expression that a quota's update has in its filter.

This is the only sum that the server makes. It has to, so that the check and the count are atomic.
"""

from functools import lru_cache

import bson
from bson.raw_bson import RawBSONDocument

from ..._time.slots import stored_minutes
from ..._time.spans import FOREVER, MINUTES_A_DAY, Span
from ..documents import Doc
from ..format import TrackerFormat
from ..pipelines.expressions import (
    Expression,
    chunk_within,
    day_entries,
    each,
    entries,
    inside,
    select,
    within,
)
from ..trackoid import old_layout
from ..trackoid.codec import TrackoidCodec


@lru_cache(maxsize=256)  # It is the same until the period ends.
def used_in(fmt: TrackerFormat, span: Span) -> RawBSONDocument:
    """Return the expression for a span's total, without the chunks that lie across its ends."""
    codec = fmt.codec
    assert isinstance(codec, TrackoidCodec)
    data, whole_days = f"${fmt.main_path}", span.whole_utc_days
    days = entries(data) if span == FOREVER else day_entries(data, whole_days)
    listed = select({"$ifNull": [f"${fmt.chunks_path}", []]}, chunk_within(whole_days))
    terms: list[Expression] = [
        {"$sum": each(days, "day", _sum_of(entries("$$day.v")))},
        {"$sum": each(listed, "chunk", "$$chunk.total")},
    ]
    if span != FOREVER:
        for day in span.utc_days:
            if day not in whole_days:
                terms += _part_of_day(fmt, codec, day, span)
        terms.append(_zero_unless_old_layout(data, span))
    return RawBSONDocument(bson.encode({"$add": terms}))


def _zero_unless_old_layout(data: str, span: Span) -> Doc:
    """0, or an error if the hash has years of months, in which no day of the span would be found.

    Adding up a year as if it were a day fails, because its cells are hashes. The sums themselves
    are thrown away, since these keys can also be real days of 1975.
    """
    years = day_entries(data, old_layout.telltale_years(span.utc_days))
    sums = each(years, "day", _sum_of(entries("$$day.v")))
    return {"$size": select(sums, False)}


def _sum_of(cells: Expression) -> Doc:
    """The sum of some `[{k, v}]`. `$sum` alone would skip text, which `$multiply` refuses."""
    return {"$sum": each(cells, "cell", {"$multiply": ["$$cell.v", 1]})}


def _part_of_day(fmt: TrackerFormat, codec: TrackoidCodec, day: int, span: Span) -> list[Doc]:
    """The terms for a day at an end of a span: its whole hours, and the slots of a cut hour."""
    stored = stored_minutes(span)
    first = max(stored.start - day * MINUTES_A_DAY, 0)
    stop = min(stored.stop - day * MINUTES_A_DAY, MINUTES_A_DAY)
    whole_hours = range(-(-first // 60), stop // 60)
    terms = [_sum_of(inside(f"${fmt.main_path}.{day}", whole_hours))]
    for hour in {minute // 60 for minute in (first, stop) if minute % 60}:
        slots = codec.slots_of_hour_on_server(f"${fmt.prefix}", day, hour)
        own = select(slots, within("$$this.minute", range(first, stop)))
        terms.append({"$sum": each(own, "slot", "$$slot.total")})
    return terms

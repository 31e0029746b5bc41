"""The counter: an amount is a number, and amounts add."""

from __future__ import annotations

import time
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from math import inf
from typing import Any, Literal, overload

from .._api import quotas
from .._api.declarations import Declared, KeepDays, MonthStart, TimezoneOption
from .._api.keys import nonempty_key
from .._api.kind import Kind, writer
from .._api.tracker import Tracker
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Amount, Number
from .._storage.document_store import DocumentStore
from .._storage.failures import after_total
from .._storage.in_document import InDocument
from .._storage.metering import guarded
from .._storage.metering.once import Once
from .._storage.request import Request
from .._storage.trackoid.codec import TrackoidCodec
from .._storage.write import Write
from .._time.moments import When, is_day, span_of
from .._time.slots import stored_start
from .._time.spans import Span, to_date
from ..errors import InputError, UsageError
from .money import in_decimals

WEEK = timedelta(days=7)
_LONGEST_WINDOW = timedelta(days=36_500)


def _total(amount: Number | None) -> Number:
    return 0 if amount is None else amount.real


def _share_of(amount: Number, share: Fraction) -> Number:
    """A share of a whole number is a whole number."""
    return round(amount * share) if isinstance(amount, int) else amount * float(share)


COUNTER = Kind(
    "counter",
    InDocument(lambda name: [TrackoidCodec(name)]),
    Series,
    measures={"sum": _total},
    columns={"total": _total},
    nothing=0,
    share_of=_share_of,
    least_days=35,
)


class Counter(Tracker[Day, Series[Day]]):
    """Counts things by the hour. Each write is atomic, and updates the cached document."""

    __slots__ = ()

    @property
    def sum(self) -> Number:
        """The all-time total."""
        total: Number = self.overall()
        return total

    # fmt: off
    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[True], once: object = None,
            within: timedelta = WEEK) -> Day: ...
    @overload
    def inc(self, at: When | None = None, *, once: object, within: timedelta = WEEK) -> bool: ...
    # fmt: on
    @writer
    def inc(
        self,
        at: When | None = None,
        *,
        refresh: bool = False,
        once: object = None,
        within: timedelta = WEEK,
    ) -> Day | bool | None:
        """Add 1. See `add`."""
        if once is None and not refresh and within is WEEK:
            self._write(1, at)
            return None
        return self._add_guarded(1, at, refresh, once, within)

    @writer
    def dec(self, at: When | None = None, **options: Any) -> Any:
        """Subtract 1. See `add`."""
        return self.add(-1, at, **options)

    # fmt: off
    @overload
    def add(self, n: float | Decimal, at: When | None = None, *,
            refresh: Literal[False] = False) -> None: ...
    @overload
    def add(self, n: float | Decimal, at: When | None = None, *, refresh: Literal[True],
            once: object = None, within: timedelta = WEEK) -> Day: ...
    @overload
    def add(self, n: float | Decimal, at: When | None = None, *, once: object,
            within: timedelta = WEEK) -> bool: ...
    # fmt: on
    @writer
    def add(
        self,
        n: float | Decimal,
        at: When | None = None,
        *,
        refresh: bool = False,
        once: object = None,
        within: timedelta = WEEK,
    ) -> Day | bool | None:
        """Add `n`, now or `at` some time.

        With a key as `once`, return whether it counted: not if that key has `within` this long.
        With `refresh`, return that day as this very write left it. Neither is buffered.
        """
        if once is None and not refresh and within is WEEK:
            self._write(self._field.kind.number(n), at)
            return None
        return self._add_guarded(self._field.kind.number(n), at, refresh, once, within)

    @writer
    def consume(
        self,
        n: float | Decimal = 1,
        *,
        at: When | None = None,
        once: object = None,
        within: timedelta = WEEK,
        **limits: float | Decimal | None,
    ) -> quotas.Quota:
        """Add `n` only if every limit still holds afterwards, as in `consume(day=100, month=900)`.

        The periods are `hour`, `day`, `week`, `month`, `year` and `total`. 0 only looks.
        """
        quotas.check_periods(limits)
        amount, key, zone = self._positive(n), _key(once, within), self._zone()
        start = self._slot(at)
        most: dict[Span, Number] = {}
        for name, limit in limits.items():
            if limit is not None and limit != inf:
                months = self._read.source.month_start() if name == "month" else 1
                span, checked = quotas.period_span(name, start, zone, months), self._positive(limit)
                most[span] = min(checked, most.get(span, checked))
        state, used = guarded.consume(*self._guarded(amount, start, key), most)
        plain = self._field.kind.series._day._plain
        rooms = {span: plain(most[span] - total) for span, total in used.items()}
        return quotas.quota(state, amount, rooms, zone)

    @writer
    def set(self, value: float | Decimal, at: When | None = None) -> None:
        """Replace an instant's clock hour, or a date's whole day. Any keys get the same value."""
        self._store().replace(
            *self._replacing(self._field.kind.number(value), at), self._keys or ()
        )

    @writer
    def reset(self, value: float | Decimal | None, at: When | None = None) -> None:
        """`set`, here and under every aggregate key that has this tracker. `None` erases."""
        checked = None if value is None else self._field.kind.number(value)
        self._replace_everywhere(*self._replacing(checked, at))

    def _add_guarded(
        self, n: Number, at: When | None, refresh: bool, once: object, within: timedelta
    ) -> Day | bool | None:
        if (key := _key(once, within)) is None and not refresh:
            self._write(n, at)
            return None
        start = self._slot(at)
        store, write, once_key = self._guarded(n, start, key)
        if not refresh:
            return guarded.add_once(store, write, once_key, None) is not None

        zone = self._zone()
        span = zone.day_span(day := zone.day_at(start))
        request = Request(span, sub_hour=True)
        document = guarded.add_once(store, write, once_key, span.utc_days)
        with after_total(write.ref.label, "reading the day back", only_if=document is not None):
            if document is None:
                snapshot = store.fetch(request)
            else:
                snapshot = store.snapshot_of(store.fmt.holder(document), {})
            timeline = store.with_chunks(request, snapshot).answer(request).timeline
        result: Day = self._field.kind.series._of(timeline, [(to_date(day), *span)], zone)[0]
        return result

    def _guarded(
        self, amount: Number, start: int, key: tuple[str, timedelta] | None
    ) -> tuple[DocumentStore, Write, Once | None]:
        store = self._store()
        assert isinstance(store, DocumentStore)
        write = store.plan({start: amount}, self._keys or ())
        return store, write, Once(write, *key) if key else None

    def _positive(self, value: object) -> Number:
        checked: Number = self._field.kind.number(value)
        if checked < 0:
            raise InputError(f"consume() takes no negative amount or limit, such as {value}.")
        return checked

    def _replacing(self, value: Number | None, at: When | None) -> tuple[Span, dict[int, Amount]]:
        zone = self._zone()
        span = zone.clock_hour(time.time()) if at is None else span_of(at, zone)
        start = self._slot(at) if is_day(at) else stored_start(span.start)
        return span, {} if value is None else {start: value}


def _key(once: object, within: timedelta) -> tuple[str, timedelta] | None:
    if not isinstance(within, timedelta):
        raise UsageError(f"within is a timedelta, such as timedelta(minutes=30), not {within!r}.")
    if not timedelta() < within <= _LONGEST_WINDOW:
        raise InputError(f"within must be positive and at most 100 years, not {within}.")
    return None if once is None else (nonempty_key("a once key", once), within)


def track(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: KeepDays = "auto",
    month_start: MonthStart = 1,
    decimal: bool = False,
) -> Declared[Counter, Day, Series[Day]]:
    """Declare a counter, stored as `<name>_data`. The name defaults to the attribute's.

    `timezone` is a zone, and `month_start` a day from 1 to 31; either may be a function of the
    document. With `buffer_seconds`, counts are merged and sent in the background. Days older than
    `keep_days` move to a side collection: by default once the counter is large, and with `None`
    never. With `decimal`, it counts in `Decimal`s, for money.
    """
    kind = in_decimals(COUNTER) if decimal else COUNTER
    return Declared(Counter, kind, name, timezone, buffer_seconds, keep_days, month_start)

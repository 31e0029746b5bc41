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
from .._api.read import Read
from .._api.sources import OneDocument
from .._api.tracker import Tracker
from .._mongoengine.fields import WantedTotal
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Amount, Number
from .._storage.document_store import DocumentStore
from .._storage.failures import reporting_partial_write
from .._storage.in_document import InDocument
from .._storage.metering.once import Once, add_once, refund
from .._storage.metering.quotas import consume
from .._storage.request import Request
from .._storage.trackoid import TrackoidCodec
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
            self._write(self._amount(n), at)
            return None
        return self._add_guarded(self._amount(n), at, refresh, once, within)

    @writer
    def consume(
        self,
        n: float | Decimal = 1,
        *,
        at: When | None = None,
        once: object = None,
        within: timedelta = WEEK,
        since: When | None = None,
        until: When | None = None,
        **limits: float | Decimal | None,
    ) -> quotas.Quota:
        """Add `n` only if every limit still holds afterwards.

        Args:
            n: The amount. With 0, the call only reports the usage.
            at, once, within: As in `add`.
            since, until: The period of `limit=`, with bounds as in `between`: a date, or a time on
                the hour, at :15 or at :30. Without `until`, the period has no end.
            limits: The most that the current `hour`, `day`, `week`, `month` or `year` may hold, or
                the `total`, or as `limit` the period from `since`. `None` is no limit.

        Returns:
            A `Quota`, which is true if the call was allowed.

        Example:
            >>> quota = account.calls.consume(5, day=100, month=900, once="job-1")
            >>> bool(quota), quota["month"].remaining
            (True, 895)
        """
        quotas.check_names(limits, since, until)
        amount, key = self._amount(self._positive(n)), _key(once, within)
        source = OneDocument(self._field, self._owner, self._store_of, self._keys, with_counts=True)
        zone = Read(self._field, source, self._chosen_zone).zone()
        start = self._slot(at, zone)
        own_span = None if since is None else quotas.own_span(since, until, start, zone)

        named: dict[str, quotas.Limit | None] = dict.fromkeys(limits)
        by_span: dict[Span, Number] = {}
        for name, value in limits.items():
            if value is None or value == inf:
                continue
            if name == "limit" and own_span is not None:
                span = own_span
            else:
                month_start = source.month_start() if name == "month" else 1
                span = quotas.period_span(name, start, zone, month_start)
            most = self._positive(value)
            named[name] = quotas.Limit(span, most)
            by_span[span] = min(most, by_span.get(span, most))
        outcome = consume(*self._guarded(amount, start, key), by_span, source.counts)
        return quotas.quota(outcome, amount, named, zone, self._field.kind.series._day._plain)

    @writer
    def refund(self, key: object) -> Number:
        """Undo the write that was made with `once=key`, and release the key.

        The amount is subtracted from the hour and the aggregate keys that it was counted under,
        even in an earlier month. A retry with the same key is then checked and counted again.

        Args:
            key: The `once` key of the write.

        Returns:
            The amount, or 0 if the key is unknown, has expired or was already refunded.

        Raises:
            UsageError: Version 0.2.0 recorded the key without its amount.

        Example:
            >>> account.calls.add(5, once="job-1")
            True
            >>> account.calls.refund("job-1"), account.calls.refund("job-1")
            (5, 0)
        """
        text, store = nonempty_key("a once key", key), self._store()
        assert isinstance(store, DocumentStore)
        amount: Number = self._field.kind.series._day._plain(refund(store, text))
        return amount

    @writer
    def set(self, value: float | Decimal, at: When | None = None) -> None:
        """Replace an instant's clock hour, or a date's whole day. Any keys get the same value.

        Other aggregate keys keep their counts. To replace those too, use `reset`.
        """
        self._store().replace(*self._replacing(self._amount(value), at), self._keys or ())

    @writer
    def reset(self, value: float | Decimal | None, at: When | None = None) -> None:
        """`set`, here and under every aggregate key that has this tracker. `None` erases."""
        checked = None if value is None else self._amount(value)
        self._replace_everywhere(*self._replacing(checked, at))

    def _add_guarded(
        self, n: Number, at: When | None, refresh: bool, once: object, within: timedelta
    ) -> Day | bool | None:
        if (key := _key(once, within)) is None and not refresh:
            self._write(n, at)
            return None
        if not refresh:
            return add_once(*self._guarded(n, self._slot(at), key), None) is not None

        zone = self._zone()
        start = self._slot(at, zone)
        store, write, once_key = self._guarded(n, start, key)
        span = zone.day_span(day := zone.day_at(start))
        request = Request(span, sub_hour=True)
        document = add_once(store, write, once_key, span.utc_days)
        with reporting_partial_write(
            write.ref.label, "reading the day back", only_if=document is not None
        ):
            if document is None:
                snapshot = store.fetch(request)
            else:
                snapshot = store.snapshot_of(store.fmt.holder(document), {})
            timeline = store.with_chunks(request, snapshot).answer(request).timeline
        result: Day = self._field.kind.series._from_timeline(
            timeline, [(to_date(day), *span)], zone
        )[0]
        return result

    def _guarded(
        self, amount: Number, start: int, key: tuple[str, timedelta] | None
    ) -> tuple[DocumentStore, Write, Once | None]:
        store = self._store()
        assert isinstance(store, DocumentStore)
        write = store.plan({start: amount}, self._keys or ())
        return store, write, Once(write, *key) if key else None

    def _amount(self, value: object) -> Number:
        """Return a number that this counter, and any total field, can hold."""
        field = self._field
        amount: Number = field.kind.number(value)
        if field.fmt.total_field is not None:
            field.fmt.total_field.check(amount)
        return amount

    def _positive(self, value: object) -> Number:
        checked: Number = self._field.kind.number(value)
        if checked < 0:
            raise InputError(f"consume() takes no negative amount or limit, such as {value}.")
        return checked

    def _replacing(self, value: Number | None, at: When | None) -> tuple[Span, dict[int, Amount]]:
        zone = self._zone()
        span = zone.clock_hour(time.time()) if at is None else span_of(at, zone)
        start = self._slot(at, zone) if is_day(at) else stored_start(span.start)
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
    total_field: str | None = None,
) -> Declared[Counter, Day, Series[Day]]:
    """Declare a counter, stored as `<name>_data`. The name defaults to the attribute's.

    `timezone` is a zone, and `month_start` a day from 1 to 31; either may be a function of the
    document. With `buffer_seconds`, counts are merged and sent in the background. Days older than
    `keep_days` move to a side collection: by default once the counter is large, and with `None`
    never. With `decimal`, it counts in `Decimal`s, for money.

    `total_field` names a number field of the model. Whatever changes the counter's sum changes that
    field by the same amount in the same update, so that a query can sort and filter by it.
    """
    kind = in_decimals(COUNTER) if decimal else COUNTER
    declared = Declared(Counter, kind, name, timezone, buffer_seconds, keep_days, month_start)
    if total_field is not None:
        declared.total = WantedTotal(total_field, decimal)
    return declared

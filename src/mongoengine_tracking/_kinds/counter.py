"""The counter, which is the heart of the library. Its amount is a number."""

from __future__ import annotations

import time
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Literal, cast, overload

from .._api import quotas
from .._api.declarations import Declared
from .._api.keys import nonempty_key
from .._api.kind import DayT, Kind, SeriesT, writer
from .._api.options import KeepDays, MonthStart, TimezoneOption
from .._api.quotas import Quota
from .._api.read import Read
from .._api.sources import OneDocument
from .._api.tracker import Tracker
from .._mongoengine.fields import TotalFieldOption
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Amount, FigureT, Number
from .._storage.encoding.counter_codec import CounterCodec
from .._storage.encoding.request import Request
from .._storage.in_document.document_store import DocumentStore
from .._storage.in_document.layout import InDocument
from .._storage.metering.once import Once, add_once, refund
from .._storage.metering.quotas import consume
from .._storage.server.failures import reporting_partial_write
from .._time.moments import When, is_date_only, span_of
from .._time.slots import round_up_to_minute
from .._time.spans import Span, to_date
from ..errors import InputError, UsageError
from .money import DecimalDay, DecimalSeries, decimal_kind

WEEK = timedelta(days=7)
_MAX_WITHIN = timedelta(days=36_500)


def _total(amount: Number | None) -> Number:
    return 0 if amount is None else amount.real  # `real` turns an Int64 into an int.


def _share_of(amount: Number, share: Fraction) -> Number:
    """Return a share of an amount. The share of a whole number is rounded to a whole number."""
    return round(amount * share) if isinstance(amount, int) else amount * float(share)


COUNTER: Kind[Number] = Kind(
    "counter",
    InDocument(lambda name: [CounterCodec(name)]),
    Series,
    measures={"sum": _total},
    columns={"total": _total},
    empty_figure=0,
    share_of=_share_of,
    auto_keep_days=35,
)


class Counter(Tracker[DayT, SeriesT, FigureT]):
    """One document's counter, such as `page.visits`.

    Each write is one atomic update, so racing writers never lose a count. A write also updates the
    loaded document, which shows the new count without a `reload()`.

    Examples:
        >>> page.visits.inc()
        >>> page.visits.add(4)
        >>> page.visits.today
        5
    """

    __slots__ = ()

    @property
    def sum(self) -> FigureT:
        """The all-time total."""
        return self.overall()

    # fmt: off
    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def inc(self, at: When | None = None, *, refresh: Literal[True], once: object = None,
            within: timedelta = WEEK) -> DayT: ...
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
    ) -> DayT | bool | None:
        """Add 1.

        Args:
            at: When it happened, as a date, a datetime or text. The default is now.
            refresh: As in `add`.
            once: As in `add`.
            within: As in `add`.

        Returns:
            `None` or, with `refresh` or `once`, what `add` returns.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The time is ambiguous.

        Examples:
            >>> page.visits.inc()
            >>> page.visits.inc(at="2025-06-14")
            >>> page.visits.last_days(3)
            [0, 1, 1]
        """
        if once is None and not refresh and within is WEEK:  # The usual call has no options.
            self._write(1, at)
            return None
        return self._add_with_options(1, at, refresh, once, within)

    # fmt: off
    @overload
    def dec(self, at: When | None = None, *, refresh: Literal[False] = False) -> None: ...
    @overload
    def dec(self, at: When | None = None, *, refresh: Literal[True], once: object = None,
            within: timedelta = WEEK) -> DayT: ...
    @overload
    def dec(self, at: When | None = None, *, once: object, within: timedelta = WEEK) -> bool: ...
    # fmt: on

    @writer
    def dec(
        self,
        at: When | None = None,
        *,
        refresh: bool = False,
        once: object = None,
        within: timedelta = WEEK,
    ) -> DayT | bool | None:
        """Subtract 1. A count can go below 0.

        Args:
            at: When it happened, as a date, a datetime or text. The default is now.
            refresh: As in `add`.
            once: As in `add`.
            within: As in `add`.

        Returns:
            `None` or, with `refresh` or `once`, what `add` returns.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The time is ambiguous.
        """
        return self._add_with_options(self._checked_amount(-1), at, refresh, once, within)

    # fmt: off
    @overload
    def add(self, n: float | Decimal, at: When | None = None, *,
            refresh: Literal[False] = False) -> None: ...
    @overload
    def add(self, n: float | Decimal, at: When | None = None, *, refresh: Literal[True],
            once: object = None, within: timedelta = WEEK) -> DayT: ...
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
    ) -> DayT | bool | None:
        """Add an amount.

        A call with `refresh` or `once` needs the server's answer, so it is never buffered.

        Args:
            n: The amount, of either sign. It is an `int` or a `float`, or for a decimal counter an
                `int` or a `Decimal`.
            at: When it happened, as a date, a datetime or text. The default is now.
            refresh: Also return the day's total as this write left it on the server, including
                other processes' writes.
            once: An idempotency key, such as a request's id. If a write to this counter of this
                document has already used the key, nothing is added. That makes a retry safe.
            within: How long the `once` key is remembered. The default is 7 days.

        Returns:
            With `refresh`, the `Day`. Otherwise, with `once`, `True` if the amount was added and
            `False` if the key was already used. Otherwise `None`.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The amount is not finite, the time is ambiguous, or the key is blank.
            UsageError: The amount is not a number of a type that this counter takes.
            PartialWriteError: The total changed, or may have, and the aggregate keys did not.

        Examples:
            >>> page.visits.add(5)
            >>> page.visits.add(2, refresh=True)
            7
            >>> account.calls.add(3, once="request-1"), account.calls.add(3, once="request-1")
            (True, False)
        """
        if once is None and not refresh and within is WEEK:  # The usual call has no options.
            self._write(self._checked_amount(n), at)
            return None
        return self._add_with_options(self._checked_amount(n), at, refresh, once, within)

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
    ) -> Quota[FigureT]:
        """Add an amount only if every limit still holds afterwards.

        The check and the write are one atomic step, so racing callers cannot exceed a limit. A
        refused call adds nothing. The call is never buffered.

        Args:
            n: The amount. With 0, the call only reports the usage.
            at: As in `add`.
            once: An idempotency key, as in `add`. A call that repeats a key is allowed, and adds
                nothing. It may not ask for more than the key was charged, unless that was 0.
                `refund` takes the same key.
            within: How long the `once` key is remembered. The default is 7 days.
            since: The start of the period of `limit=`. It is a date, the start of a clock hour, or
                :00, :15 or :30 of an hour in UTC.
            until: The end of the period of `limit=`, which is not included. The default is no end.
            limits: The most that a period may hold, by the period's name: `hour`, `day`, `week`,
                `month` or `year` for the current calendar period, `total` for all time, and
                `limit` for the period from `since`. A limit of `None` allows any amount.

        Returns:
            A `Quota`, which is true if the call was allowed.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The amount or a limit is negative, the time is outside the given period, or
                the call repeats a key with a larger amount.
            UsageError: The call has no limit, or names an unknown period.

        Examples:
            >>> quota = account.calls.consume(80, day=100, month=900)
            >>> bool(quota), quota.remaining
            (True, 20)
            >>> quota = account.calls.consume(30, day=100, month=900)
            >>> bool(quota), quota.refused_by
            (False, ('day',))
        """
        quotas.check_names(limits, since, until)
        amount = self._checked_amount(self._non_negative(n))
        key = _checked_once_key(once, within)
        # If the zone or the billing day loads the document, that query gets the counts too.
        document = OneDocument(
            self._declaration, self._owner, self._store_of, self._keys, with_counts=True
        )
        zone = Read(self._declaration, document, self._chosen_zone).zone()
        start = self._slot(at, zone)
        custom_span = None if since is None else quotas.custom_period(since, until, start, zone)
        resolved = quotas.resolve_limits(
            limits, start, zone, custom_span, document.month_start, self._non_negative
        )

        store = self._document_store()
        write = store.plan({start: amount}, self._keys or ())
        once_key = None if key is None else Once(write, key, within)
        maximums = quotas.tightest_by_period(resolved)
        outcome = consume(store, write, once_key, maximums, document.counts)
        quota = quotas.quota_of(outcome, amount, resolved, zone, self._declaration.kind.plain)
        return cast("Quota[FigureT]", quota)

    @writer
    def refund(self, key: object) -> FigureT:
        """Undo the write that was made with `once=key`, and release the key.

        The amount is subtracted from the hour and the aggregate keys that it was counted under,
        even in an earlier month. A retry with the same key is then checked and counted again.

        Args:
            key: The `once` key of the write.

        Returns:
            The refunded amount, or 0 if the key is unknown, has expired or was already refunded.
            It is also 0 if `set` or `reset` has replaced the write. The key then stays in use.

        Raises:
            InputError: The key is blank.
            UsageError: Version 0.2.0 recorded the key without its amount.
            PartialWriteError: The total changed and the aggregate keys did not. Repeat the call.

        Examples:
            >>> account.calls.consume(5, day=100, once="job-1").remaining
            95
            >>> account.calls.refund("job-1"), account.calls.refund("job-1")
            (5, 0)
        """
        text = nonempty_key("a once key", key)
        amount = refund(self._document_store(), text)
        return cast("FigureT", self._declaration.kind.plain(amount))

    @writer
    def set(self, value: float | Decimal, at: When | None = None) -> None:
        """Replace the count of one clock hour, or of one whole day.

        On a tracker with keys, such as `visits(browsers="firefox")`, the total and each of those
        keys get the value. Other keys keep their counts.

        The `once` keys of the replaced writes stay in use, so a redelivered event cannot undo the
        correction.

        Args:
            value: The new count.
            at: A datetime whose clock hour is replaced, or a date whose day is replaced. The
                default is the current hour.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The value is not finite, or the time is ambiguous.
            UsageError: The value is not a number of a type that this counter takes.

        Examples:
            >>> page.visits.add(5, at="2025-06-14")
            >>> page.visits.set(2, at="2025-06-14")
            >>> page.visits.yesterday
            2
        """
        span, amounts = self._replacement(self._checked_amount(value), at)
        self._store().replace(span, amounts, self._keys or ())

    @writer
    def reset(self, value: float | Decimal | None, at: When | None = None) -> None:
        """Do as `set` does, in the total and also under every aggregate key that has this counter.

        Args:
            value: The new count, which the total and every key each get. `None` does as `erase`
                does instead, and so releases the `once` keys.
            at: As in `set`.

        Raises:
            NotSavedError: The document has not been saved.
            InputError: The value is not finite, or the time is ambiguous.
            UsageError: The value is not a number, or the tracker has keys.
        """
        amount = None if value is None else self._checked_amount(value)
        span, amounts = self._replacement(amount, at)
        self._replace_everywhere(span, amounts)

    def _add_with_options(
        self, amount: Number, at: When | None, refresh: bool, once: object, within: timedelta
    ) -> DayT | bool | None:
        key = _checked_once_key(once, within)
        if refresh:
            return self._add_and_read_day(amount, at, key, within)
        if key is None:
            self._write(amount, at)
            return None
        start = self._slot(at)
        store = self._document_store()
        write = store.plan({start: amount}, self._keys or ())
        return add_once(store, write, Once(write, key, within), None) is not None

    def _add_and_read_day(
        self, amount: Number, at: When | None, key: str | None, within: timedelta
    ) -> DayT:
        """Add an amount with an update that also returns the stored fields of the local day."""
        zone = self._zone()
        start = self._slot(at, zone)
        day = zone.day_at(start)
        span = zone.day_span(day)
        store = self._document_store()
        write = store.plan({start: amount}, self._keys or ())
        once_key = None if key is None else Once(write, key, within)
        document = add_once(store, write, once_key, span.utc_days)

        request = Request(span, sub_hour=True)
        has_counted = document is not None
        with reporting_partial_write(write.ref.label, "reading the day back", only_if=has_counted):
            if document is None:  # The key was already used, so no update was sent.
                snapshot = store.fetch(request)
            else:
                snapshot = store.snapshot_of(store.fmt.holder(document), {})
            timeline = store.with_chunks(request, snapshot).answer(request).timeline
        bucket = to_date(day), span.start, span.end
        (value,) = self._declaration.kind.series._from_timeline(timeline, [bucket], zone)
        return cast("DayT", value)

    def _document_store(self) -> DocumentStore:
        store = self._store()
        assert isinstance(store, DocumentStore)
        return store

    def _checked_amount(self, value: object) -> Number:
        """Return a number that this counter, and its total field, can hold.

        A decimal counter's `Decimal` is typed as a `Number` from here on, as it adds up like one.
        """
        declaration = self._declaration
        amount: Number = declaration.kind.check_number(value)  # type: ignore[assignment]
        if declaration.fmt.total_field is not None:
            declaration.fmt.total_field.check(amount)
        return amount

    def _non_negative(self, value: object) -> Number:
        number = cast("Number", self._declaration.kind.check_number(value))
        if number < 0:
            raise InputError(f"consume() takes no negative amount or limit, such as {value}.")
        return number

    def _replacement(self, value: Number | None, at: When | None) -> tuple[Span, dict[int, Amount]]:
        """Return the span that `set` or `reset` empties, and the slot that then gets the value."""
        zone = self._zone()
        span = zone.clock_hour(time.time()) if at is None else span_of(at, zone)
        if value is None:
            return span, {}
        start = self._slot(at, zone) if is_date_only(at) else round_up_to_minute(span.start)
        return span, {start: value}


def _checked_once_key(once: object, within: timedelta) -> str | None:
    """Check the arguments `once` and `within`, and return the key's text if there is a key."""
    if not isinstance(within, timedelta):
        raise UsageError(f"within is a timedelta, such as timedelta(minutes=30), not {within!r}.")
    if not timedelta() < within <= _MAX_WITHIN:
        raise InputError(f"within must be positive and at most 100 years, not {within}.")
    return None if once is None else nonempty_key("a once key", once)


_PlainDeclaration = Declared[Counter[Day, Series[Day], Number], Day, Series[Day], Number]
_DecimalDeclaration = Declared[
    Counter[DecimalDay, DecimalSeries, Decimal], DecimalDay, DecimalSeries, Decimal
]


# fmt: off
@overload
def track(name: str | None = None, *, timezone: TimezoneOption = None,
          buffer_seconds: float | None = None, keep_days: KeepDays = "auto",
          month_start: MonthStart = 1, decimal: Literal[True],
          total_field: str | None = None) -> _DecimalDeclaration: ...
@overload
def track(name: str | None = None, *, timezone: TimezoneOption = None,
          buffer_seconds: float | None = None, keep_days: KeepDays = "auto",
          month_start: MonthStart = 1, decimal: bool = False,
          total_field: str | None = None) -> _PlainDeclaration: ...
# fmt: on


def track(
    name: str | None = None,
    *,
    timezone: TimezoneOption = None,
    buffer_seconds: float | None = None,
    keep_days: KeepDays = "auto",
    month_start: MonthStart = 1,
    decimal: bool = False,
    total_field: str | None = None,
) -> object:
    """Declare a counter on a model that has the `Tracking` mixin.

    Args:
        name: The name to store the counter under, in the field `<name>_data`. The default is the
            attribute's name.
        timezone: The zone whose days the tracker reads: a name, a `tzinfo`, or a function that
            takes the document and returns a zone or `None`. The default is the active zone.
        buffer_seconds: Collect writes in memory, and send them in the background within this many
            seconds, up to 3,600. By default, each write is sent at once.
        keep_days: How many days stay in the document. Older days move to a history collection, and
            can still be read. With `"auto"`, days move only once the document has grown large.
            With `None`, days never move.
        month_start: The day from 1 to 31 on which months start, for billing, or a function that
            takes the document and returns that day. A shorter month uses its last day.
        decimal: Count in exact `Decimal`s, for money.
        total_field: The name of a number field of the model, which then follows the counter's
            sum, so that a query can sort and filter by it. Every change to the sum changes the
            field in the same atomic update.

    Returns:
        The declaration, to assign to an attribute of the model. On a document, that attribute is
        a `Counter`. On the class, it is a `ModelTracker`.

    Raises:
        DeclarationError: `keep_days` or `buffer_seconds` is not valid. A name or a total field that
            does not suit the model raises this error when the class is defined.
        InputError: The zone is unknown, or `month_start` is out of range.

    Examples:
        >>> class Video(Tracking, Document):
        ...     plays = track()
        >>> video = Video().save()
        >>> video.plays.inc()
        >>> video.plays.last_days(3)
        [0, 0, 1]
    """
    kind = cast("Kind", decimal_kind(COUNTER) if decimal else COUNTER)
    declared: _PlainDeclaration = Declared(
        Counter, kind, name, timezone, buffer_seconds, keep_days, month_start
    )
    if total_field is not None:
        declared.total = TotalFieldOption(total_field, decimal)
    return declared

"""The readers of many documents and of aggregate keys, and how each reader leads to the next.

    Page.visits.across(pages)    an Across, which reads the pages together
        .browsers                a Breakdown, which reads each key
        ("firefox", "chrome")    a KeyCounter, which reads those keys as one
        .countries               a Breakdown of those keys, by a crossed aggregate
        .group_by("site")        Groups, which reads each site

Each step returns a new reader with a changed `Read`. No step sends a query.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Generic, NoReturn, TypeVar, cast

from mongoengine import Document

from .._mongoengine.schema import schema_of
from .._mongoengine.selecting import grouping_for
from .._results.timeline import FigureT
from .._time.moments import When
from .._time.periods import span_to_erase
from .._time.spans import FOREVER, Span
from ..errors import UsageError
from .keys import keys_to_read
from .kind import DayT, SeriesT, writer
from .progress import Progress
from .ranking import Ranker
from .read import BaseReader, ByKey, Group, KeyT, Read
from .reader import Reader
from .sources import ManyDocuments

OverallT = TypeVar("OverallT")


# The next two classes add no behaviour. They tell a type checker what the readers return.


class SingleReader(
    Reader[DayT, SeriesT, datetime | None, DayT | None, FigureT], Ranker[Document, FigureT]
):
    """A reader that gives single results."""

    __slots__ = ()


class DictReader(
    Reader[
        ByKey[KeyT, DayT],
        ByKey[KeyT, SeriesT],
        ByKey[KeyT, datetime | None],
        ByKey[KeyT, DayT | None],
        ByKey[KeyT, FigureT],
    ],
    Ranker[KeyT, FigureT],
):
    """A reader that gives a dict with a result for each key, or for each group."""


class TotalReader(SingleReader[DayT, SeriesT, FigureT]):
    """Reads a tracker's total, and has a `Breakdown` attribute for each aggregate of the model."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT, FigureT]:
        return Breakdown(_read_by_aggregate(self, name))


class _AllTimeFigures(BaseReader, Generic[OverallT]):
    """Names for `overall()` that apply to only some kinds. A tracker has its own, from its kind."""

    @property
    def sum(self) -> OverallT:
        """A counter's all-time total. For another kind, this raises `UsageError`."""
        return self._all_time("sum")

    @property
    def distinct(self) -> OverallT:
        """A unique count's different ids of all time. For another kind, raises `UsageError`."""
        return self._all_time("distinct")

    def _all_time(self, measure: str) -> OverallT:
        read = self._read
        kind = read.declaration.kind
        if measure not in kind.measures:
            raise UsageError(
                f"A {kind.name} has no {measure!r}. It has {', '.join(kind.measures)}."
            )
        return cast("OverallT", read.overall(FOREVER))


class Across(TotalReader[DayT, SeriesT, FigureT], _AllTimeFigures[FigureT]):
    """One tracker of all the documents of a queryset, from `Page.visits.across(queryset)`.

    An `Across` has every reader, and adds the documents together. Its `top` and `trending` rank the
    documents. Each aggregate of the model is an attribute, which gives a `Breakdown`. Every read
    sends queries.

    Examples:
        >>> page.visits.add(3)
        >>> Page(url="/about").save().visits.add(2)
        >>> site = Page.visits.across(Page.objects)
        >>> site.last_days(2)
        [0, 5]
        >>> [(each.url, visits) for each, visits in site.top(10, days=7)]
        [('/home', 3), ('/about', 2)]
    """

    def group_by(self, field: str) -> Groups[DayT, SeriesT, FigureT]:
        """Read the documents in groups, with one group for each value of a field.

        Args:
            field: The name of a field that holds a single value, such as `"site"`, `"pk"` or
                `"address__city"`.

        Returns:
            `Groups`, whose results are dicts keyed by the field's values. A reference is given as
            its primary key, and a missing value as `None`.

        Raises:
            UsageError: The model has no such field, or the field holds a list or a document.

        Examples:
            >>> page.visits.add(3)
            >>> Page(url="/scores", section="sport").save().visits.inc()
            >>> Page.visits.across(Page.objects).group_by("section").last_days(2)
            {'news': [0, 3], 'sport': [0, 1]}
        """
        return Groups(_read_in_groups(self._read, field))

    @writer
    def erase(
        self,
        first: When | None = None,
        last: When | None = None,
        *,
        before: When | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Remove a stretch of time from each document, as the document's own `erase` would.

        A document with no data in that time costs no command of its own. If the call is
        interrupted, call it again to finish the job. Instances that are already loaded need a
        `reload()`.

        Args:
            first: A date whose day is removed, or a datetime whose clock hour is removed.
            last: With `first`, everything from `first` to `last` is removed, including both.
            before: Everything before this date's day, or before this datetime's clock hour, is
                removed. Give either `before` or `first`.
            progress: A function that is called now and then with the number of documents changed
                so far.

        Returns:
            The number of documents that changed.

        Raises:
            InputError: A date is ambiguous, or the range is reversed.
            UsageError: The arguments do not name one stretch of time. Or the queryset chooses its
                documents by this counter's total field, which erasing changes.

        Examples:
            >>> page.visits.add(5, at="2023-03-01")
            >>> Page.visits.across(Page.objects).erase(before=date(2025, 1, 1))
            1
        """
        return self._erase(span_to_erase(first, last, before, self._read.zone()), progress)

    @writer
    def clear(self, *, progress: Progress | None = None) -> int:
        """Remove everything that this tracker stored for each document, including its fields.

        Args:
            progress: As in `erase`.

        Returns:
            The number of documents that changed.

        Raises:
            UsageError: The queryset chooses its documents by this counter's total field, which
                clearing changes.

        Examples:
            >>> page.visits.inc()
            >>> Page.visits.across(Page.objects(section="news")).clear()
            1
        """
        return self._erase(FOREVER, progress)

    def _erase(self, span: Span, progress: Progress | None) -> int:
        source = self._read.source
        assert isinstance(source, ManyDocuments)
        return source.erase(span, progress)


class _AggregateReader(BaseReader):
    """What `Breakdown` and `KeyCounter` share. Both read the rows of an aggregate."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._read.declaration.name}.{self._read.aggregate}>"

    @writer
    def consume(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse the call, because a limit applies to a tracker's total and never to one key.

        Args:
            arguments: Ignored.
            options: Ignored.

        Raises:
            UsageError: Always. The message says how to give each key a quota.
        """
        raise UsageError(
            f"Limits apply to the total of {self._read.declaration.name}, and not to a key of "
            f"{self._read.aggregate}. To limit each key, give the key a document with a tracker of "
            'its own: see "A quota for each API key" on the metering page of the manual.'
        )

    @writer
    def clear(self, *, progress: Progress | None = None) -> int | None:
        """Remove what this tracker holds under these keys. The tracker's total does not change.

        The pairs of these keys with the keys of crossed aggregates are removed too. On a crossed
        breakdown, such as `browsers("firefox").countries`, only those pairs are removed.

        Args:
            progress: Over many documents, a function that is called now and then with the number
                of documents changed so far.

        Returns:
            Over many documents, the number of documents that changed. For one document, `None`.

        Examples:
            >>> page.visits(browsers="firefox").add(3)
            >>> page.visits.browsers("firefox").clear()
            >>> page.visits.browsers.today, page.visits.today
            ({}, 3)
        """
        read = self._read
        assert read.rows is not None
        return read.source.clear(read.rows, progress)

    def _read_by_crossed(self, name: str) -> Read:
        """Return the read for the attribute `name`, or raise the error of a missing attribute."""
        if name.startswith("_") or name not in schema_of(self._read.source.model).aggregates:
            raise AttributeError(
                f"A breakdown has no {name!r}. To write under a key, give it to the tracker: "
                "visits(browsers='firefox').inc(). To remove a key, use clear(). To remove days "
                "from the total and from every key, use the tracker's erase()."
            )
        return self._read.by(name)


class Breakdown(
    DictReader[str, DayT, SeriesT, FigureT], _AllTimeFigures[ByKey[str, FigureT]], _AggregateReader
):
    """A tracker broken down by the keys of one aggregate, such as `page.visits.browsers`.

    A `Breakdown` has every reader, and each reader returns a dict that is sorted by key. Its `top`
    and `trending` rank the keys. Every read sends a query.

    Examples:
        >>> page.visits(browsers="firefox").add(2)
        >>> page.visits(browsers="chrome").add(5)
        >>> page.visits.browsers.today
        {'chrome': 5, 'firefox': 2}
    """

    def __call__(self, key: object, *more_keys: object) -> KeyCounter[DayT, SeriesT, FigureT]:
        """Choose one key, or several keys to read as one.

        Args:
            key: A key. A key that was never written reads as empty.
            more_keys: More keys, to add to the first key.

        Returns:
            A `KeyCounter` of those keys together. In a unique count, an id that is under two of the
            keys counts once.

        Raises:
            UsageError: A key is a list or a set. Pass each key as an argument of its own.

        Examples:
            >>> page.visits(browsers="firefox").add(2)
            >>> page.visits(browsers="chrome").add(5)
            >>> page.visits.browsers("firefox").today
            2
            >>> page.visits.browsers("firefox", "chrome").today
            7
        """
        return KeyCounter(_read_of_keys(self._read, (key, *more_keys)))

    def group_by(self, field: str) -> NoReturn:
        """Refuse the call, because a result cannot be keyed both by key and by group.

        Args:
            field: Ignored.

        Raises:
            UsageError: Always. Choose keys first, or use `group_by(field).records(per=...)`.
        """
        raise _by_key_and_group_error(self._read.aggregate, field)

    if not TYPE_CHECKING:  # A type checker would take every attribute to be valid.

        def __getattr__(self, name):
            self._read_by_crossed(name)  # This always raises, with the error that fits the name.


class KeyCounter(SingleReader[DayT, SeriesT, FigureT], _AllTimeFigures[FigureT], _AggregateReader):
    """What a tracker holds under chosen keys, such as `page.visits.browsers("firefox")`.

    A `KeyCounter` has every reader. Over many documents, its `top` and `trending` rank the
    documents by those keys. Each aggregate that is crossed with the keys' aggregate is an
    attribute, which gives a `Breakdown` of what those keys hold.

    Examples:
        >>> page.visits(browsers="firefox", countries="DE").add(2)
        >>> page.visits.browsers("firefox").last_days(2)
        [0, 2]
        >>> page.visits.browsers("firefox").countries.today
        {'DE': 2}
    """

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT, FigureT]:
        return Breakdown(self._read_by_crossed(name))

    def group_by(self, field: str) -> Groups[DayT, SeriesT, FigureT]:
        """Read these keys for each group of documents.

        Args:
            field: As in `Across.group_by`.

        Returns:
            `Groups`, whose results are dicts keyed by the field's values.

        Raises:
            UsageError: The field cannot be grouped by, or the keys are those of a single document.
        """
        return Groups(_read_in_groups(self._read, field))


class Groups(DictReader[Group, DayT, SeriesT, FigureT], _AllTimeFigures[ByKey[Group, FigureT]]):
    """A tracker of many documents, in groups by a field, from `across(...).group_by(field)`.

    `Groups` has every reader, and each reader returns a dict that is sorted by the field's values.
    Its `top` and `trending` rank those values. To read only some keys of an aggregate, call the
    aggregate's name with them.

    Examples:
        >>> page.visits(browsers="firefox").add(3)
        >>> sections = Page.visits.across(Page.objects).group_by("section")
        >>> sections.top(5, days=7)
        [('news', 3)]
        >>> sections.browsers("firefox").today
        {'news': 3}
    """

    def __getattr__(self, name: str) -> _AggregateOfGroups[DayT, SeriesT, FigureT]:
        return _AggregateOfGroups(_read_by_aggregate(self, name))


class _AggregateOfGroups(Generic[DayT, SeriesT, FigureT]):
    """`group_by("site").browsers`, which cannot be read until it is called with keys."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def __call__(self, key: object, *more_keys: object) -> Groups[DayT, SeriesT, FigureT]:
        return Groups(_read_of_keys(self._read, (key, *more_keys)))

    if not TYPE_CHECKING:  # A type checker would take every attribute to be valid.

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            raise _by_key_and_group_error(self._read.aggregate, self._read.group_field)


def _by_key_and_group_error(aggregate: str | None, field: str | None) -> UsageError:
    return UsageError(
        f"A read is either by {field} or by each key of {aggregate}. Name the keys, as in "
        f"{aggregate}(key).group_by({field!r}), or for both use "
        f"group_by({field!r}).records(per={aggregate!r})."
    )


def _read_by_aggregate(reader: BaseReader, name: str) -> Read:
    """Return the read for the attribute `name`, or raise the error of a missing attribute."""
    if name.startswith("_") or hasattr(type(reader), name):
        # Python also calls `__getattr__` when a property raises AttributeError. Looking the name up
        # again raises that same error, or the usual error for an unknown private name.
        object.__getattribute__(reader, name)
    read = reader._read
    if name not in schema_of(read.source.model).aggregates:
        hidden = ("_", "do_not_call_in_templates")
        calls = ", ".join(call for call in dir(type(reader)) if not call.startswith(hidden))
        raise AttributeError(
            f"This {read.declaration.kind.name} has no {name!r}, and its model no such aggregate. "
            f"It has {calls}."
        )
    return read.by(name)


def _read_of_keys(read: Read, keys: tuple[object, ...]) -> Read:
    assert read.aggregate is not None
    return read._replace(keys=keys_to_read(read.aggregate, keys))


def _read_in_groups(read: Read, field: str) -> Read:
    if read.source.queryset is None:
        raise UsageError("One document has no groups. Group the documents of across(queryset).")
    return read._replace(grouping=grouping_for(read.source.queryset, field), group_field=field)

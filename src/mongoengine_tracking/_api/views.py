"""The readers that are not one document's tracker, and how each leads to the next.

    Page.visits.across(pages)    an Across
        .browsers                a Breakdown, which reads each key
        ("firefox", "chrome")    a KeyCounter, which reads those keys as one
        .countries               a Breakdown of those keys, by a crossed aggregate
        .group_by("site")        Groups, which reads each site

Each step returns a reader of a changed `Read`.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from .._mongoengine.schema import schema_of
from .._mongoengine.selecting import grouped_by
from .._time.moments import When
from .._time.periods import span_to_erase
from .._time.spans import FOREVER, Span
from ..errors import UsageError
from . import reader
from .aggregates import rows_to_clear
from .keys import keys_to_read
from .kind import DayT, SeriesT, writer
from .progress import Progress
from .read import ByKey, Read
from .reader import Reader
from .sources import ManyDocuments


class WithBreakdowns(Reader[DayT, SeriesT, datetime | None, DayT | None]):
    """The readers of a tracker's total, and a `Breakdown` for each of its model's aggregates."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT]:
        return Breakdown(_of_aggregate(self, name))


class _AllTime:
    """Names for `overall()` that only some kinds have. A tracker gets its own from its kind."""

    @property
    def sum(self: Any) -> Any:
        """A counter's all-time total; of keys or groups, each one's."""
        return _all_time(self, "sum")

    @property
    def distinct(self: Any) -> Any:
        """How many different ids a `unique()` has ever seen; of keys or groups, each one's."""
        return _all_time(self, "distinct")


class Across(_AllTime, WithBreakdowns[DayT, SeriesT]):
    """One tracker, merged over the documents of a queryset. Its rankings are of those documents."""

    def group_by(self, field: str) -> Groups[DayT, SeriesT]:
        """Read the documents in groups, one for each value of a field.

        Args:
            field: The name of a field that holds a single value, such as "site", "pk" or
                "address__city".

        Returns:
            A reader whose results are dicts by that value. A reference is its primary key, and a
            missing value is `None`.

        Raises:
            UsageError: The model has no such field, or the field holds a list or a document.

        Example:
            >>> Page.visits.across(Page.objects).group_by("section").last_days(2)
            {'news': [3, 5], 'sport': [0, 1]}
        """
        return Groups(_grouped(self._read, field))

    @writer
    def erase(
        self,
        first: When | None = None,
        last: When | None = None,
        *,
        before: When | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Remove some time from each document, as its own tracker's `erase` would.

        A document that has nothing in that time costs no command of its own. If the call is
        interrupted, calling it again on the same documents finishes the job. So do not choose the
        documents by their total field, which this changes, but by their ids.

        Args:
            first: An instant whose clock hour is removed, or a date whose day is.
            last: With this, all from `first` to `last` is removed, with both ends included.
            before: Or all before this day, or before this instant's clock hour, is removed.
            progress: Called now and then with the number of documents changed so far.

        Returns:
            How many documents changed.

        Example:
            >>> Article.views.across(Article.objects).erase(before=date(2025, 1, 1))
            12
        """
        return self._erase(span_to_erase(first, last, before, self._read.zone()), progress)

    @writer
    def clear(self, *, progress: Progress | None = None) -> int:
        """Remove all that this tracker stored for each document, and leave no field of it behind.

        Args:
            progress: As in `erase`.

        Returns:
            How many documents changed.

        Example:
            >>> Article.views.across(Article.objects(site=site)).clear()
            340
        """
        return self._erase(FOREVER, progress)

    def _erase(self, span: Span, progress: Progress | None) -> int:
        source = self._read.source
        assert isinstance(source, ManyDocuments)
        return source.erase(span, progress)


class _UnderKeys(_AllTime, Reader[reader.DayT, reader.SeriesT, reader.DateT, reader.ValueT]):
    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._read.tracker.name}.{self._read.aggregate}>"

    def _by(self, name: str) -> Read:
        """Return the read of `.<name>`, or raise the error of a missing attribute."""
        if name.startswith("_") or name not in schema_of(self._read.source.model).aggregates:
            raise AttributeError(
                f"A breakdown has no {name!r}. To write under a key, give it to the tracker: "
                "visits(browsers='firefox').inc(). To remove a key, use clear()."
            )
        return self._read.by(name)

    @writer
    def consume(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse, since a limit applies to a tracker's total and never to one key."""
        raise UsageError(
            f"Limits apply to the total of {self._read.tracker.name}, and not to a key of "
            f"{self._read.aggregate}. To limit each key, give the key a document with a tracker of "
            'its own: see "A quota for each API key" on the metering page of the manual.'
        )

    @writer
    def clear(self, *, progress: Progress | None = None) -> int | None:
        """Forget what this tracker holds under these keys, and under their pairs. Its total stays.

        Args:
            progress: Over many documents, as in `Across.erase`.

        Returns:
            Over many documents, how many of them changed. For one document, `None`.

        Example:
            >>> Article.views.across(Article.objects).authors("ann").clear()
            3
        """
        read = self._read
        assert read.rows is not None
        return read.source.clear(rows_to_clear(read.source.model, read.rows), progress)


class Breakdown(
    _UnderKeys[
        ByKey[str, DayT], ByKey[str, SeriesT], ByKey[str, datetime | None], ByKey[str, DayT | None]
    ]
):
    """A tracker by the keys of one aggregate. Each reader returns a dict, sorted by key."""

    def __call__(self, key: object, *more_keys: object) -> KeyCounter[DayT, SeriesT]:
        """Read one key, or several keys as one.

        Args:
            key: A key. An unknown key reads as empty.
            more_keys: Other keys to read with it.

        Returns:
            A reader of what those keys hold together. A visitor under two of them is one visitor.

        Example:
            >>> page.visits.referrers("google.com", "bing.com").today
            12
        """
        return KeyCounter(_of_keys(self._read, (key, *more_keys)))

    def group_by(self, field: str) -> NoReturn:
        raise _by_both(self._read.aggregate, field)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            self._by(name)  # It raises, with the reason that fits the name.


class KeyCounter(_UnderKeys[DayT, SeriesT, datetime | None, DayT | None]):
    """What a tracker holds under some keys. Over many documents, it ranks those documents."""

    def __getattr__(self, name: str) -> Breakdown[DayT, SeriesT]:
        return Breakdown(self._by(name))

    def group_by(self, field: str) -> Groups[DayT, SeriesT]:
        """Read these keys for each group of documents. See `Across.group_by`."""
        return Groups(_grouped(self._read, field))


class Groups(
    _AllTime,
    Reader[
        ByKey[Any, DayT], ByKey[Any, SeriesT], ByKey[Any, datetime | None], ByKey[Any, DayT | None]
    ],
):
    """A tracker by the values of a field. Each reader returns a dict, sorted by value."""

    def __getattr__(self, name: str) -> _KeysOfGroups[DayT, SeriesT]:
        return _KeysOfGroups(_of_aggregate(self, name))


class _KeysOfGroups(Generic[DayT, SeriesT]):
    """`group_by("site").browsers`, which has nothing to read until it is given keys."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def __call__(self, key: object, *more_keys: object) -> Groups[DayT, SeriesT]:
        return Groups(_of_keys(self._read, (key, *more_keys)))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            raise _by_both(self._read.aggregate, self._read.group_field)


def _by_both(aggregate: str | None, field: str | None) -> UsageError:
    return UsageError(
        f"A read is either by {field} or by each key of {aggregate}. Name the keys, as in "
        f"{aggregate}(key).group_by({field!r}), or for both use "
        f"group_by({field!r}).records(per={aggregate!r})."
    )


def _all_time(whole: Reader[Any, Any, Any, Any], measure: str) -> Any:
    kind = whole._read.tracker.kind
    if measure not in kind.measures:
        raise UsageError(f"A {kind.name} has no {measure!r}. It has {', '.join(kind.measures)}.")
    return whole.overall()


def _of_aggregate(whole: Reader[Any, Any, Any, Any], name: str) -> Read:
    """Return the read of `whole.<name>`, or raise the error of a missing attribute."""
    if name.startswith("_") or hasattr(type(whole), name):
        # Python also comes here when a property raises AttributeError. Looking the name up again
        # raises that error, or the usual one for a private name.
        object.__getattribute__(whole, name)
    read = whole._read
    if name not in schema_of(read.source.model).aggregates:
        hidden = ("_", "do_not_call_in_templates")
        calls = ", ".join(each for each in dir(type(whole)) if not each.startswith(hidden))
        raise AttributeError(
            f"This {read.tracker.kind.name} has no {name!r}, and its model no such aggregate. "
            f"It has {calls}."
        )
    return read.by(name)


def _of_keys(read: Read, keys: tuple[object, ...]) -> Read:
    assert read.aggregate is not None
    return read._replace(keys=keys_to_read(read.aggregate, keys))


def _grouped(read: Read, field: str) -> Read:
    if read.source.queryset is None:
        raise UsageError("One document has no groups. Group the documents of across(queryset).")
    return read._replace(grouping=grouped_by(read.source.queryset, field), group_field=field)

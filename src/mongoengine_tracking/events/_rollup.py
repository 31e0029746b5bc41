"""`Rollup`, which counts events in total and by their dimensions.

A *dimension* is a property of an event, such as its type, and a *key* is one value of a dimension.
An *extractor* says where an event has a value: it is a dotted path, or a function of the event.

A rollup is one document of a hidden tracked model. That model has the counter `total`, an
`aggregate()` for each dimension, and a `unique()` for each unique count. So reading a rollup is
the same as reading any other document's trackers.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from .._api.aggregates import aggregate, check_pair_count
from .._api.keys import key_texts, nonempty_key
from .._api.kind import writer
from .._api.options import AppDefined, KeepDays
from .._api.progress import Progress, count_changes
from .._kinds.counter import Counter, track
from .._kinds.unique import Unique
from .._kinds.unique import unique as declare_unique
from .._mongoengine.fields import check_name
from .._mongoengine.locating import collections_of
from .._mongoengine.schema import Model
from .._storage.buffer.blocks import buffered
from .._storage.server.collections import ModelCollections
from .._storage.values.bson_values import get_path
from .._time.moments import When
from .._time.zones import ZoneLike
from ..errors import DeclarationError, FlushError, InputError, UsageError
from ._models import tracked_model

Event = Mapping[str, AppDefined]
Extractor = str | Callable[[Event], object]
# One event's keys, by the name of their dimension.
EventKeys = dict[str, list[str]]


class Rollup:
    """Counts of events, in total and by each of their dimensions.

    A dimension is a property of an event, such as its type, and a key is one value of a dimension.
    Each event adds 1 to the total, and 1 under its key in each dimension. The events themselves
    are not stored. All rollups share the collection `rollups` and its side collections.

    Read the counts through these attributes:

    - `rollup.total` is a `Counter`.
    - `rollup.<dimension>` is a `Breakdown` of the total.
    - `rollup.<name>` is a `Unique`, for each name in `unique`. It has the same breakdowns.

    A type checker cannot tell a dimension's name from a unique count's. For checked code, read a
    dimension as `rollup.total.langs`, and annotate a unique count, as in
    `visitors: Unique = rollup.visitors`.

    `time`, and each value of `dimensions` and `unique`, is either a dotted path into the event,
    such as `"repository.language"`, or a function that takes the event and returns the value.

    Args:
        name: The rollup's name, of 1 to 100 letters, digits, `_` or `-`. Rollups with the same
            name share their counts.
        time: Where an event has its time. By default, an event counts when it is recorded.
        dimensions: The name of each dimension, and where an event has its key. An event that lacks
            the key, or has `None`, skips that dimension. A list or a set counts once under each of
            its keys, and once in the total. A tuple is one key.
        unique: The name of each unique count, and where an event has the value whose distinct
            values are counted, such as `{"visitors": "actor"}`. An event that lacks the value
            skips that count. This option needs the `unique` extra.
        cross: The pairs of dimensions whose keys are also counted together, such as
            `[("langs", "types")]`. Then `rollup.langs("Python").types` can be read.
        timezone: The time zone of the rollup's days, as in `track()`.
        buffer_seconds: How long counts may wait in memory, as in `track()`. By default, `record()`
            writes at once.
        keep_days: When old days move to the history collection, as in `track()`.
        alias: The MongoEngine connection to use.

    Attributes:
        name: The rollup's name.
        time: The path or function that gives an event's time, or `None`.
        dimensions: The path or function of each dimension, by its name.
        uniques: The path or function of each unique count, by its name.

    Raises:
        DeclarationError: An option is not valid. For example, a dimension is named like an
            attribute of `Rollup`, or `cross` names a dimension that does not exist.

    Examples:
        >>> from mongoengine_tracking.events import Rollup
        >>> github = Rollup(
        ...     "github",
        ...     time="created_at",
        ...     dimensions={"langs": "repository.language", "types": "type"},
        ...     cross=[("langs", "types")],
        ... )
        >>> github.record({"created_at": "2025-06-14 09:00Z", "type": "Gist"})
        >>> push = {"created_at": "2025-06-15 09:00Z", "type": "Push"}
        >>> github.record_many(
        ...     push | {"repository": {"language": name}} for name in ("Python", "Ruby", "Python")
        ... )
        3
        >>> github.total.last_days(2)
        [1, 3]
        >>> github.langs.top(10, days=30)
        [('Python', 2), ('Ruby', 1)]
        >>> github.langs("Python").types.today
        {'Push': 2}
    """

    def __init__(
        self,
        name: str,
        *,
        time: Extractor | None = None,
        dimensions: Mapping[str, Extractor] | None = None,
        unique: Mapping[str, Extractor] | None = None,
        cross: Iterable[tuple[str, str]] = (),
        timezone: ZoneLike | None = None,
        buffer_seconds: float | None = None,
        keep_days: KeepDays = "auto",
        alias: str = "default",
    ) -> None:
        self.name = check_name(name, "a rollup")
        self.time = time
        self.dimensions = dict(dimensions or {})
        self.uniques = dict(unique or {})
        self._cross = list(cross)
        self._check_cross()
        self._check_names_and_extractors()

        attributes: dict[str, object] = {}
        for dimension in self.dimensions:
            crossed_with = [second for first, second in self._cross if first == dimension]
            attributes[dimension] = aggregate(cross=crossed_with)
        attributes["total"] = track(
            timezone=timezone, buffer_seconds=buffer_seconds, keep_days=keep_days
        )
        for unique_name in self.uniques:
            attributes[unique_name] = declare_unique(
                timezone=timezone, buffer_seconds=buffer_seconds
            )
        self._model = tracked_model(
            "Rollup",
            attributes,
            collection="rollups",
            db_alias=alias,
            aggregates={"owner_field": "rollup_id"},
        )

    def __getattr__(self, name: str) -> AppDefined:
        """Return the `Unique` of a unique count, or the total's `Breakdown` by a dimension."""
        # `copy` and `pickle` call this on an instance without attributes, where `self.uniques`
        # would recurse.
        if name in self.__dict__.get("uniques", ()):
            return self._trackers().uniques[name]
        if name not in self.__dict__.get("dimensions", ()):
            raise AttributeError(f"This rollup has no dimension {name!r}.")
        return getattr(self.total, name)

    @property
    def total(self) -> Counter:
        """The `Counter` of all events. It has no cache, so each read queries the server."""
        return self._trackers().total

    @writer
    def record(self, event: Event) -> None:
        """Count one event: once in the total, and once under each of its keys.

        Args:
            event: The event, which is any mapping.

        Raises:
            InputError: The event lacks a usable time, a key is too long, or one of the rollup's
                functions raised. Nothing was counted.
            UsageError: The event is not a mapping, or has a value that cannot be a key.
        """
        self._record(self._trackers(), event)

    @writer
    def record_many(self, events: Iterable[Event]) -> int:
        """Count any number of events.

        The events are read one at a time and merged in the buffer, so a large file takes little
        memory and few commands. The counts are sent before the call returns.

        Args:
            events: The events, each of which is a mapping.

        Returns:
            The number of events that were recorded.

        Raises:
            InputError: An event is unusable. The message says which event it was. The events
                before it are recorded, and the rest are not.
            FlushError: The counts could not be sent. The recorded events stay in the buffer for
                the next flush.
        """
        trackers = self._trackers()
        recorded = 0
        with buffered():
            for event in events:
                try:
                    self._record(trackers, event)
                except (InputError, UsageError, FlushError) as error:
                    error_class = FlushError if isinstance(error, FlushError) else InputError
                    raise error_class(
                        f"Event {recorded + 1:,} was not recorded; the {recorded:,} before it "
                        f"were. {error} The event: {event!r:.300}"
                    ) from error
                recorded += 1
        return recorded

    @writer
    def archive(self, progress: Progress | None = None) -> int:
        """Move this rollup's old days to the history collection, as a model's `archive()` does.

        The call also converts what versions before 0.4.0 stored for the rollup's unique counts.

        Args:
            progress: A function that is called with the number of documents changed so far.

        Returns:
            The number of documents that changed. The total is one document, and so is each key.

        Raises:
            UsageError: The rollup has `keep_days=None` and no unique count, so nothing can move.
        """
        trackers = self._trackers()
        stores = [trackers.total._store(), *(each._store() for each in trackers.uniques.values())]
        # All rollups share these collections, and each rollup has its own `keep_days`.
        jobs = [
            store.storage.archive(store.locate().collections, store.fmt, owner_id=self.name)
            for store in stores
            if store.fmt.can_archive
        ]
        if not jobs:
            raise UsageError(f"The rollup {self.name} keeps all of its days. Give it keep_days=.")
        return count_changes(chain.from_iterable(jobs), progress)

    def keys_of(self, event: Event) -> dict[str, list[str]]:
        """Return the keys that an event would be counted under, without counting it.

        Args:
            event: The event.

        Returns:
            The event's keys as text, by dimension. A dimension that the event lacks has an empty
            list.

        Raises:
            InputError: A key is too long, a dimension's function raised, or two crossed
                dimensions make more than 1,000 pairs of keys.
            UsageError: The event is not a mapping, or has a value that cannot be a key.
        """
        return self._keys_of(event, key_texts)

    def _keys_of(self, event: Event, to_keys: Callable[[str, object], list[str]]) -> EventKeys:
        """Do as `keys_of` does, with a function that turns a dimension's value into its keys."""
        if not isinstance(event, Mapping):
            raise UsageError(f"An event is a mapping, not a {type(event).__name__}.")
        keys = {
            name: to_keys(name, _extract(name, extractor, event))
            for name, extractor in self.dimensions.items()
        }
        for first, second in self._cross:
            check_pair_count(first, len(keys[first]), second, len(keys[second]))
        return keys

    def ids_of(self, event: Event) -> dict[str, str]:
        """Return the values that an event would add to the unique counts, without counting it.

        Args:
            event: The event.

        Returns:
            The event's value as text, by the name of each unique count. A value that is missing,
            `None` or `""` is left out.

        Raises:
            InputError: A value is blank or too long, or a unique count's function raised.
            UsageError: A value cannot be an id, as a list or a boolean cannot.
        """
        ids = {}
        for name, extractor in self.uniques.items():
            value = _extract(name, extractor, event)
            if value not in (None, ""):
                ids[name] = nonempty_key("an id", value)
        return ids

    def _check_cross(self) -> None:
        """Refuse a bad pair. The model's own check never sees a pair with an unknown first name."""
        dimensions = list(self.dimensions)
        for pair in self._cross:
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] != pair[1]
            if not is_pair or any(name not in dimensions for name in pair):
                raise DeclarationError(
                    f"cross= takes a list of pairs, and {pair!r} is not a pair of two different "
                    f"dimensions. This rollup has {dimensions}."
                )

    def _check_names_and_extractors(self) -> None:
        """Refuse a name that cannot become an attribute of the rollup, and a bad extractor."""
        taken_names = [*dir(self), "id", "meta"]
        for name, extractor in (*self.dimensions.items(), *self.uniques.items()):
            check_name(name, "a dimension or a unique count")
            if name in taken_names:
                raise DeclarationError(f"{name!r} would hide Rollup.{name}. Choose another name.")
            taken_names.append(name)
            _check_extractor(name, extractor)
        if self.time is not None:
            _check_extractor("time", self.time)

    def _trackers(self) -> "_Trackers":
        model: type = self._model  # mypy does not see that `Model` is hashable.
        return _trackers_of(model, self.name, tuple(self.uniques), collections_of(model))

    def _record(self, trackers: "_Trackers", event: Event) -> None:
        keys = self.keys_of(event)
        ids = self.ids_of(event)
        at = None
        if self.time is not None:
            at = _extract("time", self.time, event)
            if at is None:
                raise InputError(f"It has no time at {self.time!r}.")
        trackers.count_event(keys, ids, at)  # type: ignore[arg-type]  # The trackers check `at`.


class _Trackers(NamedTuple):
    """A rollup's trackers, which hold no counts."""

    total: Counter
    uniques: dict[str, Unique]

    def count_event(self, keys: EventKeys, ids: Mapping[str, str], at: When | None) -> None:
        # The ids go first. If a write fails and the caller retries, an id still counts only once.
        for name, id_ in ids.items():
            self.uniques[name](**keys).add(id_, at)
        self.total(**keys).inc(at)


@lru_cache(maxsize=1024)
def _trackers_of(
    model: Model, name: str, uniques: tuple[str, ...], collections: ModelCollections
) -> _Trackers:
    """Return a rollup's trackers. They are kept, because `upsert` costs more than a buffered count.

    `collections` is only a part of the cache's key, which changes when the application reconnects.
    """
    total = model.total.upsert(pk=name)
    return _Trackers(total, {unique: getattr(model, unique).upsert(pk=name) for unique in uniques})


def _check_extractor(name: str, extractor: object) -> None:
    is_path = isinstance(extractor, str) and extractor != ""
    if not (is_path or callable(extractor)):
        raise DeclarationError(f"{name} needs a dotted path or a function, not {extractor!r}.")


def _extract(name: str, extractor: Extractor, event: Event) -> object:
    """Return an event's value, or `None` if the path leads nowhere. `name` is for the error."""
    if isinstance(extractor, str):
        return get_path(event, extractor)
    try:
        return extractor(event)
    except Exception as error:
        raise InputError(f"The function for {name} raised {error!r}.") from error

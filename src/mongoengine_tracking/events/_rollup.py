"""Counts of events, in total and by each of their dimensions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._api.aggregates import aggregate, check_pair_count
from .._api.keys import key_texts, nonempty_key
from .._api.kind import writer
from .._api.options import KeepDays
from .._api.progress import Progress, count_changes
from .._kinds import unique as unique_ids
from .._kinds.counter import Counter, track
from .._mongoengine.fields import check_name
from .._storage.buffer.blocks import buffered
from .._storage.documents import get_path
from .._storage.history.archiving import archive, worth_reading
from .._storage.refs import matching_holders
from .._time.moments import When
from .._time.zones import ZoneLike
from ..errors import DeclarationError, FlushError, InputError, UsageError
from ._models import tracked_model

Event = Mapping[str, Any]
# A dotted path into an event, or a function of the event.
Extractor = str | Callable[[Event], Any]
Count = Callable[[Mapping[str, list[str]], Mapping[str, str], When | None], None]


class Rollup:
    """One document with a counter, `total`, and an aggregate for each dimension.

    Without `time`, events count when they are recorded. Each of `unique` counts the different
    values of a field. `cross` lists the pairs of dimensions whose keys are also counted together,
    such as `[("langs", "types")]`. The other options are `track()`'s, and `alias` is the
    MongoEngine connection.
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
        self._cross = _checked_pairs(cross, list(self.dimensions))
        taken = [*dir(self), "id", "meta"]
        for each, source in (*self.dimensions.items(), *self.uniques.items()):
            if check_name(each, "a dimension or a unique count") in taken:
                raise DeclarationError(f"{each!r} would hide Rollup.{each}. Choose another name.")
            taken.append(each)
            _check_extractor(each, source)
        if time is not None:
            _check_extractor("time", time)

        members: dict[str, Any] = {}
        for dimension in self.dimensions:
            members[dimension] = aggregate(cross=[b for a, b in self._cross if a == dimension])
        members["total"] = track(
            timezone=timezone, buffer_seconds=buffer_seconds, keep_days=keep_days
        )
        for each in self.uniques:
            members[each] = unique_ids.unique(timezone=timezone, buffer_seconds=buffer_seconds)
        self._model = tracked_model(
            "Rollup",
            members,
            collection="rollups",
            db_alias=alias,
            aggregates={"owner_field": "rollup_id"},
        )

    def __getattr__(self, name: str) -> Any:
        """Return a dimension's `Breakdown` of the total, or a `Unique`."""
        if name in self.__dict__.get("uniques", ()):
            return getattr(self._model, name).upsert(pk=self.name)
        if name not in self.__dict__.get("dimensions", ()):
            raise AttributeError(f"This rollup has no dimension {name!r}.")
        return getattr(self.total, name)

    @property
    def total(self) -> Counter:
        """The counter of all events. Each read asks the server."""
        counter: Counter = self._model.total.upsert(pk=self.name)
        return counter

    @writer
    def record(self, event: Event) -> None:
        """Count one event: once in the total, and once under each key that it has."""
        self._record(self._counting(), event)

    @writer
    def record_many(self, events: Iterable[Event]) -> int:
        """Count any number of events through the buffer, and return how many there were.

        An unusable event stops it with an error. The events before that one are recorded.
        """
        count, recorded = self._counting(), 0
        with buffered():
            for event in events:
                try:
                    self._record(count, event)
                except (InputError, UsageError, FlushError) as error:
                    kind = FlushError if isinstance(error, FlushError) else InputError
                    raise kind(
                        f"Event {recorded + 1:,} was not recorded; the {recorded:,} before it "
                        f"were. {error} The event: {event!r:.300}"
                    ) from error
                recorded += 1
        return recorded

    @writer
    def archive(self, progress: Progress | None = None) -> int:
        """Move this rollup's old days to the history now, as a model's `archive()` does."""
        store = self.total._store()
        fmt, collections = store.fmt, store.locate().collections
        if fmt.keep_days is None:
            raise UsageError(f"The rollup {self.name} keeps all of its days. Give it keep_days=.")
        # All rollups share these collections, and each has a `keep_days` of its own.
        own = {"$or": [{"_id": self.name}, {collections.owner_field: self.name}]}
        holders = matching_holders(collections, own | worth_reading(collections, fmt))
        return count_changes((archive(ref, [fmt]) for ref in holders), progress)

    def keys_of(self, event: Event) -> dict[str, list[str]]:
        """Return an event's keys in each dimension: none, one, or those of a list or a set."""
        if not isinstance(event, Mapping):
            raise UsageError(f"An event is a mapping, not a {type(event).__name__}.")
        keys = {
            name: key_texts(name, _extract(name, source, event))
            for name, source in self.dimensions.items()
        }
        for one, other in self._cross:
            check_pair_count(one, len(keys[one]), other, len(keys[other]))
        return keys

    def ids_of(self, event: Event) -> dict[str, str]:
        """Return an event's id for each unique count that it does not lack."""
        found = {name: _extract(name, source, event) for name, source in self.uniques.items()}
        return {n: nonempty_key("an id", id_) for n, id_ in found.items() if id_ not in (None, "")}

    def _counting(self) -> Count:
        """Return a function that counts one event, which finds the trackers only once."""
        total, uniques = self.total, {name: getattr(self, name) for name in self.uniques}

        def count(keys: Mapping[str, list[str]], ids: Mapping[str, str], at: When | None) -> None:
            for name, id_ in ids.items():  # First, as repeating these does no harm.
                uniques[name](**keys).add(id_, at)
            total(**keys).inc(at)

        return count

    def _record(self, count: Count, event: Event) -> None:
        keys, ids = self.keys_of(event), self.ids_of(event)
        at: When | None = None
        if self.time is not None and (at := _extract("time", self.time, event)) is None:
            raise InputError(f"It has no time at {self.time!r}.")
        count(keys, ids, at)


def _checked_pairs(
    cross: Iterable[tuple[str, str]], dimensions: list[str]
) -> list[tuple[str, str]]:
    pairs = list(cross)
    for pair in pairs:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] != pair[1]
        if not is_pair or any(name not in dimensions for name in pair):
            raise DeclarationError(
                f"cross= takes a list of pairs, and {pair!r} is not a pair of two different "
                f"dimensions. This rollup has {dimensions}."
            )
    return pairs


def _check_extractor(name: str, source: object) -> None:
    if not (callable(source) or (isinstance(source, str) and source)):
        raise DeclarationError(f"{name} needs a dotted path or a function, not {source!r}.")


def _extract(name: str, source: Extractor, event: Event) -> Any:
    if isinstance(source, str):
        return get_path(event, source)
    try:
        return source(event)
    except Exception as error:
        raise InputError(f"The function for {name} raised {error!r}.") from error

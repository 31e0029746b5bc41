"""Counts one view or goal, whether the application or the script reported it.

Counting must never slow a page or break it. So the writes are made in the background, and a
problem that is not the caller's mistake is logged. Inside a `buffered()` block, which is how an
import runs, every problem is raised instead.
"""

import hmac
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from ..._api.keys import nonempty_key
from ..._kinds.unique import Unique
from ..._mongoengine.schema import schema_of
from ..._storage.buffer.background import in_background
from ..._storage.buffer.blocks import is_in_block
from ..._time.settings import application_zone
from ..._time.spans import HOUR
from ..._time.zones import UTC, Zone
from ...errors import FlushError
from ...events import LiveCounter, Rollup
from .._requests.mounting import FrameworkRequest
from .keys import KeyLimit, Keys, keys_of
from .tokens import Countable
from .views import View

RequestFunction = Callable[[FrameworkRequest], object]

_SECONDS_BETWEEN_LOGS = 60

_log = logging.getLogger("mongoengine_tracking")


class Problems:
    """Logs how often each problem has happened, at most once a minute.

    During an outage or a flood, every request has the same problem, which would flood the log too.
    """

    def __init__(self, domain: str) -> None:
        self._domain = domain
        self._counts: dict[str, int] = {}
        self._next_log_at: dict[str, float] = {}

    def note(self, problem: str) -> None:
        self._counts[problem] = self._counts.get(problem, 0) + 1
        self.log_what_is_due()

    def log_what_is_due(self) -> None:
        for problem in list(self._counts):
            if time.time() >= self._next_log_at.get(problem, 0):
                self._next_log_at[problem] = time.time() + _SECONDS_BETWEEN_LOGS
                count = self._counts.pop(problem, 0)
                _log.warning("%s: %s Times since the last log: %d.", self._domain, problem, count)


@dataclass(frozen=True)
class Recorder:
    """A website's counters, and its rules for counting. `Website` describes the options."""

    domain: str
    secret: bytes = field(repr=False)
    zone: Zone | None
    own_hosts: Collection[str]
    ignore: RequestFunction | None
    country: RequestFunction | None
    visitor: RequestFunction | None
    key_limit: KeyLimit
    buffer_seconds: float
    views: Rollup
    goals: Mapping[str, Rollup]
    live: LiveCounter
    problems: Problems

    def record(
        self,
        request: FrameworkRequest,
        view: View,
        trackers: Sequence[Countable],
        goal: str | None,
        instant: float | None = None,
        given_keys: Mapping[str, str | None] | None = None,
    ) -> bool:
        """Count what has passed every check but `ignore`. The rest is as in `Website.count`."""
        if self._ask("ignore", self.ignore, request):
            return False
        at = None if instant is None else UTC.moment(instant)
        instant = time.time() if instant is None else instant
        visitor = self._visitor_of(request, view, instant)
        keys = self._keys_of(request, view, instant, given_keys or {})

        own = [self.views.visitors, self.views.total] if goal is None else [self.goals[goal].total]
        # Each collection has a buffer of its own, and a full buffer must not stop the others.
        with in_background(self.buffer_seconds):
            is_counted = self._write("the site", partial(_add, own, keys, visitor, at))
            for tracker in trackers:
                self._write("a document", partial(_add, [tracker], keys, visitor, at))
            if goal is None and at is None:
                self._write("the live counter", self.live.inc)
        self.problems.log_what_is_due()
        return is_counted

    def _visitor_of(self, request: FrameworkRequest, view: View, instant: float) -> str:
        if name := self._ask("visitor", self._visitor_name, request):
            text = f"named visitor\n{self.domain}\n{name}"
        else:
            day = (self.zone or application_zone()).day_at(instant)
            text = f"visitor\n{self.domain}\n{day}\n{view.address}\n{view.agent}"
        return hmac.digest(self.secret, text.encode(errors="replace"), "sha256").hex()

    def _visitor_name(self, request: FrameworkRequest) -> str | None:
        name = None if self.visitor is None else self.visitor(request)
        return None if name is None or name == "" else nonempty_key("a visitor", name)

    def _keys_of(
        self, request: FrameworkRequest, view: View, instant: float, given: Mapping[str, str | None]
    ) -> Keys:
        computed = keys_of(view, self.own_hosts, self._ask("country", self.country, request))
        keys = {name: key for name, key in {**computed, **given}.items() if key is not None}
        if self.key_limit.apply(keys, hour=int(instant // HOUR)):
            self.problems.note("A key counted as (other), because its hour is past max_keys.")
        return keys

    def _ask(
        self, option: str, function: RequestFunction | None, request: FrameworkRequest
    ) -> object:
        """Call the application's function for an option. `None` if it has none, or if it fails."""
        try:
            return None if function is None else function(request)
        except Exception as error:
            if is_in_block():
                raise
            # The error's text is left out, because a GeoIP library's has the visitor's address.
            self.problems.note(f"The function for {option}= failed with {type(error).__name__}.")
            return None

    def _write(self, target: str, write: Callable[[], None]) -> bool:
        """Make a buffered write. Return `False` if the buffer was too full to take the write."""
        try:
            write()
        except FlushError:
            if is_in_block():
                raise
            self.problems.note(f"A count for {target} was dropped, because its buffer is full.")
            return False
        return True


def _add(trackers: Sequence[Countable], keys: Keys, visitor: str, at: datetime | None) -> None:
    """Count a view in each tracker, under the keys of the aggregates that its model has."""
    for tracker in trackers:
        aggregates = schema_of(tracker._model()).aggregates
        wanted = {name: key for name, key in keys.items() if name in aggregates}
        if tracker._keys:  # A key that the tracker was given replaces the view's key.
            given = {ns for ns, _ in tracker._keys}
            wanted = {name: key for name, key in wanted.items() if aggregates[name].ns not in given}
        with_keys = tracker(**wanted)
        if isinstance(with_keys, Unique):
            with_keys.add(visitor, at)
        else:
            with_keys.inc(at)

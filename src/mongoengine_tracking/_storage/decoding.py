"""From a holder to a timeline, refusing what is not in the format."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .._results.timeline import Amount, Number, Timeline, merge
from ..errors import CorruptDataError, TrackingError
from .codec import NOTHING
from .documents import Doc
from .format import TrackerFormat

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


class Decoder:
    """One holder, decoded a day at a time as readers ask."""

    __slots__ = ("_checked", "_with_parts", "decoded", "fmt", "holder")

    def __init__(self, fmt: TrackerFormat, holder: Doc) -> None:
        self.fmt = fmt
        self.holder = holder
        self.decoded: dict[int, Timeline] = {}
        self._with_parts, self._checked = True, False

    def check(self) -> None:
        """Refuse what would hide amounts from a reader that asks only for some days."""
        if self._checked:
            return
        for hash_ in self.fmt.hashes:
            if not isinstance(self.holder.get(hash_, NOTHING), Mapping):
                raise corrupt(self.fmt, f"{hash_} is not a hash")
        for codec in self.fmt.codecs:
            codec.check(self.holder)
        self._checked = True

    def filled_days(self) -> list[int]:
        """Return the UTC days that hold something, in order."""
        self.check()
        with malformed(self.fmt, "a key is not a day's number"):
            return sorted({int(day) for _, day, cells in self.fmt.days(self.holder) if cells})

    def timeline(self, days: range, parts: bool = True) -> Timeline:
        """Return the slots of some UTC days. Without `parts`, a slot may be a whole hour."""
        self.check()
        if parts != self._with_parts:
            self.decoded, self._with_parts = {}, parts
        starts: list[int] = []
        amounts: list[Amount] = []
        for day in days if len(days) <= 400 else filter(days.__contains__, self.filled_days()):
            if (slots := self.decoded.get(day)) is None:
                try:
                    slots = merge([c.decode(self.holder, day, parts) for c in self.fmt.codecs])
                except _MALFORMED as error:
                    raise corrupt(self.fmt, f"day {day} is not a hash of finite numbers") from error
                self.decoded[day] = slots
            starts += slots.starts
            amounts += slots.amounts
        return Timeline(starts, amounts)

    def total(self) -> Number:
        self.check()
        with malformed(self.fmt, "a value is not a finite number"):
            return self.fmt.codec.total(self.holder)


def corrupt(fmt: TrackerFormat, cause: str) -> CorruptDataError:
    return CorruptDataError(
        f"What is stored for {fmt.path} is corrupt: {cause}. "
        "Repair it in the database, or start again with clear()."
    )


@contextmanager
def malformed(fmt: TrackerFormat, cause: str) -> Iterator[None]:
    """Report what Python raises on a hash of the wrong shape as corrupt data."""
    try:
        yield
    except TrackingError:
        raise
    except _MALFORMED as error:
        raise corrupt(fmt, cause) from error

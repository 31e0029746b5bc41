"""What one tracker held when it was read, plus what its instance has written since."""

from contextlib import suppress
from typing import Any

from .._time.spans import ALL_DAYS
from ..errors import CorruptDataError
from .buffer.writes import BufferedWrite
from .decoding import Decoder, malformed
from .documents import Doc
from .format import TrackerFormat
from .write import Amounts

_MOST_PENDING = 100  # How many writes wait to be merged in, if nothing reads.


class Cache:
    """A consistent snapshot: its days and its list of archived chunks come from one read.

    A signal handler may interrupt any call here. So each change is worked out first, and then
    made by statements with no call or jump between them.
    """

    __slots__ = ("_pending", "_stored", "buffered", "chunks", "days", "fmt", "is_as_loaded")

    def __init__(self, fmt: TrackerFormat, holder: Doc, days: range = ALL_DAYS) -> None:
        self.fmt = fmt
        self.days = days  # The UTC days that were loaded.
        self.chunks: dict[Any, Decoder] = {}  # The archived chunks fetched so far, by id.
        self.is_as_loaded = False  # Whether it is all that a load brought, with no change since.
        # The instance's amounts in each write that waits in the buffer, which may yet drop it.
        self.buffered: dict[BufferedWrite, Amounts] = {}
        # Stored amounts, kept apart until a read to keep writes cheap. They are in order, so
        # floats round as on the server.
        self._pending: tuple[Amounts, ...] = ()
        self._stored = Decoder(fmt, holder)

    def covers(self, days: range) -> bool:
        return self.days.start <= days.start and days.stop <= self.days.stop

    def add(self, amounts: Amounts) -> None:
        """Note a write of one slot that the server has accepted."""
        ((start, amount),) = amounts.items()
        self.is_as_loaded = False
        last = self._pending[-1] if self._pending else {}
        if type(amount) is int and type(last.get(start)) is int:
            self._pending = (*self._pending[:-1], last | {start: last[start] + amount})
        else:
            self._pending += (amounts,)
            self._limit_pending()

    def take_ended(self) -> None:
        """Keep the amounts of buffered writes that were stored, and forget those dropped."""
        for write, amounts in list(self.buffered.items()):
            is_stored = write.outcome(self.fmt.main_path)
            if is_stored is not None and write in self.buffered:
                del self.buffered[write]
                if is_stored:
                    self._pending += (amounts,)
                    self.is_as_loaded = False
        self._limit_pending()

    def stored(self) -> Decoder:
        """Return the stored days that are not archived, with the instance's own writes."""
        if self.buffered:
            self.take_ended()
        self._merge_pending()
        return self._stored

    def decoders(self) -> list[Decoder]:
        """Return all that counts and is not archived: what is stored, and what is buffered."""
        decoders = [self.stored()]
        for amounts in list(self.buffered.values()):
            decoders.append(Decoder(self.fmt, self.fmt.encode(dict(amounts))))
        return decoders

    def export(self) -> Doc:
        """Return the holder in a form that later writes leave alone."""
        stored, *waiting = (decoder.holder for decoder in self.decoders())
        holder = self.fmt.merged_copy(stored, waiting) if waiting else dict(stored)
        if self.days != ALL_DAYS:
            holder[self.fmt.window] = [self.days.start, self.days.stop]
        return holder

    def absorb(self, newer: Doc, days: range) -> bool:
        """Take some days from a newer read. Refuse if counts have moved in or out meanwhile."""
        holder = self.stored().holder
        if any(holder.get(mark) != newer.get(mark) for mark in self.fmt.marks):
            return False
        with malformed(self.fmt, "it is not a hash of days"):
            self._stored = Decoder(self.fmt, self.fmt.with_days(holder, newer, days))
        self.is_as_loaded = False
        return True

    def _limit_pending(self) -> None:
        if len(self._pending) >= _MOST_PENDING:
            with suppress(CorruptDataError):  # That is for a reader to report.
                self._merge_pending()

    def _merge_pending(self) -> None:
        while pending := self._pending:
            before = self._stored
            try:
                with malformed(self.fmt, "it is not a hash of days"):
                    holder = self.fmt.merged_copy(before.holder, map(self.fmt.encode, pending))
            except CorruptDataError:
                self._pending = ()
                raise
            after = Decoder(self.fmt, holder)
            if self._pending is pending and self._stored is before:
                self._stored, self._pending = after, ()

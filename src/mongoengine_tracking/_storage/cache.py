"""What one tracker held when it was read, plus what its instance has written since."""

from contextlib import suppress
from itertools import groupby
from typing import Any

import bson

from .._results.timeline import Amount
from .._time.spans import ALL_DAYS
from ..errors import CorruptDataError
from .buffer.delivery import BufferedWrite
from .decoding import Decoder, malformed
from .documents import Doc
from .format import TrackerFormat
from .history.archiving import LARGE_BYTES

_WRITES_APART = 100  # How often it takes in its writes and measures itself, if nothing reads.


class Cache:
    """A consistent snapshot: its days and its list of archived chunks come from one read."""

    __slots__ = (
        "_buffered",
        "_live",
        "_shared",
        "_since_sized",
        "_size",
        "_written",
        "chunks",
        "days",
        "fmt",
    )

    def __init__(self, fmt: TrackerFormat, holder: Doc, days: range = ALL_DAYS) -> None:
        self.fmt = fmt
        self.days = days  # The UTC days that were loaded.
        self.chunks: dict[Any, Decoder] = {}  # The archived chunks fetched so far, by id.
        # Stored amounts, kept apart until a read to keep writes cheap. They are in order, so
        # floats round as on the server.
        self._written: list[dict[int, Amount]] = []
        # Amounts that wait in the buffer, which may yet drop them.
        self._buffered: dict[BufferedWrite, dict[int, Amount]] = {}
        self._live = Decoder(fmt, holder)
        self._shared = True
        self._size, self._since_sized = 0, _WRITES_APART

    @property
    def size(self) -> int:
        """About how many bytes its days take."""
        if self._since_sized >= _WRITES_APART:
            holder = self._live.holder
            self._size = len(bson.encode({h: holder.get(h) for h in self.fmt.hashes}))
            self._since_sized = 0
        return self._size

    @property
    def is_small(self) -> bool:
        """Whether neither it nor any of its rows, which are never larger, has had to archive."""
        return self.size <= LARGE_BYTES and self.fmt.history not in self._live.holder

    def covers(self, days: range) -> bool:
        return self.days.start <= days.start and days.stop <= self.days.stop

    def add(self, amounts: dict[int, Amount]) -> None:
        """Note a write that the server has accepted."""
        self._written.append(amounts)
        self._since_sized += 1
        if len(self._written) >= _WRITES_APART:
            with suppress(CorruptDataError):  # That is for a reader to report.
                _ = self.live

    def add_buffered(self, write: BufferedWrite, start: int, amount: Amount) -> dict[int, Amount]:
        """Note a buffered amount. Return all that this instance has in that write."""
        amounts = self._buffered.get(write)
        if amounts is None:
            self._take_ended()
            amounts = self._buffered[write] = {}
        amounts[start] = amounts[start] + amount if start in amounts else amount
        return amounts

    @property
    def live(self) -> Decoder:
        """The stored days that are not archived."""
        if self._buffered:
            self._take_ended()
        if self._written:
            written, self._written = self._written, []
            self._live.forget()
            with malformed(self.fmt, "it is not a hash of days"):
                # Runs are told apart by `repr`: 1 equals 1.0, but only 1.0 makes a sum a float.
                for _, run in groupby(written, repr):
                    repeats = list(run)
                    addition = self.fmt.encode(repeats[0])
                    for _ in repeats:
                        self.fmt.merge(self._own_holder(), addition)
        return self._live

    def export(self) -> Doc:
        """Return the holder in a form that later writes leave alone."""
        live, *waiting = self.decoders()
        holder = dict(live.holder)
        for decoder in waiting:
            holder |= {hash_: {**holder[hash_]} for hash_ in self.fmt.hashes if hash_ in holder}
            self.fmt.merge(holder, decoder.holder)
        if self.days != ALL_DAYS:
            holder[self.fmt.window] = [self.days.start, self.days.stop]
        self._shared = True
        return holder

    def absorb(self, holder: Doc, days: range) -> bool:
        """Take some days from a newer read. Refuse if counts have moved in or out meanwhile."""
        if any(self.live.holder.get(mark) != holder.get(mark) for mark in self.fmt.marks):
            return False
        with malformed(self.fmt, "it is not a hash of days"):
            own = self._own_holder()
            for hash_ in self.fmt.hashes:
                kept = {d: cells for d, cells in own.pop(hash_, {}).items() if int(d) not in days}
                kept |= {d: cells for d, cells in holder.get(hash_, {}).items() if int(d) in days}
                if kept or hash_ == self.fmt.main:
                    own[hash_] = kept
        self._live = Decoder(self.fmt, own)
        return True

    def decoders(self) -> list[Decoder]:
        """Return all that counts and is not archived: what is stored, and what is buffered."""
        decoders = [self.live]
        for amounts in self._buffered.values():
            decoders.append(Decoder(self.fmt, self.fmt.encode(amounts)))
        return decoders

    def _take_ended(self) -> None:
        for write in [write for write in self._buffered if write.ended]:
            amounts = self._buffered.pop(write, None)
            if amounts and write.stored:
                self.add(amounts)

    def _own_holder(self) -> Doc:
        holder = self._live.holder
        if self._shared:
            holder |= {hash_: {**holder[hash_]} for hash_ in self.fmt.hashes if hash_ in holder}
            self._shared = False
        return holder

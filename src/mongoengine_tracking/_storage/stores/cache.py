"""The cache that lets an instance read a tracker without a query.

A cache is one read of the tracker's fields, plus the writes that the same instance has made since.
It does not see anyone else's writes. It keeps amounts in three places, and a read adds them up:

- `_stored` has the fields as they were read.
- `_unmerged` has the amounts that the server has stored since. They are merged into `_stored` by
  the next read, which keeps writes cheap.
- `buffered` has the amounts that still wait in the buffer. They are kept apart because the buffer
  may yet drop them. They move to `_unmerged` once the server has stored them.

A signal handler may interrupt a change to a cache, and then use the tracker or raise. `is_changing`
shows that, and the store then drops the cache.
"""

from contextlib import suppress

from ..._time.spans import ALL_DAYS
from ...errors import CorruptDataError
from ..buffer.writes import BufferedWrite
from ..encoding.decoding import Decoder, reporting_corruption
from ..encoding.format import TrackerFormat
from ..values.bson_values import Doc
from ..writing.write import Amounts

# Unmerged writes are merged once there are this many, even if nothing reads the cache.
_MAX_UNMERGED = 100


class Cache:
    """What one instance knows of one tracker.

    The days and the list of archived chunks must come from the same read. Otherwise a day that was
    archived in between would be counted twice, or not at all.

    Args:
        fmt: The tracker's format.
        holder: The tracker's fields, as they were read.
        days: The UTC days that the read asked for.

    Attributes:
        chunks: The archived chunks that have been fetched so far, by their ids.
        is_changing: Whether a change has begun and has not been completed.
        buffered: This instance's amounts in each write that waits in the buffer. The buffer adds
            to this dict.
    """

    __slots__ = ("_stored", "_unmerged", "buffered", "chunks", "days", "fmt", "is_changing")

    def __init__(self, fmt: TrackerFormat, holder: Doc, days: range = ALL_DAYS) -> None:
        self.fmt = fmt
        self.days = days
        self.chunks: dict[object, Decoder] = {}
        self.is_changing = False
        self.buffered: dict[BufferedWrite, Amounts] = {}
        # These stay in the order of their writes, so that floats round as they did on the server.
        self._unmerged: list[Amounts] = []
        self._stored = Decoder(fmt, holder)

    def covers(self, days: range) -> bool:
        """Return whether the cache has every one of the UTC days."""
        return self.days.start <= days.start and days.stop <= self.days.stop

    def add(self, amounts: Amounts) -> None:
        """Record a write that the server has stored. `amounts` must have exactly one slot."""
        ((start, amount),) = amounts.items()
        self.is_changing = True
        last = self._unmerged[-1] if self._unmerged else {}
        if type(amount) is int and type(last.get(start)) is int:
            # Integers do not round, so the amount can join the last write to the same slot.
            self._unmerged[-1] = last | {start: last[start] + amount}
        else:
            self._unmerged.append(amounts)
        self.is_changing = False
        self._limit_unmerged()

    def settle_buffered_writes(self) -> None:
        """Keep the amounts of buffered writes that were stored, and forget the dropped writes."""
        self.is_changing = True
        for write, amounts in list(self.buffered.items()):
            is_stored = write.was_stored(self.fmt.main_path)  # `None` while the write still waits.
            if is_stored is not None:
                del self.buffered[write]
            if is_stored:
                self._unmerged.append(amounts)
        self.is_changing = False
        self._limit_unmerged()

    def settled_decoder(self) -> Decoder:
        """Return the fields as they were read, plus this instance's writes that are now stored."""
        if self.buffered:
            self.settle_buffered_writes()
        self._merge_own_writes()
        return self._stored

    def decoders(self) -> list[Decoder]:
        """Return the `settled_decoder`, and then a decoder for each write in the buffer."""
        decoders = [self.settled_decoder()]
        for amounts in list(self.buffered.values()):
            decoders.append(Decoder(self.fmt, self.fmt.encode(dict(amounts))))
        return decoders

    def export(self) -> Doc:
        """Return the tracker's fields, with the buffered amounts, for a copy of the instance.

        Later writes do not change the result. If the cache has only a range of days, the result
        names that range in the field `fmt.window`.
        """
        stored, *buffered = (decoder.holder for decoder in self.decoders())
        holder = self.fmt.merged_copy(stored, buffered) if buffered else dict(stored)
        if self.days != ALL_DAYS:
            holder[self.fmt.window] = [self.days.start, self.days.stop]
        return holder

    def replace_days(self, newer: Doc, days: range) -> bool:
        """Replace a range of UTC days with the same days from a newer read of the holder.

        Return `False`, and change nothing, if amounts have been moved into or out of the holder
        between the two reads, as archiving does. The two reads cannot be combined then.
        """
        holder = self.settled_decoder().holder
        if any(holder.get(field) != newer.get(field) for field in self.fmt.location_fields):
            return False
        with reporting_corruption(self.fmt, "it is not a hash of days"):
            self._stored = Decoder(self.fmt, self.fmt.with_days(holder, newer, days))
        return True

    def _limit_unmerged(self) -> None:
        if len(self._unmerged) >= _MAX_UNMERGED:
            with suppress(CorruptDataError):  # The write succeeded. A read reports the corruption.
                self._merge_own_writes()

    def _merge_own_writes(self) -> None:
        """Move the amounts in `_unmerged` into `_stored`."""
        if not self._unmerged:
            return
        self.is_changing = True
        with reporting_corruption(self.fmt, "it is not a hash of days"):
            holder = self.fmt.merged_copy(self._stored.holder, map(self.fmt.encode, self._unmerged))
        self._stored = Decoder(self.fmt, holder)
        self._unmerged = []
        self.is_changing = False

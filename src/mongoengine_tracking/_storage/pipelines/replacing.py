"""Replacing a span of time with some amounts, or with nothing: `set`, `erase` and `clear`."""

from ..._results.timeline import Amount
from ..._time.slots import stored_minutes
from ..._time.spans import FOREVER, MINUTES_A_DAY, Span
from ...errors import RefusedError
from ..decoding import Decoder
from ..documents import Doc
from ..format import TrackerFormat
from ..history import chunks
from ..refs import DocumentRef
from .expressions import Expression, chunk_within, is_empty, let, outside, select


class Replacement:
    """The filter and the pipeline that remove the slots which start in a span, and add amounts.

    It takes a pipeline, since what is left of a cut hour's total depends on the stored parts.
    """

    def __init__(self, fmt: TrackerFormat, span: Span, amounts: dict[int, Amount]) -> None:
        self.fmt = fmt
        self.span = span
        self.amounts = amounts
        self._source = f"${fmt.prefix}"

        self.conditions: Doc = {fmt.chunks_path: {"$not": chunks.straddling(span)}}
        fields = {fmt.history: self._history()} if span.whole_utc_days else {}
        if span == FOREVER:  # Reads nothing, so it also removes what is corrupt.
            fields |= dict.fromkeys([*fmt.hashes, fmt.merged], "$$REMOVE") | {
                fmt.main: {"$literal": {}}
            }
        else:
            self.conditions["$expr"] = {"$and": [c.replaceable(self._source) for c in fmt.codecs]}
            fields |= {hash_: self._hash(hash_) for hash_ in fmt.hashes}
        self.remainder = fields[fmt.main]  # What is left of the main hash.
        self.pipeline = [{"$set": {fmt.prefix + field: value for field, value in fields.items()}}]
        if amounts:
            added = fmt.extend_update({}, fmt.encode(amounts))["$inc"].items()
            sums = {path: {"$add": [{"$ifNull": [f"${path}", 0]}, n]} for path, n in added}
            self.pipeline.append({"$set": sums})

    def apply(self, ref: DocumentRef, conditions: Doc, also: Doc | None = None) -> Doc | None:
        """Change one holder, and return its days in the span. `None` if it does not exist.

        `also` has more fields for the same update to set, which are returned too.
        """
        fmt, also, creates = self.fmt, also or {}, bool(self.amounts)
        removing, *adding = self.pipeline
        pipeline = [{"$set": removing["$set"] | also}, *adding]
        returned = fmt.projection(self.span.utc_days) | dict.fromkeys(also, 1)
        for _ in range(chunks.ATTEMPTS):
            every = conditions | self.conditions
            if document := ref.update(pipeline, every, returned, create=creates):
                return document
            if (document := ref.find(returned, conditions)) is None:
                if creates and ref.can_create and not ref.find({"_id": 1}):
                    continue  # An erase has dropped the new row while it was still empty.
                return None
            Decoder(fmt, fmt.holder(document)).check()
            chunks.restore({ref: document}, fmt, self.span)
        raise RefusedError(
            f"Could not change archived days of {fmt.path} in {ref.label}: they are being "
            f"archived again and again, or are missing from {ref.collections.history.name}."
        )

    def _history(self) -> Expression:
        """The history without the chunks that lie wholly in the span."""
        listing, covered = f"${self.fmt.chunks_path}", chunk_within(self.span.whole_utc_days)
        changed = {
            "rev": {"$add": [f"${self.fmt.rev_path}", 1]},
            "chunks": select(listing, {"$not": [covered]}),
        }
        none_covered = is_empty(select({"$ifNull": [listing, []]}, covered))
        return {"$cond": [none_covered, self._source + self.fmt.history, changed]}

    def _hash(self, hash_: str) -> Expression:
        """A hash without the span's days, but for what is left of the first and the last."""
        minutes, ends = stored_minutes(self.span), []
        days = range(minutes[0] // MINUTES_A_DAY, minutes[-1] // MINUTES_A_DAY + 1)
        for day in sorted({days[0], days[-1]}):
            own = range(minutes.start - day * MINUTES_A_DAY, minutes.stop - day * MINUTES_A_DAY)
            left = self.fmt.hashes[hash_].left_on_server(self._source, hash_, day, own)
            ends.append({"k": str(day), "v": {"$arrayToObject": left}})
        filled = select(ends, {"$ne": ["$$this.v", {"$literal": {}}]})
        rebuilt: Expression = {"$arrayToObject": "$$kept"}
        if hash_ != self.fmt.main:
            rebuilt = {"$cond": [is_empty("$$kept"), "$$REMOVE", rebuilt]}
        return let(
            "kept", {"$concatArrays": [outside(self._source + hash_, days), filled]}, rebuilt
        )

"""Fetching one holder, and the archived chunks that a request needs of it."""

from collections.abc import Callable

from .decoding import Decoder
from .documents import Doc
from .format import TrackerFormat
from .history import chunks
from .refs import DocumentRef
from .request import Found, Request
from .snapshot import Snapshot


def read(ref: DocumentRef, fmt: TrackerFormat, request: Request) -> Found:
    """Answer a request about a row or a document, with no cache."""

    def fetch() -> Snapshot:
        holder = find_holder(ref, fmt, fmt.projection_for(request), {})
        if holder is None:
            raise ref.missing()
        return Snapshot([Decoder(fmt, holder)], {})

    return with_chunks(lambda: ref, request, fetch(), fetch).answer(request)


def find_holder(ref: DocumentRef, fmt: TrackerFormat, paths: Doc, conditions: Doc) -> Doc | None:
    """Return some paths of a tracker, or `None` if no write can create its missing document."""
    document = ref.find(paths, conditions)
    if document and fmt.main_path not in paths and fmt.main not in fmt.holder(document):
        # A projection of days also leaves the hash out if it is corrupt, and is not a hash.
        document = ref.find(fmt.projection(), conditions)
    if document is None and not ref.can_create:
        return None
    return fmt.holder(document or {})


def with_chunks(
    locate: Callable[[], DocumentRef],
    request: Request,
    snapshot: Snapshot,
    fetch_again: Callable[[], Snapshot],
) -> Snapshot:
    """Give a snapshot the chunks for a request. If any has been replaced, take a new snapshot."""
    for _ in range(chunks.ATTEMPTS):
        entries = snapshot.missing_chunks(request)
        if not entries:
            return snapshot
        ref = locate()
        found = chunks.find(ref.collections.history, [ref.find_owner_id()], entries)
        if snapshot.take_chunks(entries, found):
            return snapshot
        snapshot = fetch_again()
    raise chunks.lost(locate().collections, snapshot.fmt)

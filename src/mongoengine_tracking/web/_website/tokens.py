"""Tokens: signed text that names trackers, so that the script of a cached page can count in them.

A token stays in pages and caches for years, so what it holds is a stored format. It is a list with
one `_Target` for each tracker, as JSON that `itsdangerous` compresses and signs.
"""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import bson
from itsdangerous import BadData, URLSafeSerializer
from mongoengine import ConnectionFailure

from ..._kinds.counter import Counter
from ..._kinds.unique import Unique
from ..._mongoengine.locating import class_filter, collections_of, owner_ref
from ..._mongoengine.pinning import collection_at, location_of
from ..._mongoengine.schema import find_model, is_embedded, model_name, schema_of
from ...errors import UsageError

# A tracker in which a view can count.
Countable = Counter | Unique

MAX_TRACKERS = 20  # Anyone can post a token, and each of its trackers costs the endpoint a write.


class _Target(NamedTuple):
    """One tracker of one document."""

    model: str  # As `model_name` gives it.
    tracker: str  # The name of the attribute.
    # Where the document is, which `switch_db` or `switch_collection` may have chosen.
    alias: str
    collection: str
    key: str  # The document's `_id` and any shard key, as BSON in Base64.


class Tokens:
    """Makes and reads the tokens of one site. Another site's tokens are foreign to it."""

    def __init__(self, secret: bytes, domain: str) -> None:
        self._serializer = URLSafeSerializer(
            secret, salt=f"token for {domain}", signer_kwargs={"digest_method": hashlib.sha256}
        )
        self._model_of = cache(find_model)  # It gets only signed names, so it stays small.

    def make(self, trackers: Sequence[Countable]) -> str:
        if len(trackers) > MAX_TRACKERS:
            raise UsageError(f"A token names at most {MAX_TRACKERS} trackers, not {len(trackers)}.")
        return self._serializer.dumps([_target_of(tracker) for tracker in trackers])

    def read(self, token: str) -> tuple[list[Countable], bool]:
        """Return the trackers that a token names, and whether the token was usable in full."""
        try:
            targets = [_Target(*fields) for fields in self._serializer.loads(token)]
        except BadData:
            return [], False
        trackers = []
        for target in targets:
            try:
                trackers.append(self._tracker_of(target))
            except (LookupError, ConnectionFailure):  # The model, tracker or alias is gone.
                continue
        return trackers, len(trackers) == len(targets)

    def _tracker_of(self, target: _Target) -> Countable:
        model = self._model_of(target.model)
        if target.tracker not in schema_of(model).trackers:
            raise LookupError(target.tracker)
        collections = collections_of(model, collection_at((target.alias, target.collection)))
        key = bson.decode(b64decode(target.key), collections.documents.codec_options)
        ref = owner_ref(model, collections, key, class_filter(model))
        tracker = getattr(model, target.tracker)._unloaded(ref)
        if not isinstance(tracker, Countable):
            raise LookupError(target.tracker)
        return tracker


def _target_of(tracker: Countable) -> _Target:
    model, ref = tracker._model(), tracker._store().locate()
    location = location_of(ref.gateway.collection)
    if is_embedded(model):
        problem = "belongs to an embedded document. Give a tracker of its root document"
    elif ref.can_create:
        problem = "is from upsert(), and a token never creates a document. Use of(pk)"
    elif tracker._keys:
        problem = "has keys, and a token counts only under the view's keys. Leave them out"
    elif location is None:
        problem = "is in a database that no alias names. Register a connection for that database"
    else:
        key = bson.encode(ref.match, codec_options=ref.gateway.codec_options)
        return _Target(
            model_name(model), tracker._declaration.name, *location, b64encode(key).decode()
        )
    raise UsageError(f"A token cannot name {tracker!r}, which {problem}.")

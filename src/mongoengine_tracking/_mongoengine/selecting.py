"""From a queryset to what the server sums over, and from a ranking back to documents."""

from collections.abc import Sequence
from typing import Any

from mongoengine.queryset.base import BaseQuerySet

from .._storage.documents import Doc, frozen
from .._storage.selection import Selection
from ..errors import UsageError
from .locating import collections_of, root_of, stored_id
from .projection import Plan
from .schema import Model


def selected(model: Model, queryset: Any) -> Selection:
    """Return the documents of a queryset, as stages for the server to sum over."""
    root = root_of(model)
    if not isinstance(queryset, BaseQuerySet) or not issubclass(queryset._document, root):
        raise UsageError(
            f"across() takes a queryset of {model.__name__}, like {model.__name__}.objects."
        )
    if queryset._where_clause:
        raise UsageError("MongoDB cannot sum over where(). Filter with __raw__={'$expr': ...}.")

    nothing = queryset._none or queryset._empty
    stages: list[Doc] = [{"$match": {"_id": {"$in": []}} if nothing else queryset._query}]
    if queryset._skip or queryset._limit:
        order = queryset._ordering
        if order is None:
            order = queryset._get_order_by(queryset._document._meta["ordering"])
        page = {"$sort": dict(order), "$skip": queryset._skip, "$limit": queryset._limit}
        stages += [{stage: value} for stage, value in page.items() if value]
    collections = collections_of(model, queryset._collection)
    gateway = collections.documents.with_options(
        read_preference=queryset._read_preference or queryset._collection.read_preference,
        read_concern=queryset._read_concern,
    )
    hint = None if queryset._hint == -1 else queryset._hint
    options = {
        "collation": getattr(queryset._collation, "document", queryset._collation),
        "maxTimeMS": queryset._max_time_ms,
        "hint": dict(hint) if isinstance(hint, list | tuple) else hint,
    }
    return Selection(collections, gateway, stages, {k: v for k, v in options.items() if v})


def load_ranked(queryset: Any, ranking: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Replace each stored id with its document, with the queryset's fields. One query."""
    if not ranking:
        return []
    plain = type(queryset)(queryset._document, queryset._collection)
    plain._using, plain._read_preference = queryset._using, queryset._read_preference
    fields, loading = queryset._plan
    plain._plan = Plan(tuple((k, v) for k, v in fields if k != "_id" or v), loading)
    winners = plain(__raw__={"_id": {"$in": [pk for pk, *_ in ranking]}}).batch_size(
        len(ranking) + 1
    )
    found = {frozen(stored_id(document)): document for document in winners}
    return [(found[frozen(pk)], *figures) for pk, *figures in ranking if frozen(pk) in found]

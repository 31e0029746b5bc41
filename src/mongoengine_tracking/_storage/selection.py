"""The documents or rows that the server is to sum over."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import InputError
from .collections import SIMPLE, ModelCollections
from .documents import Doc
from .format import TrackerFormat
from .gateway import Gateway

# Their ids travel in one command, which holds 16 MB.
_MOST_COLLATED = 200_000


@dataclass(frozen=True)
class Selection:
    """Some pipeline stages, the collection that they start from, and the command's options."""

    collections: ModelCollections
    gateway: Gateway
    stages: list[Doc]
    options: Doc = field(default_factory=dict)

    @classmethod
    def own_rows(
        cls,
        collections: ModelCollections,
        owner_id: Any,
        fmt: TrackerFormat,
        ns: str,
        key: str | None,
    ) -> Selection:
        """Return one document's rows of an aggregate, or of one of its keys."""
        query = {collections.owner_field: {"$eq": owner_id}, **_rows(collections, fmt, ns, key)}
        return cls(collections, collections.rows, [{"$match": query}])

    def rows(self, fmt: TrackerFormat, ns: str, key: str | None) -> Selection:
        """Return these documents' rows of an aggregate, or of one of its keys."""
        lookup = {
            "from": self.collections.rows.name,
            "localField": "_id",
            "foreignField": self.collections.owner_field,
            "pipeline": [{"$match": _rows(self.collections, fmt, ns, key)}],
            "as": "row",
        }
        stages: list[Doc] = [
            {"$project": {"_id": 1}},
            {"$lookup": lookup},
            {"$unwind": "$row"},
            {"$replaceWith": "$row"},
        ]
        exact = self.exact(self.collections.is_collated)
        return replace(exact, stages=exact.stages + stages)

    def exact(self, collated: bool = False) -> Selection:
        """Return the same documents in a form that keeps ids and keys such as "a" and "A" apart.

        A collation holds for a whole pipeline, so one that has it must first become a list of ids.
        """
        if self.options.get("collation", collated or SIMPLE) == SIMPLE:
            return self
        pipeline = [*self.stages, {"$limit": _MOST_COLLATED + 1}, {"$project": {"_id": 1}}]
        found = self.gateway.aggregate(pipeline, batchSize=10**6, **self.options)
        ids = [document["_id"] for document in found]
        if len(ids) > _MOST_COLLATED:
            raise InputError(
                f"Under a collation, a ranking or a breakdown covers at most {_MOST_COLLATED:,} "
                "documents. Narrow the queryset, or give it collation({'locale': 'simple'})."
            )
        options = {name: value for name, value in self.options.items() if name != "hint"}
        stages = [{"$match": {"_id": {"$in": ids}}}]
        return replace(self, stages=stages, options=options | {"collation": SIMPLE})


def _rows(collections: ModelCollections, fmt: TrackerFormat, ns: str, key: str | None) -> Doc:
    collections.check_owner_field()
    return {"ns": ns, fmt.main: {"$exists": True}, **({} if key is None else {"key": key})}

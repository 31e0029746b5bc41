"""The documents or rows that the server is to sum over."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..errors import InputError
from .collections import SIMPLE, ModelCollections
from .documents import Doc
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

    def joined(
        self,
        side: Gateway,
        owner: str,
        stages: list[Doc],
        keep_owners: bool,
        in_order: bool = False,
    ) -> Selection:
        """Return what some stages find, in a side collection, for each of these documents.

        With `keep_owners`, a document that has nothing there gives one that only names it.
        """
        lookup = {"from": side.name, "localField": "_id", "foreignField": owner, "pipeline": stages}
        join: list[Doc] = [
            {"$project": {"_id": 1}},
            *([{"$sort": {"_id": 1}}] if in_order else []),
            {"$lookup": {**lookup, "as": "own"}},
            {"$unwind": {"path": "$own", "preserveNullAndEmptyArrays": keep_owners}},
            {"$replaceWith": {"$mergeObjects": ["$own", {owner: "$_id"}]}},
        ]
        exact = self.exact(self.collections.is_collated)
        return replace(exact, stages=exact.stages + join)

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

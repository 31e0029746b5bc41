"""Context variables that carry information past MongoEngine's own code.

An override such as `save` calls MongoEngine, which calls another override such as `to_mongo`.
MongoEngine passes no extra arguments along, so the outer override leaves a value here for the
inner override to read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from mongoengine import Document
from pymongo.collection import Collection

from .._storage.values.bson_values import Doc
from .fields import TrackerField
from .schema import Model
from .state import Loading

T = TypeVar("T")


class Query(NamedTuple):
    """A query whose results MongoEngine is turning into instances."""

    model: Model
    loading: Loading
    collection: Collection[Doc]
    is_elsewhere: bool  # Whether the collection is not the model's usual collection.


class Refresh(NamedTuple):
    """A `reload()` or `modify()` that is copying freshly loaded values into an instance."""

    document: Document
    # The fresh instance that each tracker was copied from.
    fresh_by_tracker: dict[TrackerField, Document]


running_query: ContextVar[Query | None] = ContextVar("running_query", default=None)
running_refresh: ContextVar[Refresh | None] = ContextVar("running_refresh", default=None)
# The instance whose `save()` is running. Its `to_mongo()` need not decode the counts.
document_being_saved: ContextVar[Document | None] = ContextVar("being_saved", default=None)
# True while instances are built from JSON, which the application's type decoders have not altered.
parsing_json = ContextVar("parsing_json", default=False)


@contextmanager
def set_to(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a `with` block.

    Code that runs for each loaded document calls `set` and `reset` itself, which is faster.
    """
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)

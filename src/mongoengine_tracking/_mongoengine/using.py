"""A `queryset.using(alias)` that is safe on a server with threads.

MongoEngine's own `using` points the model's class at the other database while it opens the
collection and builds the indexes there. Meanwhile every other thread that uses the model reads and
counts in that database, and two overlapping calls can leave the class pointed there for good. With
a database for each customer, one customer would see another's data.
"""

from types import MethodType

from mongoengine import Document, QuerySet
from mongoengine.queryset.base import BaseQuerySet

from .schema import Model

# A model that overrides any of these methods can learn the alias only from its own class.
_OPENING_METHODS = ("_get_db", "_get_collection", "ensure_indexes")


class ThreadSafeUsing(BaseQuerySet):
    """A base of each tracked queryset. An application's own `using` reaches it with `super()`."""

    def using(self, alias: str) -> QuerySet:
        model = self._document
        if not all(is_inherited(model, name) for name in _OPENING_METHODS):
            return super().using(alias)
        collection = _ModelInAlias(model, alias)._get_collection()
        return self._clone_into(type(self)(model, collection))


class _ModelInAlias:
    """Takes the place of a model as `cls`, so that MongoEngine's class methods use another alias.

    Those methods then open the collection as they always do, and the model is not changed.
    """

    def __init__(self, model: Model, alias: str) -> None:
        self._model = model
        self._meta = {**model._meta, "db_alias": alias}
        self._collection = None

    def __getattr__(self, name: str) -> MethodType:
        method: MethodType = getattr(self._model, name)
        return MethodType(method.__func__, self) if is_inherited(self._model, name) else method


def is_inherited(model: Model, method_name: str) -> bool:
    """Return whether a model has MongoEngine's own version of a class method."""
    function = getattr(getattr(model, method_name), "__func__", None)
    return function is getattr(Document, method_name).__func__

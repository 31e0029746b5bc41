"""Keeps an instance in the database and the collection that it came from.

MongoEngine's instances forget `queryset.using(alias)`, and a `switch_db` or `switch_collection`
block once it has ended. Their `reload`, `save` and `delete` then reach the model's usual
collection, where another customer's document may have the same id. So an instance that came from
elsewhere is *pinned* there, with the same two attributes that its own `switch_db` would set.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mongoengine import Document, connection
from mongoengine.context_managers import switch_collection
from pymongo.collection import Collection

from .._storage.values.bson_values import Doc
from .schema import Model

# The attribute in which a model remembers the alias that it was defined with.
_DECLARED_ALIAS = "_tracking_alias"


class _Pin(NamedTuple):
    """A pinned instance's `_get_collection`. Its class tells it from the result of `switch_db`."""

    collection: Collection[Doc]

    def __call__(self) -> Collection[Doc]:
        return self.collection


def alias_of(model: Model) -> str:
    """Return the alias of a model's connection, which need not be registered."""
    alias: str = model._meta.get("db_alias", connection.DEFAULT_CONNECTION_NAME)
    return alias


def remember_alias(model: Model) -> None:
    """Record the alias of a model that is being defined, for `is_switched`."""
    if _DECLARED_ALIAS not in vars(model):
        setattr(model, _DECLARED_ALIAS, alias_of(model))


def is_switched(model: Model) -> bool:
    """Return whether a `switch_db` or `switch_collection` block has redirected a model's class."""
    alias = alias_of(model)
    if alias != getattr(model, _DECLARED_ALIAS, alias):
        return True
    return bool(model._get_collection_name.__module__ == switch_collection.__module__)


def pin(document: Document, collection: Collection[Doc]) -> None:
    """Make MongoEngine's calls on an instance, and its trackers, use a collection."""
    vars(document).update(_collection=collection, _get_collection=_Pin(collection))


def unpin(document: Document) -> Collection[Doc] | None:
    """Let an instance follow its class again. Return the collection that it was pinned to."""
    getter = vars(document).get("_get_collection")
    if not isinstance(getter, _Pin):
        return None
    del vars(document)["_collection"], vars(document)["_get_collection"]
    return getter.collection


def pin_if_switched(document: Document) -> None:
    """Pin an instance that has just been read or created while its class is redirected."""
    if "_get_collection" not in vars(document) and is_switched(type(document)):
        pin(document, document._get_collection())


@contextmanager
def following_class(document: Document, *, is_copy: bool) -> Iterator[None]:
    """Let `save` insert an instance where its class points, as that is how applications copy.

    Afterwards the instance stands for the new document, with one exception. After a copy inside a
    block the instance still stands for the original, which the application may be about to delete.
    """
    original = unpin(document)
    try:
        yield
    except BaseException:
        if original is not None:
            pin(document, original)
        raise
    if not is_copy:
        pin_if_switched(document)
    elif original is not None and is_switched(type(document)):
        pin(document, original)


def switched_location(document: Document) -> tuple[str, str] | None:
    """Return the alias and the collection's name of a pinned or switched instance, for a pickle.

    MongoEngine's pickles and copies forget that place, so they would count in the wrong database.
    The result is `None` for an instance that is in its model's collection.
    """
    collection = vars(document).get("_collection")
    return None if collection is None else location_of(collection)


def location_of(collection: Collection[Doc]) -> tuple[str, str] | None:
    """Return a collection's alias and name, or `None` if no alias has its database."""
    for alias, database in connection._dbs.items():
        if database.client is collection.database.client and database == collection.database:
            return alias, collection.name
    return None


def collection_at(location: tuple[str, str]) -> Collection[Doc]:
    """Return the collection for a result of `location_of`."""
    alias, collection_name = location
    collection: Collection[Doc] = connection.get_db(alias)[collection_name]
    return collection

"""Look-ups in MongoEngine's private registry of connections, which it keeps by alias.

Loading, pickling, the dashboard and the pytest plugin use these functions.
"""

from urllib.parse import parse_qsl

from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions
from mongoengine import Document, QuerySet, connection
from pymongo import MongoClient

from .._storage.documents import Doc
from .schema import Model, with_subclasses
from .state import LoadOrigin, state_of

# The client options that decide which values and events the application sees. The other options,
# such as credentials, TLS, concerns and timeouts, describe one deployment. The names are in lower
# case because PyMongo ignores their case.
_PORTABLE_OPTIONS = {
    "datetime_conversion",
    "document_class",
    "event_listeners",
    "server_api",
    "type_registry",
    "tz_aware",
    "tzinfo",
    "unicode_decode_error_handler",
    "uuidrepresentation",
}


def alias_of(model: Model) -> str:
    """Return the alias of a model's connection, which need not be registered."""
    alias: str = model._meta.get("db_alias", connection.DEFAULT_CONNECTION_NAME)
    return alias


def client_of(queryset: QuerySet) -> MongoClient[Doc]:
    """Return the client that a queryset reads through, which `using(alias)` may have chosen."""
    client: MongoClient[Doc] = queryset._collection.database.client
    return client


def codec_options_of(model: Model) -> CodecOptions[Doc]:
    """Return the codec options of a model's database, or the defaults if it is not open yet."""
    database = connection._dbs.get(alias_of(model))
    options: CodecOptions[Doc] = (
        DEFAULT_CODEC_OPTIONS if database is None else database.codec_options
    )
    return options


def switched_location(document: Document) -> tuple[str, str] | None:
    """Return the alias and the collection's name of an instance that was switched, for a pickle.

    `switch_db`, `switch_collection` and `using` take an instance away from its model's collection.
    MongoEngine's pickles and copies forget that, so their trackers would count in the wrong
    place. The result is `None` for an instance that is in its model's collection.
    """
    origin = state_of(document).origin
    if "_collection" in vars(document):  # `switch_db` and `switch_collection` set this.
        collection = vars(document)["_collection"]
    elif origin is not None and origin.by_using:
        collection = origin.collection
    else:
        return None
    for alias, database in connection._dbs.items():
        if database is getattr(collection, "database", None):
            return alias, collection.name
    return None


def origin_at(location: tuple[str, str] | None) -> LoadOrigin | None:
    """Return the origin of an unpickled instance, given the result of `switched_location`."""
    if location is None:
        return None
    alias, collection_name = location
    return LoadOrigin(connection.get_db(alias)[collection_name], by_using=True)


def aliases_in_use() -> set[str]:
    """Return every alias that is registered, or that a model names in its `meta`."""
    declared = {model._meta.get("db_alias") for model in with_subclasses(Document)}
    return {alias for alias in (*connection._connection_settings, *declared) if alias}


def portable_options(alias: str) -> dict[str, object]:
    """Return the client options of an alias that also make sense on another server."""
    settings = connection._connection_settings.get(alias)
    if settings is None:
        return {}
    options: list[tuple[str, object]] = []
    for uri in settings["host"]:
        options.extend(parse_qsl(uri.partition("?")[2]))
    options.extend(settings.items())  # These come last because an argument overrides the URI.
    return {name.lower(): value for name, value in options if name.lower() in _PORTABLE_OPTIONS}


def disconnect_models() -> None:
    """Make every model forget its collection.

    MongoEngine's `disconnect()` finds models by name. It misses a model whose name a later class
    has reused, and that model would keep its old database.
    """
    for model in with_subclasses(Document):
        model._disconnect()

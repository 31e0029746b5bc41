"""Look-ups in MongoEngine's private registry of connections, which it keeps by alias.

Loading, the dashboard and the pytest plugin use these functions.
"""

from urllib.parse import parse_qsl

from bson.codec_options import DEFAULT_CODEC_OPTIONS, CodecOptions
from mongoengine import Document, QuerySet, connection
from pymongo import MongoClient

from .._storage.values.bson_values import Doc
from .pinning import alias_of
from .schema import Model, with_subclasses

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

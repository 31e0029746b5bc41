"""MongoEngine's registry of connections."""

from typing import Any
from urllib.parse import parse_qsl

from bson.codec_options import DEFAULT_CODEC_OPTIONS
from mongoengine import Document, connection

from .schema import Model, family
from .state import LoadOrigin, state_of

# These decide what the application reads, writes and hears. The others, such as credentials, TLS,
# concerns and timeouts, describe its own deployment. PyMongo ignores the case of their names.
_PORTABLE = {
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


def codec_options_of(model: Model) -> Any:
    """Return the options of a model's database, without connecting if that has yet to happen."""
    database = connection._dbs.get(model._meta.get("db_alias", connection.DEFAULT_CONNECTION_NAME))
    return DEFAULT_CODEC_OPTIONS if database is None else database.codec_options


def aliases_in_use() -> set[str]:
    declared = {model._meta.get("db_alias") for model in family(Document)}
    return {alias for alias in (*connection._connection_settings, *declared) if alias}


def portable_options(alias: str) -> dict[str, object]:
    """Return those of an alias's options that still make sense on another server."""
    settings = connection._connection_settings.get(alias)
    if settings is None:
        return {}
    given: list[tuple[str, object]] = []
    for host in settings["host"]:
        given.extend(parse_qsl(host.partition("?")[2]))
    given.extend(settings.items())  # Last, because an argument overrides the URI.
    return {name.lower(): value for name, value in given if name.lower() in _PORTABLE}


def disconnect_models() -> None:
    """`disconnect()` misses a model whose name another has taken, and that keeps its database."""
    for model in family(Document):
        model._disconnect()


def portable(document: Any) -> tuple[str, str] | None:
    """Return the alias and the collection of an instance that is not in its class's own.

    MongoEngine's copies forget both, and their trackers would count in the wrong database.
    """
    source = state_of(document).source
    collection = vars(document).get("_collection", source and source.using and source.collection)
    for alias, database in connection._dbs.items():
        if database is getattr(collection, "database", None):
            return alias, collection.name
    return None


def restored(elsewhere: tuple[str, str] | None) -> LoadOrigin | None:
    return elsewhere and LoadOrigin(connection.get_db(elsewhere[0])[elsewhere[1]], using=True)

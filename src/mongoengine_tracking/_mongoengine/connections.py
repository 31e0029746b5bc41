"""MongoEngine's registry of connections."""

from typing import Any

from bson.codec_options import DEFAULT_CODEC_OPTIONS
from mongoengine import Document, connection

from .schema import Model, family


def codec_options_of(model: Model) -> Any:
    """Return the options of a model's database, without connecting if that has yet to happen."""
    database = connection._dbs.get(model._meta.get("db_alias", connection.DEFAULT_CONNECTION_NAME))
    return DEFAULT_CODEC_OPTIONS if database is None else database.codec_options


def aliases_in_use() -> set[str]:
    declared = {model._meta.get("db_alias") for model in family(Document)}
    return {alias for alias in (*connection._connection_settings, *declared) if alias}


def disconnect_models() -> None:
    """`disconnect()` misses a model whose name another has taken, and that keeps its database."""
    for model in family(Document):
        model._disconnect()

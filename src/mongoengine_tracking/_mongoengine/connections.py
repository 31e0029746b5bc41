"""MongoEngine's registry of connections, for the pytest plugin."""

from mongoengine import Document, connection

from .schema import family


def aliases_in_use() -> set[str]:
    declared = {model._meta.get("db_alias") for model in family(Document)}
    return {alias for alias in (*connection._connection_settings, *declared) if alias}


def disconnect_models() -> None:
    """`disconnect()` misses a model whose name another has taken, and that keeps its database."""
    for model in family(Document):
        model._disconnect()

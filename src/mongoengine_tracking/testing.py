"""A pytest plugin that gives each test throw-away databases.

Put `pytest_plugins = ["mongoengine_tracking.testing"]` in the topmost `conftest.py`.
"""

import os
import uuid
from collections.abc import Iterator
from typing import Any

import mongoengine
import pytest
from pymongo import MongoClient

from ._mongoengine.connections import aliases_in_use, disconnect_models, portable_options
from ._storage.buffer.process import flush


@pytest.fixture(scope="session")
def mongodb_uri(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The server: `TEST_MONGODB_URI`, or else an embedded one. Override it to choose another."""
    if uri := os.environ.get("TEST_MONGODB_URI"):
        yield uri
        return
    try:
        from secantus import SecantusDBServer
    except ImportError:
        pytest.fail(
            "Set TEST_MONGODB_URI, or install mongoengine-tracking[testing].", pytrace=False
        )
    with SecantusDBServer(storage_path=str(tmp_path_factory.mktemp("db")), port=0) as server:
        yield server.uri


@pytest.fixture(scope="session")
def _aliases() -> dict[str, dict[str, Any]]:
    """The options of every alias that was ever connected, since each test disconnects them."""
    return {mongoengine.DEFAULT_CONNECTION_NAME: {}}


@pytest.fixture(autouse=True)
def database(mongodb_uri: str, _aliases: dict[str, dict[str, Any]]) -> Iterator[Any]:
    """Point every alias at a new database, and drop those afterwards. It gives the default one.

    Each alias keeps the options that decide what the application reads, such as `tz_aware`.
    """
    for alias in aliases_in_use():
        _aliases[alias] = portable_options(alias) or _aliases.get(alias, {})
    names = {alias: f"test_{uuid.uuid4().hex}" for alias in _aliases}
    for alias, name in names.items():
        mongoengine.disconnect(alias)
        options: dict[str, Any] = {"uuidrepresentation": "standard"} | _aliases[alias]
        # Handing over a client keeps a database's name in the URI from overriding this one.
        own = MongoClient[Any](mongodb_uri, **options)
        mongoengine.connect(name, alias, mongo_client_class=lambda own=own, **_: own, **options)
    disconnect_models()
    try:
        yield mongoengine.get_db()
        flush()
    finally:
        # By these names and with a client of its own, wherever the test has left the aliases.
        with MongoClient[Any](mongodb_uri) as client:
            for alias, name in names.items():
                mongoengine.disconnect(alias)
                client.drop_database(name)
        disconnect_models()

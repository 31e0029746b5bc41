"""A pytest plugin that gives each test its own throw-away databases.

To use it, put `pytest_plugins = ["mongoengine_tracking.testing"]` in the topmost `conftest.py`.
"""

import os
import uuid
from collections.abc import Iterator

import mongoengine
import pytest
from pymongo import MongoClient
from pymongo.database import Database

from ._mongoengine.connections import aliases_in_use, disconnect_models, portable_options
from ._storage.buffer.process import flush
from ._storage.values.bson_values import Doc

_ClientOptions = dict[str, object]


@pytest.fixture(scope="session")
def mongodb_uri(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Provide the address of the MongoDB server that the tests use.

    The address is the environment variable `TEST_MONGODB_URI`. If that is not set, the fixture
    runs an embedded server for the test session, which needs `mongoengine-tracking[testing]`. To
    choose the server in another way, define your own fixture with this name.

    Args:
        tmp_path_factory: pytest's fixture, which gives the embedded server its directory.

    Yields:
        A MongoDB connection string.
    """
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
def _aliases() -> dict[str, _ClientOptions]:
    """Remember each alias's options between tests, since MongoEngine forgets them on disconnect."""
    return {mongoengine.DEFAULT_CONNECTION_NAME: {}}


@pytest.fixture(autouse=True)
def database(mongodb_uri: str, _aliases: dict[str, _ClientOptions]) -> Iterator[Database[Doc]]:
    """Point every MongoEngine alias at a new, empty database for one test.

    Every test gets this fixture without asking for it. It replaces the connections that the
    application made on import. After the test, it sends any buffered counts and drops the
    databases that it created, and no others.

    Each alias keeps these options of the connection that it replaces, whether they were arguments
    or in the URI: `tz_aware`, `tzinfo`, `uuidRepresentation`, `type_registry`, `document_class`,
    `datetime_conversion`, `unicode_decode_error_handler`, `server_api` and `event_listeners`.
    Credentials, TLS, the replica set, concerns, the read preference and timeouts come from the test
    server's URI. An alias that was not connected on import takes all of its options from that URI,
    and uses standard UUIDs.

    Args:
        mongodb_uri: The fixture that chooses the server.

    Yields:
        The PyMongo database of the default alias.
    """
    for alias in aliases_in_use():
        _aliases[alias] = portable_options(alias) or _aliases.get(alias, {})
    database_names = {alias: f"test_{uuid.uuid4().hex}" for alias in _aliases}
    for alias, name in database_names.items():
        _reconnect(alias, mongodb_uri, name, _aliases[alias])
    disconnect_models()
    try:
        yield mongoengine.get_db()
        flush()
    finally:
        # The test may have pointed an alias at another database, which must not be dropped. So
        # the databases are dropped by name, through a separate client.
        with MongoClient[Doc](mongodb_uri) as client:
            for alias, name in database_names.items():
                mongoengine.disconnect(alias)
                client.drop_database(name)
        disconnect_models()


def _reconnect(alias: str, uri: str, database_name: str, options: _ClientOptions) -> None:
    mongoengine.disconnect(alias)
    options = {"uuidrepresentation": "standard", **options}
    # If MongoEngine were given the URI, a database named in the URI would override `database_name`.
    # So it is given a finished client instead.
    client = MongoClient[Doc](uri, **options)  # type: ignore[arg-type]
    mongoengine.connect(database_name, alias, mongo_client_class=lambda **_: client, **options)

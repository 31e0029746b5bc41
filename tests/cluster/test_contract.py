"""The contract of every kind, on a connection whose every option differs from the default."""

import pytest
from pymongo import MongoClient, ReadPreference, monitoring

from tests.conftest import RECORDER
from tests.kinds.test_contract import *  # noqa: F403
from tests.support.type_registries import DECIMALS


class CatchUp(monitoring.CommandListener):
    """Lets the majority catch up before it is read, since the tests expect their own writes."""

    def __init__(self, client):
        self.marks = client.get_database("marks").marks

    def started(self, event):
        if event.command.get("readConcern", {}).get("level") == "majority":
            self.marks.update_one({"_id": 0}, {"$inc": {"n": 1}}, upsert=True)

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass


@pytest.fixture(scope="module")
def server(lone_primary):
    return f"{lone_primary.uri}/?replicaSet=solo"


@pytest.fixture(scope="module")
def connection_options(server):
    with MongoClient(server, w="majority") as client:
        yield {
            "type_registry": DECIMALS,
            "tz_aware": True,
            "w": 1,
            "readConcernLevel": "majority",
            "read_preference": ReadPreference.SECONDARY_PREFERRED,
            "event_listeners": [RECORDER, CatchUp(client)],
        }

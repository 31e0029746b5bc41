"""The pytest plugin that applications use."""

from tests.support.helpers import finish, start_python

CONFTEST = """
import os, mongoengine
pytest_plugins = ["mongoengine_tracking.testing"]
for alias in ("default", "second"):
    mongoengine.connect(alias=alias, host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
"""
TESTS = """
import os, mongoengine, pytest
from mongoengine_tracking import Tracking, track

class Page(Tracking, mongoengine.Document):
    visits = track(buffer_seconds=3600)

class Other(Tracking, mongoengine.Document):
    meta = {"db_alias": "second", "collection": "page"}
    visits = track()

assert Page.objects.count() == 1  # Importing the app has opened the real database.

@pytest.mark.parametrize("again", range(2))
def test_each_starts_empty(database, again):
    for model in (Page, Other):
        assert model.objects.count() == 0
        model().save().visits.inc()
    print("\\ndatabase", database.name)

def test_an_app_factory_that_reconnects():
    mongoengine.disconnect()
    mongoengine.connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
"""


def test_it_touches_only_the_databases_that_it_creates(page, db, uri, tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_app.py").write_text(TESTS)
    # Even when the server's URI names the application's own database.
    output = finish(start_python(uri, "-m", "pytest", "-qs", tmp_path, TEST_MONGODB_URI=uri))
    created = {line.split()[1] for line in output.splitlines() if line.startswith("database")}
    assert ("3 passed" in output, len(created)) == (True, 2)
    assert list(db.page.find()) == [{"_id": page.pk}]
    assert not created & set(db.client.list_database_names())


OPTIONS_CONFTEST = """
import os, zoneinfo, bson, mongoengine, pymongo.monitoring, pymongo.server_api
from bson.codec_options import TypeDecoder, TypeRegistry
pytest_plugins = ["mongoengine_tracking.testing"]

class Decimals(TypeDecoder):
    bson_type = bson.Decimal128
    def transform_bson(self, value):
        return value.to_decimal()

class Listener(pymongo.monitoring.CommandListener):
    heard = []
    def started(self, event):
        self.heard.append(event.command)
    succeeded = failed = lambda self, event: None

mongoengine.connect(
    host=os.environ["MONGODB_URI"],
    tz_aware=True,
    tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"),
    type_registry=TypeRegistry([Decimals()]),
    event_listeners=[Listener()],
    server_api=pymongo.server_api.ServerApi("1"),
    uuidRepresentation="standard",
)
# The test server has no such user, replica set or certificate, and only one member.
options = "tz_aware=true&uuidRepresentation=javaLegacy&replicaSet=live&tls=true&w=3"
mongoengine.register_connection("in_uri", host=f"mongodb://ann:pw@127.0.0.1:1/live?{options}")
mongoengine.connect(alias="plain", host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
"""
OPTIONS_TESTS = """
import datetime, decimal, uuid, bson, mongoengine, pytest
from conftest import Listener

def round_trip(alias, value):
    things = mongoengine.get_db(alias).things
    return things.find_one(things.insert_one({"value": value}).inserted_id)["value"]

@pytest.mark.parametrize("again", range(2))
def test_each_alias_has_its_own_options(again):
    Listener.heard.clear()
    noon = datetime.datetime(2025, 6, 15, 12)
    assert str(round_trip("default", noon)) == "2025-06-15 21:00:00+09:00"
    assert str(round_trip("in_uri", noon)) == "2025-06-15 12:00:00+00:00"
    assert str(round_trip("plain", noon)) == "2025-06-15 12:00:00"
    assert [command["apiVersion"] for command in Listener.heard] == ["1", "1"]
    assert round_trip("default", bson.Decimal128("1.5")) == decimal.Decimal("1.5")
    java = bson.Binary.from_uuid(uuid.UUID(int=1), bson.UuidRepresentation.JAVA_LEGACY)
    assert round_trip("in_uri", java) == uuid.UUID(int=1)
"""


def test_it_keeps_the_options_that_decide_what_the_app_reads(db, uri, tmp_path):
    (tmp_path / "conftest.py").write_text(OPTIONS_CONFTEST)
    (tmp_path / "test_app.py").write_text(OPTIONS_TESTS)
    output = finish(start_python(uri, "-m", "pytest", "-q", tmp_path, TEST_MONGODB_URI=uri))
    assert "2 passed" in output

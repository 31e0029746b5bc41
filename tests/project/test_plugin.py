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

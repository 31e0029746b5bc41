"""The server, a throw-away database, a clock that stands still, and a record of commands."""

import os
import secrets
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import mongoengine
import pytest
import time_machine
from hypothesis import HealthCheck, settings
from pymongo import monitoring

from mongoengine_tracking import configure, flush
from mongoengine_tracking._mongoengine.schema import with_subclasses
from mongoengine_tracking._storage.buffer.process import buffers
from mongoengine_tracking._storage.sketches import packing
from mongoengine_tracking._storage.writing import upkeep
from mongoengine_tracking.web._dashboard import outages
from tests.support import servers
from tests.support.embedded import embedded_server
from tests.support.helpers import NOW, ROOT, utc, written
from tests.support.models import Blog, Book, Cover, Page, Paragraph, Room, Section, Word
from tests.support.proxy import Proxy


def has_mongod():
    return bool(shutil.which("mongod")) and not os.environ.get("EMBEDDED_SERVER")


def uses_embedded_server():
    return not has_mongod() and not os.environ.get("MONGODB_URI")


settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    # The embedded server is written in Python, and is many times slower than MongoDB.
    max_examples=int(os.environ.get("EXAMPLES", 10 if uses_embedded_server() else 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests stop the demo with Ctrl+C. A script's background job ignores that signal, and the processes
# that it starts would ignore the signal too.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Creating and dropping a collection takes as long as a hundred writes. So after each test these
# collections are only emptied, and their models stay connected.
STANDING = {
    f"{name}{side}"
    for name in (
        "article",
        "page",
        "site",
        "shop",
        "blog",
        "room",
        "meter",
        "book",
        "rollups",
        "live_counters",
        "scoped_tails",
    )
    for side in ("", "_aggregates", "_history", "_once", "_sketches")
}
# These are emptied too, but their models connect anew, because some of their side collections must
# be dropped: a test needs `account_once` absent, and each kind has its own index on its rows.
REUSED = {
    "account",
    "account_aggregates",
    "account_history",
    "contract",
    "contract_history",
    "contract_sketches",
    "post",
    "post_aggregates",
    "post_sketches",
    "story",
    "story_aggregates",
    "story_sketches",
}


class Recorder(monitoring.CommandListener):
    def __init__(self):
        self.records = []

    def started(self, event):
        written.add(str(event.command[event.command_name]))
        for record in self.records:
            record.append(event.command_name)

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass


RECORDER = Recorder()


def forget_collections(but=()):
    """Make models connect and build their indexes anew. `disconnect` skips those of one name."""
    for model in with_subclasses(mongoengine.Document):
        if model._meta.get("collection") not in but:
            model._disconnect()


def pytest_xdist_auto_num_workers(config):
    """Run the whole suite on the embedded server in parallel, and anything else in one process.

    Each worker collects every test and starts its own server, which does not pay for a part of the
    suite or for `mongod`. The benchmark and the cluster tests also need the machine to themselves.
    A number given with `-n` overrides this choice.
    """
    paths = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    is_whole_suite = paths == [ROOT.resolve() / "tests"]
    if not is_whole_suite or not uses_embedded_server():
        return 0
    # There are more workers than cores, because the tests of outages mostly wait for timeouts.
    return min(2 * (os.cpu_count() or 1), 8)


@pytest.fixture(scope="session", autouse=True)
def _bytecode_for_subprocesses(tmp_path_factory, worker_id):
    """Under PYTHONDONTWRITEBYTECODE, let subprocesses share bytecode in a temporary folder.

    Each of the suite's many subprocesses would otherwise compile the package again. A run in one
    process is left as it is, because filling the folder takes longer than a few tests would save.
    """
    with pytest.MonkeyPatch.context() as patch:
        if sys.dont_write_bytecode and worker_id != "master":
            shared_by_workers = tmp_path_factory.getbasetemp().parent
            patch.setenv("PYTHONPYCACHEPREFIX", str(shared_by_workers / "bytecode"))
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session")
def own_server(tmp_path_factory):
    """A server that these tests started: `mongod` from PATH, or else the embedded one.

    Neither deletes expired documents, which would race with a test that sets the clock.
    """
    if has_mongod():
        with servers.mongod(tmp_path_factory.mktemp("server")) as server:
            server.wait()
            yield server.uri
    else:
        with embedded_server() as uri:
            yield uri


@pytest.fixture(scope="session")
def server(request):
    return os.environ.get("MONGODB_URI") or request.getfixturevalue("own_server")


@pytest.fixture(scope="module")
def connection_options():
    """More arguments for `connect`. A module overrides this to run on another connection."""
    return {}


@pytest.fixture(scope="module")
def uri(server, connection_options):
    """Connect to a database of this module's own, and to a second one as the alias "other"."""
    name = f"tracking_test_{secrets.token_hex(6)}"
    names = {"default": name, "other": f"{name}_other"}
    for alias, database in names.items():
        host = servers.with_database(server, database)
        options = {"uuidRepresentation": "standard", "event_listeners": [RECORDER]}
        mongoengine.connect(alias=alias, host=host, **options | connection_options)
    yield servers.with_database(server, name)
    for alias, database in names.items():
        mongoengine.get_connection(alias).drop_database(database)
    mongoengine.disconnect_all()
    forget_collections()


@pytest.fixture(scope="module")
def embedded(uri):
    return "secantusVersion" in mongoengine.get_connection().server_info()


@pytest.fixture
def db(request, uri, embedded):
    if embedded and (marker := request.node.get_closest_marker("mongod")):
        assert not os.environ.get("REQUIRE_MONGOD"), "mongod is not on PATH"
        pytest.skip(f"Needs mongod: the embedded server {marker.args[0]}")
    yield mongoengine.get_db()
    flush()
    buffers().clear()  # A timer that this test started must not flush the next test's writes.
    for database in (mongoengine.get_db(), mongoengine.get_db("other")):
        for name in database.list_collection_names():
            if name in REUSED:
                database[name].delete_many({})
            elif name not in STANDING:
                database.drop_collection(name)
            elif written & {name, "*"}:
                database[name].delete_many({})
    written.clear()
    forget_collections(but=STANDING)


@pytest.fixture(autouse=True)
def clock():
    """Stop the clock at NOW, in a UTC application. `clock(time)` moves it."""
    configure(timezone="UTC", naive=None, week_start="monday")
    upkeep.chance.seed(5)  # So that the commands of a test are always the same.
    with time_machine.travel(NOW.timestamp(), tick=False) as traveller:
        yield lambda at: traveller.move_to((utc(at) if isinstance(at, str) else at).timestamp())


@pytest.fixture(autouse=True)
def _patient_dashboard(request, monkeypatch):
    """Keep a dashboard from taking a busy machine for an outage, except in a test of outages."""
    if "proxy" not in request.fixturenames:
        monkeypatch.setattr(outages, "_PROBE_TIMEOUT_SECONDS", 60)


@pytest.fixture
def checked(monkeypatch):
    """Make each write check for days to archive, so that one write can stand for a hundred."""
    monkeypatch.setattr(upkeep, "SLOTS_PER_CHECK", 1)


@pytest.fixture
def packed(monkeypatch):
    """Make a sketch pack its log at every second write, into packs of a few slots."""
    sizes = {"LOG_BYTES": 50, "TINY_BYTES": 60, "SMALL_BYTES": 120, "LARGEST_BYTES": 300}
    for name, size in {**sizes, "BYTES_PER_CHECK": 1}.items():
        monkeypatch.setattr(packing, name, size)


@pytest.fixture(autouse=True)
def _packed_case(request):
    """Give the fixture `packed` to a test whose case asks for it."""
    parameters = getattr(request.node, "callspec", None)
    if parameters and getattr(parameters.params.get("case"), "is_packed", False):
        request.getfixturevalue("packed")


@pytest.fixture
def machine_zone():
    """`machine_zone(name)` sets the process's own time zone."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()


@pytest.fixture
def commands():
    """`with commands() as sent:` lists the names of the commands that the block sends."""

    @contextmanager
    def record():
        RECORDER.records.append(sent := [])
        try:
            yield sent
        finally:
            RECORDER.records.pop()

    return record


def reconnect(host, **options):
    mongoengine.disconnect()
    forget_collections()
    mongoengine.connect(
        host=host, uuidRepresentation="standard", event_listeners=[RECORDER], **options
    )


@pytest.fixture
def connect_with(db, uri):
    """`connect_with(**options)` connects anew with those options, for the rest of the test."""
    yield lambda **options: reconnect(uri, **options)
    flush()
    reconnect(uri)


@pytest.fixture
def proxy(db, uri, server):
    """Reconnect through a proxy. The module's `server` must be one that these tests started."""
    between = Proxy(int(server.rstrip("/").rpartition(":")[2]))
    reconnect(servers.with_database(between.uri, db.name), serverSelectionTimeoutMS=1500)
    yield between
    between.faults.clear()
    between.come_back()
    flush()
    reconnect(uri)
    between.close()


@pytest.fixture
def patient(proxy, db):
    """The proxy, for a client that waits 30 seconds for a server, as PyMongo does by default."""
    reconnect(servers.with_database(proxy.uri, db.name))
    return proxy


@pytest.fixture(scope="session")
def django_settings():
    import django
    from django.conf import settings

    settings.configure(
        ALLOWED_HOSTS=["localhost"],
        INSTALLED_APPS=["mongoengine_tracking"],
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        TIME_ZONE="UTC",
        USE_TZ=True,
    )
    django.setup()


@pytest.fixture
def real_data():
    """Third-party data sets, which are not ours to ship. TEST_DATA names their folder."""
    folder = Path(os.environ.get("TEST_DATA", ROOT / "missing"))
    if not folder.is_dir():
        pytest.skip("TEST_DATA does not name a folder of real data")
    return folder.resolve()


@pytest.fixture
def page(db):
    return Page().save()


@pytest.fixture
def blog(db):
    return Blog().save()


@pytest.fixture
def room(db):
    return Room().save()


@pytest.fixture
def book(db):
    def section(title):
        words = [Word(id=1), Word(id=2)]
        return Section(title=title, paragraphs=[Paragraph(id="a.$b", words=words)])

    return Book(cover=Cover(colour="red"), sections=[section("one"), section("two")]).save()

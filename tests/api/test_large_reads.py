"""Reads at the limits of memory, of one command and of time."""

import pymongo
import pytest
from mongoengine import Document, StringField
from pymongo.errors import CursorNotFound, PyMongoError

from mongoengine_tracking import InputError, Tracking, aggregate, track
from mongoengine_tracking._api import read
from mongoengine_tracking._storage.reading import scope
from tests.conftest import RECORDER
from tests.kinds.cases import every_kind
from tests.support.helpers import TODAY, ago, key
from tests.support.models import Meter, Page


class Report(Tracking, Document):
    meta = {"indexes": ["section"]}
    section = StringField()
    visits = track()
    browsers = aggregate()


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def sent(monkeypatch):
    """Every command that is sent from now on, whole."""
    commands, record = [], RECORDER.started
    monkeypatch.setattr(RECORDER, "started", lambda e: (record(e), commands.append(e.command)))
    return commands


def test_a_result_with_too_many_values_is_refused(db):
    db.report.insert_many({"visits_data": {key(TODAY): {"12": 1}}} for _ in range(140))
    pages = Report.visits.across(Report.objects).group_by("pk")
    with pytest.raises(InputError, match=r"at most 10,000,000 values.*records\(\)"):
        pages.on("1900-01-01", "2099-01-01")
    assert len(list(pages.records(first="1900-01-01", last="2099-01-01"))) == 140


@pytest.mark.parametrize(
    "series", [lambda r: r.last_days(6), lambda r: r.last_hours(6), lambda r: r.all_values]
)
def test_the_limit_counts_the_values_of_every_key(page, monkeypatch, series):
    for at in (ago(5), ago(0)):
        page.visits(referrers=["a", "b"]).inc(at)
    monkeypatch.setattr(read, "MAX_VALUES", 12)
    assert [len(each) for each in series(page.visits.referrers).values()] == [6, 6]
    monkeypatch.setattr(read, "MAX_VALUES", 11)
    with pytest.raises(InputError, match="at most 11 values"):
        series(page.visits.referrers)


@pytest.mark.parametrize(
    "keys", [range(1_000_000), [f"{n:8000}" for n in range(2200)]], ids=["many", "long"]
)
def test_more_keys_than_a_command_holds_are_refused(page, commands, keys):
    limit = "at most 50,000 keys of referrers, with 2,000,000 bytes"
    with commands() as sent:
        with pytest.raises(InputError, match=limit):
            _ = page.visits.referrers(*keys).today
        with pytest.raises(InputError, match=limit):
            page.visits(referrers=list(keys)).inc(once="k")
    assert sent == []


@pytest.mark.mongod("takes minutes over this many keys")
def test_as_many_keys_as_are_allowed_can_be_read(db):
    keys, meter = [f"{n:40}" for n in range(50_000)], Meter().save()
    meter.calls(endpoints=keys[-1]).inc()
    meter.visitors(endpoints=keys[-1]).add("ann")
    assert (meter.calls.endpoints(*keys).today, meter.visitors.endpoints(*keys).today) == (1, 1)


@pytest.fixture
def little_memory_for_sorts(db):
    """Give a sort 300 kB, and no disk unless its query asks for the disk."""
    settings = {"internalQueryMaxBlockingSortMemoryUsageBytes": 300_000}
    settings["allowDiskUseByDefault"] = False
    admin = db.client.admin
    before = {n: admin.command("setParameter", 1, **{n: v})["was"] for n, v in settings.items()}
    yield
    admin.command("setParameter", 1, **before)


@pytest.mark.mongod("has no limit on a sort's memory")
@pytest.mark.usefixtures("little_memory_for_sorts")
@pytest.mark.parametrize(
    "narrow",
    [
        lambda reports: reports.hint("section_1"),
        lambda reports: reports.collation({"locale": "en", "strength": 2}),
        lambda reports: reports.order_by("-section", "id").allow_disk_use(True)[:500],
    ],
    ids=["hint", "collation", "a slice that may use the disk"],
)
def test_an_export_sorts_no_counts_in_memory(db, monkeypatch, narrow):
    monkeypatch.setattr(scope, "BATCH", 50)
    Report.ensure_indexes()
    days = {key(ago(day)): dict.fromkeys(map(str, range(24)), 1) for day in range(30)}
    ids = [f"{number:03}" for number in range(120)]
    db.report.insert_many({"_id": id_, "section": "a", "visits_data": days} for id_ in ids[::-1])
    records = list(Report.visits.across(narrow(Report.objects)).records(by="year"))
    assert [(record["id"], record["value"]) for record in records] == [(id_, 720) for id_ in ids]


@pytest.mark.mongod("keeps a cursor that is killed")
def test_a_lost_cursor_is_an_error_that_may_be_retried(db, monkeypatch, sent):
    monkeypatch.setattr(scope, "BATCH", 2)
    for _ in range(9):
        Report().save().visits.inc()
    export = Report.visits.across(Report.objects).records
    records = export()
    while not (cursors := [command["getMore"] for command in sent if "getMore" in command]):
        next(records)
    db.command("killCursors", "report", cursors=cursors)
    with pytest.raises(CursorNotFound):
        list(records)
    assert len(list(export())) == 9


@every_kind
def test_a_time_limit_reaches_every_query_with_which_an_erase_searches(db, case, sent):
    case.write(case.model().save().it(browsers="a"), case.samples[0], ago(0))
    sent.clear()
    assert case.model.it.across(case.model.objects.max_time_ms(60_000)).erase(ago(5).date()) == 0
    queries = [command for command in sent if "find" in command or "aggregate" in command]
    assert len(queries) >= 2
    assert {query.get("maxTimeMS") for query in queries} == {60_000}


def test_pymongos_timeout_limits_all_of_an_erase(page, sent):
    page.visits(referrers="a").inc(once="k")
    sent.clear()
    with pymongo.timeout(600):
        assert Page.visits.across(Page.objects).erase(TODAY) == 1
    assert [command for command in sent if "maxTimeMS" not in command] == []
    with pytest.raises(PyMongoError) as caught, pymongo.timeout(1e-9):
        Page.visits.across(Page.objects).erase(TODAY)
    assert caught.value.timeout

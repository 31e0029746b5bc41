"""What unique counts have beyond the contract."""

import random
import subprocess
import sys

import bson
import pytest
from mongoengine import EmbeddedDocument

from mongoengine_tracking import (
    DeclarationError,
    InputError,
    Tracking,
    UsageError,
    buffered,
    flush,
    unique,
)
from tests.support import access_log
from tests.support.helpers import collection, finish, fresh, race, start_script, stored
from tests.support.models import Meter


@pytest.fixture
def meter(db):
    return Meter().save()


def side_documents():
    return [*collection(Meter, "_sketches").find(), *collection(Meter, "_history").find()]


def test_the_same_visitor_on_two_days_is_one(meter):
    for day in ("2025-06-09", "2025-06-10"):
        meter.visitors.add("ann", day)
    days = meter.visitors.on("2025-06-09", "2025-06-10")
    assert (days, days.distinct, days.by("week"), days.mean) == ([1, 1], 1, [1], 1)
    assert (meter.visitors.distinct, days[0] + days[1]) == (1, 2)
    for misuse in (lambda: days.sum, lambda: days.plus(days)):
        with pytest.raises(UsageError, match="distinct"):
            misuse()


def test_the_owner_stores_nothing_and_ids_are_not_stored(meter, commands):
    meter.visitors(endpoints="a").add("ann@example.com")
    assert stored(meter) == {"_id": meter.pk}
    assert [
        b"ann@" in bson.encode(each) or len(bson.encode(each)) > 200 for each in side_documents()
    ] == [
        0,
        0,
    ]
    with commands() as sent:
        assert fresh(meter).visitors.last_days(3650).distinct == 1
        assert meter.visitors.endpoints.yesterday == {"a": 0}
    assert sent == ["find", "find", "find", "aggregate"]  # The last lists the keys.


@pytest.mark.parametrize("size", [1, 7, 100, 1000, 2000, 30_000, 1_000_000])
def test_accuracy(meter, size):
    chance = random.Random(size)
    for _ in range(size):
        meter.users.add(chance.getrandbits(64))
    assert meter.users.today == pytest.approx(size, rel=0 if size <= 1000 else 3 * 0.0081)
    assert (
        sum(len(bson.encode(each)) for each in side_documents()) < 2 * 10_000
    )  # With its summary.


def test_the_same_ids_give_the_same_number_in_any_order_and_process(db, uri):
    script = """
        import random
        meter, ids = Meter.objects.get(pk=sys.argv[1]), list(range(5000))
        random.Random(sys.argv[2]).shuffle(ids)
        for index, each in enumerate(ids):
            meter.users.add(each, f"2025-06-01 {index % int(sys.argv[2]):02}:00Z")
            if index % 900 == 899:
                flush()
    """
    meters = {hours: Meter().save() for hours in (1, 5, 24)}
    for process in [start_script(uri, script, meter.pk, n) for n, meter in meters.items()]:
        finish(process)
    counts = {meter.users.distinct for meter in meters.values()}
    assert counts == {Meter.users.across(Meter.objects).on("2025-06-01")}


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_racing_writers_and_packers_lose_no_id(meter):
    def work(index):
        visitors = Meter.visitors.of(meter.pk)(endpoints="a")
        for n in range(0, 120, 40):
            with buffered():
                for each in range(n, n + 30):
                    visitors.add((index, each))
            for each in range(n + 30, n + 40):
                visitors.add((index, each))

    race(6, work)
    assert meter.visitors.today == meter.visitors.endpoints("a").today == 720


@pytest.mark.parametrize(
    "bad", [None, "", " ", object(), ["a", "b"]], ids=lambda b: type(b).__name__
)
def test_what_is_no_id_is_refused(meter, bad):
    with pytest.raises((InputError, UsageError)):
        meter.users.add(bad)
    flush()
    assert side_documents() == []


def test_an_embedded_document_is_told_where_to_declare_it():
    with pytest.raises(DeclarationError, match="on the root"):
        type("Inner", (Tracking, EmbeddedDocument), {"visitors": unique()})


def test_only_declaring_one_needs_the_extra():
    code = """if True:
        import sys
        from mongoengine_tracking import *
        histogram(), track()
        print("numpy" in sys.modules)
        sys.modules["datasketches"] = None
        unique()
    """
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "False\n"
    assert "install mongoengine-tracking[unique]" in run.stderr


@pytest.mark.mongod("takes minutes over this much data")
def test_the_clients_of_a_real_access_log(db, real_data):
    meter = Meter().save()
    with buffered():
        for line in access_log.lines(real_data):
            meter.visitors.add(line.client, line.time)
    days = meter.visitors.all_values
    assert (days, days.distinct) == ([341, 627, 561, 505], pytest.approx(1753, rel=0.01))

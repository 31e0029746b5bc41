"""What packing stores, what it costs, and what becomes of data that is damaged."""

import random
import re
import zlib
from datetime import timedelta
from itertools import pairwise

import bson
import datasketches
import pytest
from bson import ObjectId

from mongoengine_tracking import CorruptDataError, UsageError, buffered
from mongoengine_tracking._storage.sketches import layout, packing, packs, pieces
from tests.support.helpers import NOW, ago, collection, everything
from tests.support.models import Meter
from tests.support.sketches import (
    both_kinds,
    held,
    open_documents,
    stored_packs,
    unlisted_packs,
    write,
    write_and_pack,
)


@pytest.fixture
def meter(db):
    return Meter().save()


@pytest.fixture
def it(meter, name):
    return getattr(meter, name)


@pytest.fixture
def fetched(monkeypatch):
    """The field that was fetched of each pack."""
    fields, real = [], packs.fetch

    def fetch(history, wanted, field, **options):
        fields.extend([field] * len(wanted))
        return real(history, wanted, field, **options)

    monkeypatch.setattr(packs, "fetch", fetch)
    return fields


def entries():
    (document,) = open_documents()
    return document["packs"]


@both_kinds
def test_direct_writes_are_two_commands_and_keep_their_document_small(it, commands):
    write(it, 0)
    with commands() as sent:
        for n in range(1, 300):
            write(it, n, ago(n % 2))
    assert sent.count("update") == 2 * 299 + sent.count("insert")
    assert 2 * 299 < len(sent) < 2.1 * 299
    assert [len(bson.encode(each)) < packing.LOG_BYTES * 2 for each in open_documents()] == [True]
    assert (held(it), len(stored_packs())) == ({0: 150, 1: 150}, 1)


@both_kinds
def test_a_quiet_year_has_few_packs_and_a_month_reads_only_its_own(it, fetched):
    for month in range(11, -1, -1):
        with buffered():
            for n in range(150):
                write(it, n, ago(30 * month + n // 5, hours=n % 5))
    assert 2 < len(stored_packs()) < 7
    fetched.clear()
    assert held(it.in_zone("UTC")) == dict.fromkeys(range(100), 5)
    assert 0 < len(fetched) < 3


@both_kinds
@pytest.mark.parametrize("shuffled", [False, True], ids=["in time order", "in any order"])
def test_packs_stay_apart_and_within_their_size(it, monkeypatch, shuffled):
    for size, value in {"LOG": 100, "TINY": 100, "SMALL": 500, "LARGEST": 4000}.items():
        monkeypatch.setattr(packing, f"{size}_BYTES", value)
    hours = list(range(960, 0, -1))
    if shuffled:
        random.Random(1).shuffle(hours)
    for first in range(0, 960, 40):
        with buffered():
            for hour in hours[first : first + 40]:
                write(it, hour, NOW + timedelta(hours=12 - hour))
    assert all(earlier["last"] < later["first"] for earlier, later in pairwise(entries()))
    assert max(entry["size"] for entry in entries()) < 4100
    assert len(entries()) < 12
    assert (held(it), unlisted_packs()) == (dict.fromkeys(range(40), 24), [])


@both_kinds
def test_scattered_late_writes_are_packed_a_few_packs_at_a_time(name, it, fetched, monkeypatch):
    for size, value in {"TINY_BYTES": 0, "SMALL_BYTES": 0, "BYTES_TO_COPY": 1}.items():
        monkeypatch.setattr(packing, size, value)
    monkeypatch.setattr(packing, "_BYTES_TO_COPY_PER_NEW_BYTE", 0)
    monkeypatch.setattr(packing, "LOG_BYTES", 60)
    for days in range(0, 50, 10):
        write_and_pack(it, 1, ago(days))
    with buffered():
        for days in range(0, 50, 10):
            write(it, 2, ago(days))
        fetched.clear()
        monkeypatch.setattr(packing, "BYTES_PER_CHECK", 0)
    assert fetched == ["contents"]
    assert held(it) == dict.fromkeys(range(0, 50, 10), 2)
    assert getattr(Meter, name).archive() == 1
    assert open_documents()[0]["log"] == {"integers": []}
    assert held(it) == dict.fromkeys(range(0, 50, 10), 2)


def test_a_busy_slot_does_not_make_a_large_pack_be_copied_again_and_again(meter, monkeypatch):
    monkeypatch.setattr(packing, "SMALL_BYTES", 10_000)
    for turn in range(14):
        with buffered():
            for n in range(2000):
                meter.visitors.add((turn, n), ago(hours=max(11 - turn, 0)))
        if turn == 11:
            earlier = entries()[:-1]
    assert entries()[:-1] == earlier
    assert (earlier[0]["size"] > 40_000, entries()[-1]["size"] < 10_000) == (True, True)


@both_kinds
def test_a_total_reads_the_contents_only_of_the_packs_at_its_ends(db, it, packed, fetched):
    with buffered():
        for n in range(100):
            write(it, n + 1, ago(n))
    assert len(entries()) == 15
    before = everything(db)
    fetched.clear()
    figure = it.overall(first=ago(93).date(), last=ago(3).date())
    assert (fetched.count("contents"), fetched.count("summary")) == (2, 12)
    days = it.on(ago(93), ago(3))
    assert figure == (days.distinct if hasattr(days, "distinct") else days.percentile(50))
    assert everything(db) == before


@both_kinds
def test_a_long_history_is_read_and_merged_in_pieces(meter, name, packed, monkeypatch):
    monkeypatch.setattr(pieces, "_BYTES_AT_ONCE", 400)
    monkeypatch.setattr(layout, "_BYTES_PER_UPDATE", 400)
    it, target = getattr(meter, name), getattr(Meter().save(), name)
    with buffered():
        for n in range(100):
            write(it, n, ago(n))
    write(it, 100, ago(50))
    timelines = list(it._store().every_slot())
    starts = [start for timeline in timelines for start in timeline.starts]
    assert (len(timelines) > 2, starts) == (True, sorted(set(starts)))
    target.merge(it)
    assert held(target) == held(it) == dict.fromkeys(range(100), 1) | {50: 2}


@pytest.mark.parametrize("half", [50, 780, 4000])
def test_a_source_has_changed_by_other_ids_but_not_by_packing(meter, half, monkeypatch):
    monkeypatch.setattr(packing, "LOG_BYTES", 10**6)
    target = Meter().save()

    def add_twice_half(first):
        for turn in (0, half):
            with buffered():
                for n in range(half):
                    meter.visitors.add(first + turn + n, ago(1))

    add_twice_half(0)
    target.visitors.merge(meter.visitors)
    write_and_pack(meter.visitors, "later")
    target.visitors.merge(meter.visitors)
    assert held(target.visitors) == held(meter.visitors)
    meter.visitors.erase(ago(1))
    add_twice_half(10_000)
    with pytest.raises(UsageError, match="has changed"):
        target.visitors.merge(meter.visitors)


def test_readings_keep_their_type_and_every_digit(meter):
    for days, value in enumerate([2**63 - 1, 0.1, -3, 2.0]):
        write_and_pack(meter.duration, value, ago(days))
    extremes = [day.max for day in meter.duration.last_days(4)]
    assert list(map(repr, extremes)) == ["2.0", "-3", "0.1", str(2**63 - 1)]


@pytest.mark.mongod("has no limit on a document's size")
def test_a_full_document_is_packed_to_make_room_for_a_flush(meter):
    with buffered():
        for n in range(2000):
            meter.visitors.add(n, ago(1))
    (sketch,) = bson.decode(zlib.decompress(stored_packs()[0]["contents"]))["sketches"]
    padded = {**sketch, "padding": bytes(2**24 - 12_000)}
    collection(Meter, "_sketches").update_one({}, {"$push": {"log.sketches": padded}})
    with buffered():
        for n in range(2000):
            meter.visitors.add(n)
    assert meter.visitors.today == meter.visitors.yesterday == pytest.approx(2000, rel=0.03)


DAMAGES = {
    "missing": lambda pack: collection(Meter, "_history").delete_one({"_id": pack["_id"]}),
    "a changed byte": lambda pack: set_contents(pack, pack["contents"][:-6] + b"?" * 6),
    "cut short": lambda pack: set_contents(pack, pack["contents"][:10]),
    "not bytes": lambda pack: set_contents(pack, 5),
    "half a record": lambda pack: set_contents(pack, compressed({"integers": [b"12345678"]})),
    "a bad sketch": lambda pack: set_contents(
        pack, compressed({"sketches": [{"start": pack["first"], "sketches": [b"\x02\x01\x07"]}]})
    ),
}


def compressed(lists):
    return zlib.compress(bson.encode(lists))


def set_contents(pack, contents):
    collection(Meter, "_history").update_one({"_id": pack["_id"]}, {"$set": {"contents": contents}})


@both_kinds
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_pack_is_named_and_its_remedy_works(meter, it, damage):
    write(it, 1, ago(3))
    write_and_pack(it, 2, ago(2))
    (pack,) = stored_packs()
    damage(pack)
    write_and_pack(it, 3, ago(1))  # Packing goes on beside it.
    assert (it.yesterday, open_documents()[0]["log"]) == (pytest.approx(2, abs=1), {"integers": []})
    for call in (lambda: held(it), lambda: it.erase(ago(2).date())):
        with pytest.raises(CorruptDataError, match=f"{pack['_id']}.*{meter.pk}") as caught:
            call()
    it.erase(*re.search(r"erase\('(.*)', '(.*)'\)", str(caught.value)).groups())
    assert (held(it), unlisted_packs()) == ({1: 1}, [])


@both_kinds
def test_a_damaged_summary_is_named(it):
    write_and_pack(it, 1)
    collection(Meter, "_history").update_one({}, {"$set": {"summary": {"hashes": ["x"]}}})
    with pytest.raises(CorruptDataError, match=str(stored_packs()[0]["_id"])):
        it.overall()


@both_kinds
@pytest.mark.parametrize(
    "damage", [{"log.floats": [b"1"]}, {"log.sketches": [7]}, {"packs": [{"id": ObjectId()}]}]
)
def test_a_damaged_open_document_is_named_and_holds_up_no_other(meter, it, damage, caplog):
    write(it(endpoints="a"), 1)
    collection(Meter, "_sketches").update_one({"key": "a"}, {"$set": damage})
    write_and_pack(it(endpoints="a"), 2)
    assert ([pack["key"] for pack in stored_packs()], held(it)) == ([None], {0: 2})
    assert "Could not pack" in caplog.text
    with pytest.raises(CorruptDataError, match=rf"{meter.pk}.*key 'a'.*clear\(\)"):
        held(it.endpoints("a"))
    it.endpoints("a").clear()
    assert it.endpoints.today == {}


@both_kinds
def test_an_erase_counts_only_the_documents_that_had_something(meter, name, it):
    write(it(endpoints="a"), 1, ago(4))
    write(it, 2, ago(2))
    write_and_pack(it(endpoints="b"), 3)
    across = getattr(Meter, name).across(Meter.objects)
    assert [across.erase(ago(days).date()) for days in (3, 2, 2, 4)] == [0, 1, 0, 1]
    assert (held(it), list(it.endpoints.today), unlisted_packs()) == ({0: 1}, ["b"], [])


def test_every_stored_sketch_has_four_bits_for_each_register(meter, monkeypatch):
    """Sketches are wider in memory, and a flush, an erase and a packing each store such sums."""

    def stored_types():
        (document,) = open_documents()
        slots = list(document["log"].get("sketches", ()))
        for pack in stored_packs():
            slots += [pack["summary"], *bson.decode(zlib.decompress(pack["contents"]))["sketches"]]
        sketches = [sketch for slot in slots for sketch in slot["sketches"]]
        return [datasketches.hll_sketch.deserialize(sketch).tgt_type for sketch in sketches]

    with monkeypatch.context() as patch:
        patch.setattr(packing, "LOG_BYTES", 10**6)
        meter.visitors.add("ann", ago(1))
        for first in range(0, 10_000, 2000):
            with buffered():
                for n in range(first, first + 2000):
                    meter.visitors.add(n)
        assert stored_types() == [datasketches.HLL_4] * 5
        meter.visitors.erase(ago(1), ago(1))
        assert stored_types() == [datasketches.HLL_4]
    write_and_pack(meter.visitors, 0)
    assert stored_types() == [datasketches.HLL_4] * 2
    assert meter.visitors.distinct == pytest.approx(10_000, rel=0.02)

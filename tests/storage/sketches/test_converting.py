"""The old slots of formats 2 and 3 read the same before, during and after `archive()`."""

from contextlib import suppress

import pytest

from mongoengine_tracking import CorruptDataError
from mongoengine_tracking._mongoengine import copying
from mongoengine_tracking._storage.sketches import converting, pieces
from mongoengine_tracking._storage.sketches.documents import OpenDocument, ref_of
from mongoengine_tracking.events import Rollup
from tests.support.helpers import NOW, ago, collection, everything
from tests.support.models import Meter
from tests.support.sketches import (
    both_kinds,
    held,
    old_slots,
    open_documents,
    store_old_slot,
    stored_packs,
    unlisted_packs,
    write,
    write_and_pack,
)
from tests.support.steps import WRITES, Killed, each_step, kill

pytestmark = pytest.mark.usefixtures("db")
OLD = {3: 3, 2: 1, 1: 2}


@pytest.fixture(autouse=True)
def _short_steps(monkeypatch):
    monkeypatch.setattr(converting, "SLOTS_PER_STEP", 2)


def with_old_slots(name, key=None):
    """Return a new tracker that holds `OLD`, and is the only one of its model."""
    Meter.objects.delete()
    meter = Meter().save()
    for days, count in OLD.items():
        for each in {None, key}:
            store_old_slot(meter, name, range(10 * days, 10 * days + count), ago(days), each)
    return getattr(meter, name)


def archive(name):
    return getattr(Meter, name).archive()


@both_kinds
@pytest.mark.parametrize("slots_per_piece", [1, 500])
def test_every_reader_gives_the_same_afterwards(db, name, slots_per_piece, monkeypatch):
    monkeypatch.setattr(pieces, "_OLD_SLOTS_PER_PIECE", slots_per_piece)
    it = with_old_slots(name, key="a")
    write_and_pack(it(endpoints="a"), 7, ago(2))
    write(it(endpoints="b"), 8, ago(1))
    across = getattr(Meter, name).across(Meter.objects)

    def answers():
        found = [held(it), held(it.endpoints("a")), it.endpoints.trending(days=2), across.top()]
        for reader in (it, it.endpoints, across.in_zone("Asia/Kathmandu")):
            found += [reader.all_values, reader.first_date, reader.last_value, reader.today]
            found += [reader.overall(), reader.overall(days=3), list(reader.records(by="hour"))]
        return found

    before, progress = answers(), []
    assert before[:2] == [{3: 3, 2: 2, 1: 3}, {3: 3, 2: 2, 1: 2}]
    assert (getattr(Meter, name).archive(progress.append), progress) == (2, [1, 2])
    assert (answers(), old_slots(), unlisted_packs()) == (before, [], [])
    converted = everything(db)
    assert (archive(name), everything(db)) == (0, converted)


@both_kinds
def test_a_merge_takes_each_slot_once_wherever_its_parts_are(name, monkeypatch):
    monkeypatch.setattr(pieces, "_OLD_SLOTS_PER_PIECE", 1)
    it = with_old_slots(name)
    write_and_pack(it, 7, ago(2))
    write(it, 8, ago(2))
    target = getattr(Meter().save(), name)
    target.merge(it)
    archive(name)
    target.merge(it)
    assert held(target) == OLD | {2: 3}


@both_kinds
def test_it_stops_at_any_step(name):
    for step in each_step(at_least=16, commands=WRITES):
        it = with_old_slots(name)
        with suppress(Killed), step(kill):
            archive(name)
        write_and_pack(it, 7, ago(2))
        assert held(it) == OLD | {2: 2}
        archive(name)
        assert (held(it), old_slots(), unlisted_packs()) == (OLD | {2: 2}, [], [])


def report(it):
    assert held(it) == OLD


RIVALS = {
    "packing": (lambda it: write_and_pack(it, 7, ago(2)), OLD | {2: 2}),
    "archive": (lambda it: archive(it._declaration.name), OLD),
    "erase": (lambda it: it.erase(ago(2).date()), {3: 3, 1: 2}),
    "erase of nothing": (lambda it: it.erase(ago(9).date()), OLD),
    "clear": (lambda it: it.clear(), {}),
    "report": (report, OLD),
}


# An id that was counted twice would not show, so these races are run on a histogram.
@pytest.mark.parametrize("rival", RIVALS)
def test_another_call_comes_at_any_step(rival):
    call, expected = RIVALS[rival]
    for step in each_step(at_least=30, before_only=True):
        it = with_old_slots("duration")
        with step(call, it):
            archive("duration")
        assert not step.was_reached or (held(it), old_slots()) == (expected, [])
        assert unlisted_packs() == []
        assert not step.was_reached or len(open_documents()) == bool(expected)


@pytest.mark.parametrize("rival", ["erase", "clear"])
def test_it_comes_at_any_step_of_an_erase(rival):
    call, expected = RIVALS[rival]
    for step in each_step(at_least=6, before_only=True):
        it = with_old_slots("duration")
        with step(archive, "duration"):
            call(it)
        assert (held(it), unlisted_packs()) == (expected, [])


@pytest.mark.parametrize("slots_read", [1, 2, 3])
def test_it_overtakes_a_reader_that_has_read_some_old_slots(slots_read, monkeypatch):
    monkeypatch.setattr(pieces, "BATCH", 0)  # One document in each reply.
    real = pieces.groupby

    def overtaken(documents):
        for number, document in enumerate(documents, 1):
            yield document
            if number == slots_read and old_slots():
                archive("duration")

    it = with_old_slots("duration")
    write(it, 7, ago(2))
    monkeypatch.setattr(pieces, "groupby", lambda found, key: real(overtaken(found), key))
    assert (held(it), old_slots()) == (OLD | {2: 2}, [])


def test_a_copy_that_has_read_an_old_slot_before_its_deletion_does_not_count_it_twice(monkeypatch):
    it, real = with_old_slots("duration"), copying.batches
    monkeypatch.setattr(converting, "SLOTS_PER_STEP", 9)
    with monkeypatch.context() as patch:
        patch.setattr(converting, "_delete_converted", lambda document: kill())
        with pytest.raises(Killed):
            archive("duration")

    def overtaken(documents):
        """As if the open document came in a later reply than the old slots."""
        for document in documents:
            if isinstance(document, dict) and document.get("minute") == "open" and old_slots():
                converting._delete_converted(
                    OpenDocument(ref_of(it_collections, "duration", document), document)
                )
                (document,) = open_documents()
            yield document

    it_collections = it._store().locate().collections
    monkeypatch.setattr(copying, "batches", lambda found, size: real(overtaken(found), size))
    it._owner.switch_db("other").save(force_insert=True)
    assert held(Meter.objects.using("other").get().duration) == OLD


@both_kinds
def test_an_old_slot_that_is_written_afterwards_counts_too(name):
    it = with_old_slots(name)
    archive(name)
    store_old_slot(it._owner, name, [7], ago(2))
    assert held(it) == OLD | {2: 2}
    assert (archive(name), held(it), old_slots()) == (1, OLD | {2: 2}, [])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("visitors", {"sketches": [b"\x02\x01\x07"]}),
        ("visitors", {"sketches": [b""]}),
        ("visitors", {"hashes": ["x"]}),
        ("duration", {"count": 2}),
    ],
    ids=str,
)
def test_a_damaged_old_slot_is_named_and_kept(name, damage):
    it = with_old_slots(name)
    collection(Meter, "_sketches").update_one({"_id": old_slots()[1]["_id"]}, {"$set": damage})
    for call in (lambda: held(it), lambda: archive(name)):
        with pytest.raises(CorruptDataError, match=rf"{it._owner.pk}.*erase\(\) its hour"):
            call()
    assert (it.yesterday is not None, len(old_slots()), stored_packs()) == (True, 3, [])
    it.erase(ago(2))
    assert held(it) == {3: 3, 1: 2}


def test_a_rollup_converts_only_its_own(db):
    one, other = (Rollup(name, unique={"visitors": "id"}, keep_days=None) for name in "ab")
    for rollup in (one, other):
        rollup.record({"id": "ann"})
        slot = {"tracked_id": rollup.name, "tracker": "visitors", "ns": None, "key": None}
        db.rollups_sketches.insert_one(
            {**slot, "minute": int(NOW.timestamp()) // 60, "hashes": [1]}
        )
    assert (one.archive(), one.visitors.today, other.visitors.today) == (1, 2, 2)
    assert db.rollups_sketches.distinct("tracked_id", {"hashes": 1}) == ["b"]

"""Packing, interrupted at each of its commands, and raced with everything else."""

from contextlib import suppress

import pytest
from mongoengine import get_db

from mongoengine_tracking import FlushError, RefusedError, buffered, flush
from mongoengine_tracking._mongoengine import copying
from mongoengine_tracking._storage.buffer import collection as buffering
from tests.support.helpers import ago, everything, race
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
from tests.support.steps import WRITES, Killed, at_step, each_step, kill, time_out

pytestmark = [both_kinds, pytest.mark.usefixtures("db")]

# A write is two updates, each with a step before it and after it. Its packing comes next.
FIRST_STEP_OF_PACKING = 4
BEFORE = {3: 1, 2: 1, 1: 1}
AFTER = BEFORE | {0: 1}


def with_a_pack_and_a_log(name):
    """Return a new tracker that holds `BEFORE`. Its next packing replaces its pack."""
    it = getattr(Meter().save(), name)
    write(it, 3, ago(3))
    write_and_pack(it, 2, ago(2))
    write(it, 1, ago(1))
    return it


@pytest.mark.parametrize("fault", [kill, time_out])
def test_packing_stops_at_any_step(name, fault):
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        with suppress(Killed), step(fault):
            write_and_pack(it, 0)
        assert held(it) == AFTER
        write_and_pack(it, 4)
        assert held(it) == BEFORE | {0: 2}
    assert unlisted_packs() != []
    getattr(Meter, name).archive()
    assert unlisted_packs() == []


def test_an_erase_leaves_no_trace_in_the_pack_of_a_packer_that_died(name):
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        with suppress(Killed), step(kill):
            write_and_pack(it, 0)
        it.erase(before=ago(1).date())
        assert held(it) == {1: 1, 0: 1}
        assert [pack for pack in stored_packs() if pack["first"] < ago(1).timestamp()] == []


def clear_and_write(it):
    it.clear()
    write(it, 9, ago(9))


def merge_into(it):
    source = getattr(Meter().save(), it._declaration.name)
    write(source, 7, ago(2))
    it.merge(source)


def merge_from(it):
    target = getattr(Meter().save(), it._declaration.name)
    target.merge(it)
    assert held(target) in (BEFORE, AFTER)


def report(it):
    across = getattr(Meter, it._declaration.name).across(Meter.objects(pk=it._owner.pk))
    assert held(across) in (BEFORE, AFTER)
    # The median of 1, 2 and 3, or their number.
    assert across.overall(first=ago(3), last=ago(1)) in (pytest.approx(2, rel=0.01), 3)


def copy(it):
    name, pk = it._declaration.name, it._owner.pk
    Meter.objects.get(pk=pk).switch_db("other").save(force_insert=True)
    assert held(getattr(Meter.objects.using("other").get(pk=pk), name)) in (BEFORE, AFTER)


# Each call, and what the tracker holds after that call and one more write, in either order.
RIVALS = {
    "write": (lambda it: write(it, 7, ago(2)), AFTER | {2: 2}),
    "packing": (lambda it: write_and_pack(it, 7, ago(2)), AFTER | {2: 2}),
    "merge into": (merge_into, AFTER | {2: 2}),
    "merge from": (merge_from, AFTER),
    "erase": (lambda it: it.erase(ago(2).date(), ago(1).date()), {3: 1, 0: 1}),
    "report": (report, AFTER),
    "copy": (copy, AFTER),
}


@pytest.mark.parametrize("rival", RIVALS)
def test_another_call_comes_at_any_step_of_packing(name, rival):
    call, expected = RIVALS[rival]
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        with step(call, it):
            write_and_pack(it, 0)
        assert not step.was_reached or (held(it), unlisted_packs()) == (expected, [])


@pytest.mark.parametrize("rival", list(RIVALS)[2:])
def test_packing_comes_at_any_step_of_another_call(name, rival):
    call, expected = RIVALS[rival]
    for step in each_step(at_least=4, before_only=True):
        it = with_a_pack_and_a_log(name)
        with step(write_and_pack, it, 0):
            call(it)
        assert not step.was_reached or (held(it), unlisted_packs()) == (expected, [])


def test_a_packer_brings_nothing_back_after_a_clear(name):
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        with step(clear_and_write, it):
            write_and_pack(it, 0)
        assert not step.was_reached or (held(it), unlisted_packs()) == ({9: 1}, [])


def test_a_packer_leaves_nothing_of_a_deleted_document(name):
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        with step(it._owner.delete):
            write_and_pack(it, 0)
        assert not step.was_reached or open_documents() == stored_packs() == []


def test_a_flush_is_retried_at_any_step_of_packing(name, monkeypatch):
    monkeypatch.setattr(buffering, "RETRY_SECONDS", 3600)
    for step in each_step(FIRST_STEP_OF_PACKING, at_least=10):
        it = with_a_pack_and_a_log(name)
        # The second update is applied, and its reply is lost.
        with pytest.raises(FlushError), at_step(3, time_out), buffered():
            write(it, 7, ago(2))
        with step(flush):
            write_and_pack(it, 0)
        assert held(it) == AFTER | {2: 2}


def test_an_interrupted_erase_is_finished_by_the_next(name):
    across = getattr(Meter, name).across(Meter.objects)
    for step in each_step(at_least=8, commands=WRITES):
        it = with_a_pack_and_a_log(name)
        with suppress(Killed), step(kill):
            across.erase(ago(2).date(), ago(1).date())
        across.erase(ago(2).date(), ago(1).date())
        assert held(it) == {3: 1}
        assert [pack for pack in stored_packs() if pack["last"] >= ago(2).timestamp()] == []


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_racing_writers_packers_and_readers(name, packed):
    pk = Meter().save().pk

    def work(index):
        it = getattr(Meter, name).of(pk)
        for turn in range(6):
            write(it(endpoints="a"), 100 * index + turn, ago(turn))
            with buffered():
                write(it(endpoints="a"), 100 * index + 50 + turn, ago(turn))
            assert 2 <= held(it)[turn] <= 8

    race(4, work)
    it = getattr(Meter, name).of(pk)
    assert held(it) == held(it.endpoints("a")) == dict.fromkeys(range(6), 8)
    assert unlisted_packs() == []


def test_a_copy_that_packing_keeps_overtaking_is_refused_and_leaves_nothing(name, monkeypatch):
    it, real = with_a_pack_and_a_log(name), copying._copy_each_collection
    monkeypatch.setattr(
        copying, "_copy_each_collection", lambda *given: (real(*given), write_and_pack(it, 0))
    )
    with pytest.raises(RefusedError, match="was not copied"):
        copy(it)
    assert everything(get_db("other")) == {}

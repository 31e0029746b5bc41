"""`merge`, on every kind."""

from datetime import timedelta
from itertools import count

import pytest
from mongoengine import Document, get_db

from mongoengine_tracking import (
    CorruptDataError,
    NotSavedError,
    PartialWriteError,
    Tracking,
    UsageError,
    aggregate,
    buffered,
    track,
)
from mongoengine_tracking._storage.merging import merge as merging
from mongoengine_tracking._storage.server.gateway import Gateway
from tests.kinds.cases import assert_reads, every_kind
from tests.support.helpers import (
    NOW,
    TODAY,
    ago,
    collection,
    everything,
    fresh,
    race,
    stored,
    utc,
)
from tests.support.models import Account, Meter, Page
from tests.support.oracle import Events
from tests.support.steps import EVERY_COMMAND, at_step, killed_at, time_out

SPAN = ago(101).date(), ago(-1).date()
TIMES = [ago(100), ago(50).replace(hour=18, minute=45), ago(50, hours=1), ago(1), ago(0)]


def assert_holds(case, reader, *values, at=NOW):
    """Check that a reader has just some values, all written at one time."""
    events = Events()
    for value in values:
        events.add(value, at)
    assert_reads(case, reader, events, *SPAN, "UTC")


def saved(case, number):
    return [case.model().save() for _ in range(number)]


def assert_refused(db, target, source, cause):
    before = everything(db)
    with pytest.raises(UsageError, match=cause):
        target.it.merge(source.it)
    assert everything(db) == before


@every_kind
def test_interrupted_at_each_command_and_run_again(db, case, monkeypatch):
    monkeypatch.setattr(merging, "_SLOTS_PER_STEP", 3)
    monkeypatch.setattr(merging, "_SLOTS_PER_BATCH", 6)
    monkeypatch.setattr(merging, "_BYTES_IN_MEMORY", 100)
    source, theirs, keyed = case.model().save(), Events(), Events()
    for index, at in enumerate(TIMES):
        case.write(source.it(browsers=index % 2 or None), case.samples[index % 3], at)
        for events in (theirs, keyed)[: 1 + index % 2]:
            events.add(case.samples[index % 3], at)
    if case.options.get("keep_days"):
        case.model.it.archive()
    before = stored(source)

    for step in count():
        collection(source).update_one({"_id": source.pk}, {"$unset": {"it_merged": 1}})
        target, total, row = case.model().save(), Events(), Events()
        case.write(target.it(browsers=1), 9, ago(1, seconds=-1))
        for events, more in ((total, theirs), (row, keyed)):
            events.events = [*more.events, (ago(1, seconds=-1), 9)]
        died = killed_at(step, lambda target=target: target.it.merge(source.it), EVERY_COMMAND)
        target.it.merge(fresh(source).it)
        for reader, events in ((target.it, total), (target.it.browsers(1), row)):
            assert_reads(case, reader, events, *SPAN, "Asia/Kolkata")
        assert_reads(case, fresh(target).it, total, *SPAN, "UTC")
        target.delete()  # Each step would otherwise be slower than the step before.
        if not died:
            break
    assert step >= 30
    after = stored(source)
    assert list(after.pop("it_merged")) == ["id"]
    assert after == before


def test_from_another_model_and_database(page):
    class Old(Tracking, Document):
        meta = {"db_alias": "other"}
        hits = track()
        browsers = aggregate()
        countries = aggregate()

    old = Old().save()
    page.visits.add(3)
    with buffered():
        old.hits(browsers="a", countries="GB").add(3)
        old.hits.inc(utc("2025-06-01 18:45"))
        page.visits.merge(old.hits)
    assert (page.visits.sum, page.visits.browsers.sum, old.reload().hits.sum) == (7, {"a": 3}, 4)
    assert fresh(page).visits.in_zone("Asia/Kolkata").on("2025-06-01", "2025-06-02") == [0, 1]
    Page.visits.upsert(url="/new").merge(Page.visits.of(page.pk))
    assert Page.objects.get(url="/new").visits.browsers.sum == {"a": 3}


def test_children_merge_both_ways(book):
    first, second = (section.clicks for section in book.sections)
    first.add(2)
    book.visits.add(5)
    second.merge(first)
    second.merge(book.visits)
    assert [section.clicks.sum for section in fresh(book).sections] == [2, 7]


def test_a_source_that_has_changed_since_is_never_passed_over(page):
    source = Page().save()
    source.visits.inc()
    page.visits.merge(source.visits)
    source.visits.add(10, TODAY + timedelta(1))
    page.visits.merge(source.visits)
    source.visits.add(100)
    with pytest.raises(UsageError, match="changed in hours that were merged before"):
        page.visits.merge(source.visits)
    assert page.visits.sum == 11
    page.visits.clear()
    page.visits.merge(source.visits)
    assert page.visits.sum == 111


def test_what_cannot_be_merged_writes_nothing(page, room):
    page.visits.inc()
    before = stored(page)
    for source, cause in (
        (Page.visits.of(page.pk), "itself"),
        (room.temperature, "of its kind"),
        (Account().save().owed, "of its kind"),
        (Page.visits.across(Page.objects), "one document's"),
        (page.shares(browsers="a"), "every key"),
    ):
        with pytest.raises(UsageError, match=cause):
            page.visits.merge(source)
    with pytest.raises(NotSavedError):
        page.visits.merge(Page().visits)
    assert stored(page) == before


def test_other_readings_of_the_same_number_are_a_change(db):
    target, source = Meter().save(), Meter().save()
    source.latency.observe(1)
    target.latency.merge(source.latency)
    source.latency.erase(TODAY)
    source.latency.observe(999)
    with pytest.raises(UsageError, match="has changed"):
        target.latency.merge(source.latency)


@every_kind
@pytest.mark.parametrize("start_again", ["clear", "delete"])
def test_a_source_that_starts_again_is_a_new_source(db, case, start_again):
    source, target = saved(case, 2)
    # Equal amounts must all count. A `unique()` could only show that with different ids.
    values = [1, 2, 3] if case.name == "unique" else [1, 1, 1]
    for value in values:
        case.write(source.it(browsers="a"), value, None)
        target.it.merge(source.it)
        if start_again == "clear":
            source.it.clear()
        else:
            source.delete()
            source = case.model(pk=source.pk).save()
    assert_holds(case, fresh(target).it, *values)
    assert_holds(case, target.it.browsers("a"), *values)


@every_kind
def test_counts_that_would_arrive_by_two_routes_are_refused(db, case):
    a, b, c, d = saved(case, 4)
    case.write(a.it(browsers="a"), 10, None)
    b.it.merge(a.it)
    c.it.merge(b.it)
    d.it.merge(a.it)
    for target, source in ((c, a), (a, b), (a, c), (b, c), (d, b), (c, d)):
        assert_refused(db, target, source, "counts in common")
    c.it.merge(b.it)
    for document in (a, b, c, d):
        assert_holds(case, fresh(document).it, 10)
    a.it.clear()
    a.it.merge(c.it)
    assert_holds(case, a.it.browsers("a"), 10)


@every_kind
@pytest.mark.parametrize("key", ["a", "new"])
def test_a_merge_between_the_total_and_the_row_of_a_write(db, case, key):
    source, target = saved(case, 2)
    case.write(source.it(browsers="a"), 1, None)
    with pytest.MonkeyPatch.context() as patch:
        send = Gateway.apply_all

        def merge_before_the_row(gateway, changes):
            patch.undo()
            totals = [change for change in changes if change.ref.row is None]  # Of a sketch.
            send(gateway, totals)
            target.it.merge(fresh(source).it)
            send(gateway, [change for change in changes if change.ref.row])

        patch.setattr(Gateway, "apply_all", merge_before_the_row)
        case.write(source.it(browsers=key), 5, None)
    assert_holds(case, target.it, 1, 5)
    assert target.it.browsers.today == {"a": case.figure([1])}
    assert_refused(db, target, source, "changed in hours that were merged before")


@every_kind
@pytest.mark.parametrize("only_the_key", [False, True])
def test_merging_again_brings_back_nothing_that_was_erased(db, case, only_the_key):
    source, target = saved(case, 2)
    case.write(source.it(browsers="a"), 5, ago(1))
    target.it.merge(source.it)
    if only_the_key:
        target.it.browsers("a").clear()
    target.it.erase(ago(1).date())
    target.it.merge(source.it)
    assert_holds(case, fresh(target).it)
    case.write(source.it(browsers="a"), 8, None)
    target.it.merge(source.it)
    assert_holds(case, fresh(target).it, 8)
    assert_holds(case, target.it.browsers("a"), 8)


@every_kind
def test_a_repeat_adds_nothing_after_a_restore_under_another_name(db, case):
    source, target = saved(case, 2)
    case.write(source.it(browsers="a"), 5, None)
    target.it.merge(source.it)
    other = get_db("other")
    for name, documents in everything(db).items():
        other[name].insert_many(documents)
    before = everything(other)
    target.switch_db("other").it.merge(source.switch_db("other").it)
    assert everything(other) == before
    assert_holds(case, target.it, 5)


@every_kind
def test_commands_grow_with_batches_and_not_with_keys(db, case, commands):
    source, target = saved(case, 2)
    case.write(source.it(browsers=list(range(300))), 5, None)
    with commands() as sent:
        target.it.merge(source.it)
    assert len(sent) <= 30
    assert target.it.browsers.today == dict.fromkeys(map(str, range(300)), case.figure([5]))


@every_kind
def test_a_cleared_tracker_leaves_no_field_so_its_declaration_can_go(db, case):
    class Bare(Document):
        meta = {"collection": "contract"}

    first, source, target = saved(case, 3)
    case.write(first.it(browsers="a"), 3, ago(50))
    source.it.merge(first.it)
    case.write(source.it, 5, ago(hours=0.5))
    if case.replace:
        source.it(browsers="a").inc(once="k")
    if case.options:
        case.model.it.archive()
    target.it.merge(source.it)
    source.it.clear()
    source.save()
    assert stored(source) == {"_id": source.pk}
    assert Bare.objects.get(pk=source.pk).pk == source.pk


@every_kind
def test_a_source_is_never_taken_twice_while_it_is_being_cleared(db, case):
    for step in count():
        source, target = saved(case, 2)
        case.write(source.it(browsers="a"), 5, None)
        target.it.merge(source.it)
        died = killed_at(step, source.it.clear)
        try:
            target.it.merge(source.it)
        except UsageError:
            assert died
        assert_holds(case, target.it.browsers("a"), 5)
        if not died:
            break


@every_kind
def test_an_unfinished_merge_says_so_and_is_not_passed_on(db, case):
    source, target, third = saved(case, 3)
    case.write(source.it(browsers="a"), 5, ago(1))
    with at_step(5, time_out), pytest.raises(PartialWriteError, match="Call merge again"):
        target.it.merge(source.it)
    assert_refused(db, third, target, "unfinished")
    target.it.merge(source.it)
    third.it.merge(target.it)
    assert_holds(case, third.it.browsers("a"), 5, at=ago(1))


@every_kind
def test_another_process_does_the_same_merge_at_any_step(db, case):
    for step in count():
        (source, target), rivals = saved(case, 2), []
        case.write(source.it(browsers="a"), 5, None)

        def rival(source=source, target=target, rivals=rivals):
            rivals.append(True)
            fresh(target).it.merge(fresh(source).it)
            fresh(source).it.clear()

        with at_step(step, rival, EVERY_COMMAND):
            case.model.it.of(target.pk).merge(case.model.it.of(source.pk))
        assert_holds(case, fresh(target).it, 5)
        assert_holds(case, target.it.browsers("a"), 5)
        case.model.objects.delete()
        if not rivals:
            break


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_of_two_racing_routes_only_one_is_taken(db):
    for _ in range(5):
        a, b, c = (Page().save() for _ in range(3))
        a.visits(browsers="a").add(10)
        b.visits.merge(a.visits)

        def merge(index, sources=(a, b), target=c):
            try:
                Page.visits.of(target.pk).merge(Page.visits.of(sources[index % 2].pk))
            except UsageError:
                return False
            return True

        assert race(4, merge) in ([True, False] * 2, [False, True] * 2)
        assert (fresh(c).visits.sum, c.visits.browsers.sum) == (10, {"a": 10})


def test_archiving_a_source_is_no_change(db):
    source, target = Account().save(), Account().save()
    source.brief(endpoints="a").add(2.5, ago(40))
    Account.brief.archive()
    source.brief(endpoints="a").add(-2.5, ago(40))
    source.brief(endpoints="a").add(1, ago(41, minutes=20))
    target.brief.merge(source.brief)
    Account.brief.archive()
    target.brief.merge(source.brief)
    assert (target.brief.sum, target.brief.endpoints.sum) == (1, {"a": 1})


def test_a_corrupt_row_is_found_before_anything_is_added(page):
    source = Page().save()
    source.visits(browsers="a").inc()
    collection(Page, "_aggregates").update_one({}, {"$set": {"visits_data": {"20254": "x"}}})
    before = stored(page)
    with pytest.raises(CorruptDataError):
        page.visits.merge(source.visits)
    assert stored(page) == before


@every_kind
def test_force_finishes_an_interrupted_merge_whose_source_has_changed(db, case):
    source, target = saved(case, 2)
    case.write(source.it(browsers="a"), 5, None)
    assert killed_at(3, lambda: target.it.merge(source.it))
    case.write(source.it(browsers="a"), 3, None)
    assert_refused(db, target, source, "holds only a part of it.*force=True")
    target.it.merge(source.it, force=True)
    target.it.merge(source.it)
    assert_holds(case, fresh(target).it, 5, 3)
    assert_holds(case, target.it.browsers("a"), 5, 3)


def test_force_leaves_out_changes_and_takes_a_second_route(page):
    source, third = Page().save(), Page().save()
    source.visits.add(1, ago(1))
    page.visits.merge(source.visits)
    source.visits.add(10, ago(1))
    page.visits.merge(source.visits, force=True)
    source.visits.add(100)
    page.visits.merge(source.visits)
    assert page.visits.sum == 101
    third.visits.merge(page.visits)
    third.visits.merge(source.visits, force=True)
    assert third.visits.sum == 212
    with pytest.raises(UsageError, match="itself"):
        page.visits.merge(page.visits, force=True)


def test_a_later_float_in_the_same_hour_is_no_change(page):
    source = Page().save()
    for amount, at in ((0.1, "2025-06-15 10:00Z"), (0.2, "2025-06-15 10:50Z")):
        source.visits.add(amount, at)
        page.visits.merge(source.visits)
    assert page.visits.sum == pytest.approx(0.3)


def test_a_clear_of_the_target_during_a_merge_is_reported(page):
    source = Page().save()
    source.visits(browsers="a").add(5)
    with at_step(6, fresh(page).visits.clear), pytest.raises(PartialWriteError, match="cleared"):
        page.visits.merge(source.visits)


@every_kind
def test_merging_and_clearing_again_and_again_keeps_the_target_small(db, case, monkeypatch):
    monkeypatch.setattr(merging, "_IDS_KEPT", 2)
    source, target, other = saved(case, 3)
    for value in range(1, 13):
        case.write(source.it(browsers="a"), value, None)
        if value == 1:
            other.it.merge(source.it)
        for _ in range(2):
            target.it.merge(source.it)
        source.it.clear()
    assert_holds(case, fresh(target).it, *range(1, 13))
    assert_holds(case, target.it.browsers("a"), *range(1, 13))
    holders = [stored(target), *db.contract_aggregates.find()]
    assert max(len(holder["it_merged"]["from"]) for holder in holders) <= 5
    assert_refused(db, target, other, "counts in common")
    assert_refused(db, other, target, "counts in common")

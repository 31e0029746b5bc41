"""`merge`, on every kind."""

from datetime import timedelta
from itertools import count

import pytest
from mongoengine import Document

from mongoengine_tracking import NotSavedError, Tracking, UsageError, aggregate, buffered, track
from mongoengine_tracking._storage.metering import merging
from tests.kinds.cases import assert_reads, every_kind
from tests.support.helpers import TODAY, ago, fresh, stored, utc
from tests.support.models import Account, Meter, Page
from tests.support.oracle import Events
from tests.support.steps import killed_at

SPAN = ago(101).date(), ago(-1).date()
TIMES = [ago(100), ago(50).replace(hour=18, minute=45), ago(50, hours=1), ago(1), ago(0)]


@every_kind
def test_interrupted_at_each_command_and_run_again(db, case, monkeypatch):
    monkeypatch.setattr(merging, "_SLOTS_A_STEP", 3)
    source, theirs, keyed = case.model().save(), Events(), Events()
    for index, at in enumerate(TIMES):
        case.write(source.it(browsers=index % 2 or None), case.samples[index % 3], at)
        for events in (theirs, keyed)[: 1 + index % 2]:
            events.add(case.samples[index % 3], at)
    if case.options.get("keep_days"):
        case.model.it.archive()
    before = stored(source)

    for step in count():
        target, total, row = case.model().save(), Events(), Events()
        case.write(target.it(browsers=1), 9, ago(1, seconds=-1))
        for events, more in ((total, theirs), (row, keyed)):
            events.events = [*more.events, (ago(1, seconds=-1), 9)]
        died = killed_at(step, lambda target=target: target.it.merge(source.it))
        target.it.merge(fresh(source).it)
        for reader, events in ((target.it, total), (target.it.browsers(1), row)):
            assert_reads(case, reader, events, *SPAN, "Asia/Kolkata")
        assert_reads(case, fresh(target).it, total, *SPAN, "UTC")
        if not died:
            break
    assert step >= 4
    assert stored(source) == before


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


def test_merging_again_brings_back_nothing_that_was_erased(page):
    source = Page().save()
    source.visits(browsers="a").add(5)
    page.visits.merge(source.visits)
    page.visits.erase(TODAY)
    page.visits.merge(source.visits)
    assert (page.visits.sum, page.visits.browsers.sum) == (0, {})


def test_other_readings_of_the_same_number_are_a_change(db):
    target, source = Meter().save(), Meter().save()
    source.latency.observe(1)
    target.latency.merge(source.latency)
    source.latency.clear()
    source.latency.observe(999)
    with pytest.raises(UsageError, match="has changed"):
        target.latency.merge(source.latency)

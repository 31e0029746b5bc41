"""What every kind does, however it is written and read, held against a plain list of events."""

import pickle
from contextlib import nullcontext
from datetime import timedelta
from operator import attrgetter
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mongoengine import Document

from mongoengine_tracking import NotSavedError, Tracking, UsageError, buffered
from tests.kinds.cases import CASES, PACKED, assert_ranks, assert_reads
from tests.support.helpers import NOW, TODAY, ago, fresh
from tests.support.oracle import AWKWARD, Events, clock_hour, instants, zone_names

pytestmark = pytest.mark.parametrize("case", CASES + PACKED, ids=lambda case: case.name)


@pytest.mark.parametrize("how", ["direct", "buffered"])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), awkward=st.sampled_from(AWKWARD), other_zone=zone_names)
def test_any_writes_read_right_in_every_way(db, case, how, data, awkward, other_zone):
    (zone, day), model = awkward, case.model
    documents = [model().save() for _ in range(2)]
    by_document, by_key, total = [Events(), Events()], {"a": Events(), "b": Events()}, Events()
    hit = st.tuples(
        st.integers(0, 1),
        st.booleans(),
        st.sampled_from(["a", "b", None]),
        case.values,
        instants(day, 1),
    )
    with buffered() if how == "buffered" else nullcontext():
        for index, loaded, key, value, at in data.draw(st.lists(hit, min_size=1, max_size=10)):
            tracker = documents[index].it if loaded else model.it.of(documents[index].pk)
            case.write(tracker(browsers=key), value, at)
            for events in (by_document[index], total, *([by_key[key]] if key else [])):
                events.add(value, at)
    if case.options.get("keep_days") and data.draw(st.booleans(), label="archived"):
        assert model.it.archive() > 0
    if erased := data.draw(st.none() | instants(day, 1) | st.just(day), label="erased"):
        for document in documents:
            document.it.in_zone(zone).erase(erased)
        for events in (*by_document, *by_key.values(), total):
            events.erase(erased, zone)

    span = day - timedelta(3), day + timedelta(3)
    across = model.it.across(model.objects(pk__in=[document.pk for document in documents]))
    for reader, events in (
        (fresh(documents[0]).it, by_document[0]),
        (model.it.of(documents[1].pk), by_document[1]),
        (across, total),
        (across.browsers("a"), by_key["a"]),
    ):
        assert_reads(case, reader, events, *span, other_zone)
        assert_reads(case, reader, events, *span, zone)
    for key, series in across.browsers.in_zone(zone).on(*span).items():
        assert series == assert_reads(case, across.browsers(key), by_key[key], *span, zone)

    local = across.in_zone(zone)
    candidates = list(zip(documents, by_document, strict=True))
    assert_ranks(case, local.top, candidates, day, day + timedelta(1), zone)
    assert_ranks(case, local.browsers.top, list(by_key.items()), day, day, zone)
    for end, found in ((min, local.first_date), (max, local.last_date)):
        at = end((at for at, _ in total.events), default=None)
        assert (found and clock_hour(found, zone)) == (at and clock_hour(at, zone))


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), awkward=st.sampled_from(AWKWARD))
def test_groups_and_several_keys_read_right_in_every_way(db, case, data, awkward):
    (zone, day), model = awkward, case.model
    documents = [model(title=title).save() for title in ("x", "y", "x", None, "unwritten")]
    hit = st.tuples(
        st.sampled_from(documents[:4]), st.sampled_from("abc"), case.values, instants(day, 2)
    )
    hits = data.draw(st.lists(hit, min_size=1, max_size=12))
    with buffered():
        for document, key, value, at in hits:
            case.write(document.it(browsers=key), value, at)
    if case.options.get("keep_days") and data.draw(st.booleans(), label="archived"):
        model.it.archive()

    def events_of(keys, among):
        events = Events()
        events.events = [(at, value) for d, key, value, at in hits if key in keys and d in among]
        return events

    def figure(events, first, last):
        found = case.ranks[None](events.between(first, last, zone))
        return case.figure([]) if found is None else found

    span, before = (day, day + timedelta(1)), (day - timedelta(2), day - timedelta(1))
    across = model.it.across(model.objects(pk__in=[d.pk for d in documents])).in_zone(zone)
    assert_reads(case, across.browsers("a", "b"), events_of("ab", documents), *span, zone)
    own = documents[0].it.browsers("a", "b")
    assert_reads(case, own, events_of("ab", documents[:1]), *span, zone)
    each = [(d, events_of("ab", [d])) for d in documents]
    assert_ranks(case, across.browsers("a", "b").top, each, *span, zone)

    for keys, groups in (
        ("abc", across.group_by("title")),
        ("ab", across.browsers("a", "b").group_by("title")),
        ("c", across.group_by("title").browsers("c")),
    ):
        expected = {
            title: events_of(keys, [d for d in documents if d.title == title])
            for title in (None, "unwritten", "x", "y")
        }
        assert list(groups.on(*span).items()) == [
            (title, [case.figure(events.by_day(zone)[each]) for each in span])
            for title, events in expected.items()
        ]
        now = {title: figure(events, *span) for title, events in expected.items()}
        assert groups.overall(first=span[0], last=span[1]) == now
        assert_ranks(case, groups.top, list(expected.items()), *span, zone)
        pairs = {title: (now[title], figure(e, *before)) for title, e in expected.items()}
        assert {t: (a, b) for t, a, b in groups.trending(first=span[0], last=span[1])} == {
            title: pair
            for title, pair in pairs.items()
            if None not in pair and pair != (case.figure([]),) * 2
        }
        for title, found in groups.last_date.items():
            at = max((at for at, _ in expected[title].events), default=None)
            assert (found and clock_hour(found, zone)) == (at and clock_hour(at, zone))


def test_lowest_first_and_how_many_were_ranked(db, case):
    documents = [case.model(title=str(n)).save() for n in range(5)]
    for document, size in zip(documents, (2, 1, 3, 1), strict=False):
        for value in range(size):  # More, and larger, so that every measure ranks them alike.
            case.write(document.it(browsers=document.title), 10 * size + value, NOW)
        case.write(document.it(browsers=document.title), 1, ago(1, hours=1))
    across = case.model.it.across(case.model.objects)

    def titles(ranking):
        return "".join(entry[0].title for entry in ranking)

    def as_keys(ranking):
        return "".join(entry[0] for entry in ranking)

    for reader, names in (
        (across, titles),
        (across.browsers, as_keys),
        (across.group_by("title"), as_keys),
    ):
        for by in case.ranks:
            assert names(reader.top(days=1, by=by)) == "2013"
            assert names(reader.top(days=1, by=by, lowest=True)) == "1302"
        page = reader.top(2, days=1, skip=1, lowest=True)
        assert (names(page), page.matches, reader.top(0).matches) == ("30", 4, 4)
        assert reader.top(1, days=1, at_least=page[1][1]).matches == 2
        rises = reader.trending(3, days=1, lowest=True)
        assert (names(rises), rises.matches) == ("130", 4)
    # Nothing is the lowest count, but no readings are not a low reading.
    with_empty = across.top(days=1, lowest=True, zeros=True)
    assert titles(with_empty) == ("13024" if case.figure([]) is None else "41302")
    assert with_empty.matches == 5


def test_keys_have_records(db, case):
    document, values = case.model().save(), case.samples
    for key, value in zip("abc", values, strict=True):
        case.write(document.it(browsers=key), value, NOW)
    for it in (document.it, case.model.it.across(case.model.objects)):
        assert [(r["id"], r["date"], r["value"]) for r in it.browsers("a").records()] == [
            (document.pk, TODAY, case.figure(values[:1]))
        ]
        assert [r["value"] for r in it.browsers("a", "b").records()] == [case.figure(values[:2])]
        per_key = list(it.records(per="browsers"))
        assert list(it.browsers.records()) == per_key
        assert list(it.browsers("a", "b").records(per="browsers")) == per_key[:2]


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), awkward=st.sampled_from(AWKWARD))
def test_hours_and_longer_periods(db, case, data, awkward):
    (zone, day), document, events = awkward, case.model().save(), Events()
    tracker = document.it.in_zone(zone)
    with buffered():
        for value, at in data.draw(st.lists(st.tuples(case.values, instants(day, 1)), max_size=12)):
            case.write(tracker, value, at)
            events.add(value, at)
    across = case.model.it.across(case.model.objects(pk=document.pk))
    for reader in (tracker, across):
        days = assert_reads(case, reader, events, day - timedelta(3), day + timedelta(3), zone)
        for start, value in days.by("hour").items():
            assert value == case.figure(events.in_hour(start, zone))
        for start, value in days.by("week").items():
            assert value == case.figure(events.between(start, start + timedelta(6), zone))
        if (middle := days[3]) is not None:
            assert middle.hourly == [case.figure(v) for v in events.by_hour(day, zone)]


def test_an_instance_reads_its_own_writes(db, case):
    document, values = case.model().save(), case.samples[:3]
    case.write(document.it, values[0], ago(hours=2))
    with buffered():
        case.write(document.it, values[1], ago(hours=1))
        assert document.it.today == case.figure(values[:2])
        case.write(document.it, values[2], None)
    for each in (document, fresh(document), pickle.loads(pickle.dumps(document))):
        days = pickle.loads(pickle.dumps(each.it.all_values))
        assert (days, days[0].date) == ([case.figure(values)], TODAY)
        assert (each.it.first_value, each.it.last_date) == (case.figure(values[:1]), ago(0))


def test_upsert_and_top_on_the_class(db, case):
    (value,), model = case.samples[:1], case.model
    tracker = model.it.upsert(pk="a" * 24)
    assert (tracker.today, tracker.browsers.today, model.it.top()) == (case.figure([]), {}, [])
    case.write(tracker(browsers="a"), value, None)
    assert tracker.browsers.today == {"a": case.figure([value])}
    assert [str(document.pk) for document, _ in model.it.top(5, days=7)] == ["a" * 24]
    assert model.objects.get().browsers.keys() == ["a"]
    with pytest.raises(ValueError, match="can be ranked by"):
        model.it.top(by="colour")


@pytest.mark.parametrize("remove", ["delete", "clear", "erase", "drop"])
def test_nothing_is_left_behind(db, case, remove):
    document, values = case.model().save(), case.samples[:2]
    for value, at in zip(values, (ago(100), ago(0)), strict=True):
        case.write(document.it(browsers="a"), value, at)
    if case.options.get("keep_days"):
        case.model.it.archive()
    {
        "delete": document.delete,
        "clear": document.it.clear,
        "erase": lambda: document.it.erase(before=ago(-1)),
        "drop": case.model.drop_collection,
    }[remove]()
    sides = [name for name in db.list_collection_names() if name.startswith("contract_")]
    assert [found for name in sides for found in db[name].find()] == []
    assert case.model.it.across(case.model.objects).all_values == []


def test_one_key_can_be_forgotten(db, case):
    document, values = case.model().save(), case.samples[:2]
    for key, value in zip("ab", values, strict=True):
        case.write(document.it(browsers=key), value, None)
    document.it.browsers("a").clear()
    assert document.it.browsers.today == {"b": case.figure(values[1:])}
    assert fresh(document).it.today == case.figure(values)


def test_a_write_needs_a_stored_document(db, case):
    document, (value,) = case.model(), case.samples[:1]
    assert document.it.today == case.figure([])
    with pytest.raises(NotSavedError):
        case.write(document.it, value, None)
    fresh(document.save()).delete()
    with pytest.raises(case.model.DoesNotExist):
        case.write(document.it(browsers="a"), value, None)
    with pytest.raises(case.model.DoesNotExist):
        _ = case.model.it.of(document.pk).today
    assert [n for n in db.list_collection_names() if "contract" in n and db[n].find_one()] == []


def test_with_keys_it_only_writes(db, case):
    keyed = case.model().save().it(browsers="GB")
    for read in ("today", "last_date", "all_values", "browsers.today"):
        with pytest.raises(UsageError, match=r"it\.browsers\('GB'\)"):
            attrgetter(read)(keyed)


def test_a_declared_zone_holds(db, case):
    class Zoned(Tracking, Document):
        meta = {"collection": "contract"}
        it = case.declare(timezone="Asia/Tokyo", buffer_seconds=3600)

    document, (value,) = Zoned().save(), case.samples[:1]
    case.write(document.it, value, "2025-05-31 20:00Z")
    assert Zoned.it.across(Zoned.objects).on("2025-06-01") == case.figure([value])
    assert document.it.last_date.tzinfo == ZoneInfo("Asia/Tokyo")


def test_as_text_it_is_a_figure_and_a_wrong_call_lists_the_right_ones(db, case):
    document, (value,) = case.model().save(), case.samples[:1]
    case.write(document.it, value, None)
    assert float(str(document.it)) == float(f"{document.it:.1f}") == case.figure([value])
    with pytest.raises(AttributeError, match=r"has no 'count'.*erase, .*merge"):
        document.it.count()


def test_buffered_writes_after_a_reload_merge(db, case):
    document, events = case.model().save(), Events()
    case.write(document.it, 1, NOW)
    document.reload()
    with buffered():
        for value in (2, 3, 3):
            case.write(document.it(browsers="a" if value == 2 else None), value, NOW)
    for value in (1, 2, 3, 3):
        events.add(value, NOW)
    assert_reads(case, document.it, events, NOW.date(), NOW.date(), "UTC")


def test_a_write_for_todays_date_is_never_later_than_now(db, case, clock):
    clock("2025-06-15 05:00")
    (value,) = case.samples[:1]
    for write in filter(None, (case.write, case.replace)):
        it = case.model().save().it
        write(it, value, TODAY)
        assert it.between("2025-06-01")[-1] == it.last_hours()[-1] == case.figure([value])
        write(it, value, TODAY + timedelta(1))
        assert it.on(TODAY + timedelta(1)).hourly[10] == case.figure([value])

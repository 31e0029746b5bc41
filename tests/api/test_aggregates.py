"""Breakdowns by key."""

from datetime import datetime

import pytest
from bson import ObjectId
from mongoengine import Document, QuerySet, StringField, signals

from mongoengine_tracking import (
    DeclarationError,
    FlushError,
    InputError,
    PartialWriteError,
    RefusedError,
    Tracking,
    UsageError,
    aggregate,
    buffered,
    flush,
    track,
    unique,
)
from tests.support.helpers import TODAY, ago, collection, fresh, key, utc
from tests.support.models import Page
from tests.support.servers import PADS_ARRAYS


def rows(**query):
    return list(collection(Page, "_aggregates").find(query, {"_id": 0}))


@pytest.fixture
def july(page):
    for browser in ("Mozilla", "Google", "Opera"):
        for day in ("2010-07-11", "2010-07-14"):
            page.visits(browser).set(1, day)
    page.shares("Lynx").set(7, "2010-07-14")
    return page


def test_set_and_inc_with_a_key_function(page):
    page.visits("Mozilla Firefox").inc()
    page.visits("Google Chrome").set(5)
    assert page.visits.browsers.today == {"google": 5, "mozilla": 1}
    assert page.visits.today == fresh(page).visits.today == 5


def test_a_row_is_trackoids(page):
    page.visits(browsers="firefox").inc()
    assert rows() == [
        {
            "page_id": page.pk,
            "ns": "browsers",
            "key": "firefox",
            "visits_data": {key(TODAY): {"12": 1}},
        }
    ]
    indexes = collection(Page, "_aggregates").index_information().values()
    assert [i["key"] for i in indexes if i.get("unique")] == [
        [("page_id", 1), ("ns", 1), ("key", 1)]
    ]


def test_none_skips_an_aggregate_and_names_beat_functions(page):
    page.visits(None).inc()
    page.visits().inc()
    page.visits("Firefox", browsers="named", referrers=None).inc()
    assert (page.visits.today, [row["key"] for row in rows()]) == (3, ["named"])


def test_every_reader_by_key(page, commands):
    page.visits(browsers="a").add(2, ago(1))
    page.visits(browsers="b").add(1.5)
    page.shares(browsers="c").inc()
    browsers = page.visits.browsers
    with commands() as sent:
        assert browsers.last_days(2) == {"a": [2, 0], "b": [0, 1.5]}
    assert sent == ["find"]
    assert browsers.sum == browsers.first_value == {"a": 2, "b": 1.5}
    assert browsers.on(ago(9)) == {"a": 0, "b": 0}
    assert browsers.last_date == {"a": ago(1), "b": ago(0)}
    assert (browsers("a").yesterday.hourly[12], browsers("a").sum) == (2, 2)
    assert (browsers("unknown").today, browsers("unknown").sum) == (0, 0)
    assert page.browsers.keys() == ["a", "b", "c"]
    assert not hasattr(page.visits, "countries")
    with pytest.raises(AttributeError, match="give it to the tracker"):
        browsers("a").inc()
    with pytest.raises(AttributeError, match="across"):
        Page.visits.inc()


def test_a_write_costs_two_round_trips(page, commands):
    visits = page.visits(browsers="a", referrers="b")
    visits.inc()
    for write in (visits.inc, lambda: visits.set(1), lambda: page.visits.reset(2)):
        with commands() as sent:
            write()
        assert len(sent) == 2


def test_reset_reaches_every_key_of_its_tracker(july):
    july.visits.reset(99, "2010-07-14")
    assert list(july.visits.browsers.all_values.values()) == [[1, 0, 0, 99]] * 3
    assert july.shares.browsers.all_values == {"lynx": [7]}
    assert "visits_data" not in rows(key="lynx")[0]


def test_erase_reaches_every_key(july):
    july.visits.erase("2010-07-14")
    assert list(july.visits.browsers.all_values.values()) == [[1]] * 3
    assert july.shares.browsers.sum == {"lynx": 7}


def test_a_key_goes_with_its_last_count(july):
    july.visits.erase(before=TODAY)
    assert [row["key"] for row in rows()] == ["lynx"]


def test_clear_forgets_keys_and_spares_other_trackers(july):
    july.shares("Opera").inc()
    july.visits.browsers("google").clear()
    assert (july.browsers.keys(), july.visits.sum) == (["lynx", "mozilla", "opera"], 2)
    july.visits.clear()
    assert (july.visits.browsers.sum, july.browsers.keys()) == ({}, ["lynx", "opera"])
    july.shares.browsers.clear()
    assert (rows(), july.shares.sum) == ([], 8)


def test_a_breakdown_is_in_the_same_zone_as_the_total(page):
    page.visits("Firefox").inc(utc("2025-06-01 20:00"))
    taipei = page.visits.in_zone("Asia/Taipei")
    assert taipei.on("2025-06-02") == taipei.browsers("firefox").on("2025-06-02") == 1
    assert page.visits.browsers.in_zone("Asia/Taipei")("firefox").on("2025-06-02") == 1
    assert taipei.browsers.on("2025-06-02") == {"firefox": 1}


def test_top_keys(page):
    page.visits(browsers="A").add(10, ago(30))
    page.visits(browsers="B").add(3)
    page.visits(browsers="C").add(3, ago(6))
    top = page.visits.browsers.top
    assert top() == [("A", 10), ("B", 3), ("C", 3)]
    assert top(5, days=7) == [("B", 3), ("C", 3)]
    assert top(1, skip=1) == top(first=ago(5)) == [("B", 3)]
    assert top(last=ago(7)) == top(first=ago(30), last=ago(30)) == [("A", 10)]
    assert top(0) == []
    with pytest.raises(UsageError, match="not both"):
        top(days=1, first=TODAY)


@pytest.mark.parametrize(
    "original",
    [
        7,
        0,
        ObjectId("1" * 24),
        datetime(2025, 1, 2),
        "a.b",
        "$gt",
        "$key",
        "",
        {"$gt": ""},
        "\0",
        "é" * 8192,
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_any_key_is_text_and_is_found_again(page, original):
    page.visits(browsers="other").inc()
    visits = page.visits(browsers=original)
    visits.set(1)
    visits.inc()
    with buffered():
        visits.inc()
    assert page.visits.browsers(original).today == 3
    assert page.visits.browsers.today == {str(original): 3, "other": 1}
    page.visits.browsers(original).clear()
    assert page.browsers.keys() == ["other"]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda v: v(5).inc(), InputError, "key function of browsers raised AttributeError"),
        (lambda v: v(browsers="x" * 8193).inc(), InputError, "8,193 characters"),
        (lambda v: v(browsers="\ud800").inc(), InputError, "surrogate"),
        (lambda v: v(brwosers="a").inc(), UsageError, "no aggregate 'brwosers'"),
        (lambda v: v("a", "b").inc(), UsageError, "one argument"),
        (lambda v: v("a").erase(TODAY), UsageError, "take none"),
        (lambda v: v("a").reset(1), UsageError, "take none"),
        (lambda v: v("a").clear(), UsageError, "take none"),
        (lambda v: v.browsers(None).clear(), InputError, "None"),
    ],
)
def test_bad_keys_are_refused_before_anything_is_sent(page, commands, call, error, cause):
    with commands() as sent, pytest.raises(error, match=cause):
        call(page.visits)
    assert sent == []


@pytest.mark.parametrize("corrupt", [pytest.param([], marks=PADS_ARRAYS), None])
def test_an_error_says_that_the_total_was_applied(page, corrupt):
    page.visits(browsers="a").inc()
    collection(Page, "_aggregates").update_one({}, {"$set": {"visits_data": corrupt}})
    with pytest.raises(PartialWriteError, match=r"total .* was changed, but adding"):
        page.visits(browsers="a").inc()
    assert page.visits.today == fresh(page).visits.today == 2


def with_signal(page):
    with signals.pre_delete.connected_to(lambda *_, **__: None, sender=Page):
        Page.objects(pk=page.pk).delete()


@pytest.mark.parametrize(
    "delete",
    [
        Page.delete,
        with_signal,
        lambda page: Page.objects(pk=page.pk).delete(),
        lambda page: Page.objects.order_by("id").limit(1).delete(),
        lambda page: Page.objects(pk=page.pk).no_cache().delete(),
        lambda page: Page.objects(pk=page.pk).modify(remove=True),
        lambda page: Page.objects(pk=page.pk).exclude("id").modify(remove=True),
    ],
)
def test_rows_go_with_their_owner(page, delete):
    other = Page().save()
    for each in (page, other):
        each.visits("Firefox").inc()
    delete(page)
    assert [row["page_id"] for row in rows()] == [other.pk]


def test_dropping_the_collection_drops_its_rows(page):
    page.visits("Firefox").inc()
    Page.drop_collection()
    assert rows() == []


def test_a_soft_delete_keeps_the_rows(db):
    class Soft(QuerySet):
        def delete(self, *_, **__):
            return self.update(state="deleted")

    class Kept(Tracking, Document):
        meta = {"queryset_class": Soft}
        state = StringField()
        visits = track()
        browsers = aggregate()

    Kept().save().visits(browsers="a").inc()
    Kept.objects.delete()
    assert Kept.objects.get(state="deleted").visits.browsers.today == {"a": 1}


def model(name, module, **meta):
    members = {"visits": track(), "browsers": aggregate(), "meta": meta, "__module__": module}
    return type(name, (Tracking, Document), members)


def test_two_models_of_one_name_do_not_share_rows(db):
    shop, forum = (
        model("Item", module, collection=f"{module}_item") for module in ("shop", "forum")
    )
    pk = shop().save().pk
    forum(id=pk).save()
    shop.visits.of(pk)(browsers="a").inc()
    assert (shop.visits.of(pk).browsers.sum, forum.visits.of(pk).browsers.sum) == ({"a": 1}, {})


def test_a_renamed_class_is_told_how_to_keep_its_rows(db):
    model("HTMLPage", "old", collection="pages")().save().visits(browsers="a").inc()
    with pytest.raises(DeclarationError, match="'owner_field': 'html_page_id'"):
        model("Sheet", "new", collection="pages").objects.get().visits(browsers="a").inc()


def test_a_renamed_class_drops_no_buffered_key(db):
    model("Bough", "old", collection="boughs")().save().visits(browsers="a").inc()
    renamed = model("Limb", "new", collection="boughs")
    document = renamed.objects.get()
    with pytest.raises(FlushError, match=r"kept.*'owner_field': 'bough_id'"), buffered():
        document.visits(browsers="a").add(2)
    with pytest.raises(DeclarationError, match="'owner_field': 'bough_id'"), buffered():
        document.visits(browsers="a").add(4)  # The fault is known by now.

    db.boughs_aggregates.drop_indexes()
    db.boughs_aggregates.update_many({}, {"$rename": {"bough_id": "limb_id"}})
    flush()
    with buffered():
        document.visits(browsers="a").add(8)
    assert (fresh(document).visits.sum, document.visits.browsers.sum) == (11, {"a": 11})


def test_a_renamed_class_erases_nothing_until_it_can_find_its_rows(db):
    model("Leaf", "old", collection="leaves")().save().visits(browsers="a").inc()
    document = model("Frond", "new", collection="leaves").objects.get()
    with pytest.raises(DeclarationError, match="'owner_field': 'leaf_id'"):
        document.visits.clear()
    assert document.reload().visits.sum == 1


def test_a_renamed_class_deletes_a_documents_rows(db):
    old = model("Twig", "old", collection="twigs")
    kept, deleted = old().save(), old().save()
    for document in (kept, deleted):
        document.visits(browsers="a").inc()
    model("Sprig", "new", collection="twigs").objects.get(pk=deleted.pk).delete()
    assert [row["twig_id"] for row in db.twigs_aggregates.find()] == [kept.pk]


def test_a_delete_removes_the_data_of_what_is_no_longer_declared(db):
    class Fuller(Tracking, Document):
        meta = {"collection": "trimmed"}
        visits = track()
        visitors = unique()
        browsers = aggregate()

    class Trimmed(Tracking, Document):
        visits = track()

    kept, deleted = Fuller().save(), Fuller().save()
    for document in (kept, deleted):
        document.visits(browsers="a").inc()
        document.visitors.add("ann")
    Trimmed.objects.get(pk=deleted.pk).delete()
    assert [row["fuller_id"] for row in db.trimmed_aggregates.find()] == [kept.pk]
    assert [slot["tracked_id"] for slot in db.trimmed_sketches.find()] == [kept.pk]


def test_a_model_without_aggregates_leaves_the_rows_of_its_sibling(db):
    class Stocked(Tracking, Document):
        meta = {"abstract": True, "aggregates": {"collection": "stock_rows"}}
        visits = track()

    class Shelf(Stocked):
        browsers = aggregate()

    class Crate(Stocked):
        pass

    shelf = Shelf().save()
    shelf.visits(browsers="a").inc()
    Crate(id=shelf.pk).save().delete()
    Crate.drop_collection()
    assert db.stock_rows.count_documents({}) == 1


def test_duplicate_rows_stop_the_first_write_before_the_total(db):
    document = model("Twin", "m")().save()
    db.twin_aggregates.insert_many({"twin_id": 1, "ns": "a", "key": "b"} for _ in range(2))
    with pytest.raises(RefusedError, match="duplicate rows"):
        document.visits(browsers="a").inc()
    assert fresh(document).visits.sum == 0

    with pytest.raises(FlushError, match="duplicate rows"), buffered():
        document.visits(browsers="a").inc()
    with buffered():
        document.visits.inc()
    assert fresh(document).visits.sum == 2
    db.twin_aggregates.delete_one({"twin_id": 1})
    assert document.visits.browsers.sum == {"a": 1}


def test_keys_given_in_two_calls_both_count(page):
    page.visits(browsers="ff")(referrers="a")(referrers=["a", "b"]).inc()
    assert (page.visits.browsers.sum, page.visits.referrers.sum) == ({"ff": 1}, {"a": 1, "b": 1})
    assert fresh(page).visits.sum == 1

"""What a read of many documents fetches, and that it stays exact and bounded as it streams."""

from uuid import UUID

import bson
import pytest
from mongoengine import BinaryField, DateTimeField, DictField, Document, UUIDField
from pymongo.collection import Collection

from mongoengine_tracking import CorruptDataError, Tracking, aggregate, buffered
from mongoengine_tracking._storage.history import chunks
from mongoengine_tracking._storage.reading import scanning, scope
from mongoengine_tracking._storage.sketches import pieces
from tests.kinds.cases import every_kind
from tests.support.helpers import NOW, TODAY, ago, collection, insert, key, store
from tests.support.models import Blog, Page


@pytest.fixture
def finds(monkeypatch):
    """The name of the collection and the projection of each `find`."""
    seen, real = [], Collection.find

    def find(self, query=None, projection=None, *args, **options):
        seen.append((self.name, projection))
        return real(self, query, projection, *args, **options)

    monkeypatch.setattr(Collection, "find", find)
    return seen


@pytest.fixture
def small_batches(monkeypatch):
    for module in (scope, scanning, pieces):
        monkeypatch.setattr(module, "BATCH", 2)
    monkeypatch.setattr(scanning, "_MAX_WAITING", 2)
    monkeypatch.setattr(pieces, "_BYTES_AT_ONCE", 0)


def archived_blog():
    """Day n ago has n + 1 visits, all under one key."""
    days = {key(ago(n)): {"9": n + 1} for n in range(100)}
    blog = insert(Blog, visits_data=days)
    row = {"blog_id": blog.pk, "ns": "browsers", "key": "a", "visits_data": days}
    collection(Blog, "_aggregates").insert_one(row)
    Blog.visits.archive()
    return blog


@pytest.mark.parametrize(
    ("zone", "read", "days_with_parts"),
    [
        ("America/New_York", lambda visits: visits.last_days(7), 0),
        ("America/New_York", lambda visits: visits.overall(days=7), 0),
        ("Asia/Kolkata", lambda visits: visits.last_days(7), 8),
        ("Asia/Kolkata", lambda visits: visits.overall(days=7), 2),
        ("Asia/Kolkata", lambda visits: visits.sum, 0),
        ("UTC", lambda visits: visits.between(ago(minutes=30), NOW), 1),
    ],
)
def test_parts_are_fetched_only_where_an_hour_is_cut(page, finds, zone, read, days_with_parts):
    page.visits(browsers="a").inc(ago(minutes=20))
    across = Page.visits.across(Page.objects)
    for visits in (across, Page.visits.of(page.pk), across.browsers("a")):
        read(visits.in_zone(zone))
        assert sum("parts" in path for path in finds[-1][1]) == days_with_parts


def test_a_chunk_is_fetched_only_if_its_listed_total_is_not_enough(db, commands, monkeypatch):
    for _ in range(3):
        archived_blog()
    visits, fetched, real = Blog.visits.across(Blog.objects), [], chunks.find

    def find(history, owner_ids, entries, **options):
        fetched.append(len(entries))
        return real(history, owner_ids, entries, **options)

    monkeypatch.setattr(chunks, "find", find)
    assert (visits.sum, visits.overall(days=200), fetched) == (3 * 5050, 3 * 5050, [])
    with commands() as sent:
        assert visits.overall(days=90) == 3 * sum(range(91))
    assert (sent, fetched) == (["find", "find"], [3])


@pytest.mark.parametrize("of_rows", [False, True])
@pytest.mark.parametrize(
    ("rival", "change"),
    [
        (lambda blog: blog.visits(browsers="a").add(5, ago(40)) or Blog.visits.archive(), 5),
        (lambda blog: blog.visits.erase(ago(40).date()), -41),
        (lambda blog: blog.delete(), -5050),
    ],
    ids=["archive", "erase", "delete"],
)
def test_a_read_that_chunks_change_under_is_exact(db, monkeypatch, of_rows, rival, change):
    blogs, real = [archived_blog() for _ in range(3)], chunks.find

    def find_after_a_rival(*arguments, **options):
        monkeypatch.setattr(chunks, "find", real)
        rival(blogs[1])
        return real(*arguments, **options)

    monkeypatch.setattr(chunks, "find", find_after_a_rival)
    visits = Blog.visits.across(Blog.objects)
    days = (visits.browsers("a") if of_rows else visits).last_days(100)
    assert days.sum == 3 * 5050 + change


@every_kind
def test_batches_change_no_answer(db, case, request):
    documents = [case.model(title=str(n % 3)).save() for n in range(7)]
    with buffered():
        for n, document in enumerate(documents[:5]):
            for days in range(0, 12 * n + 1, 6):
                case.write(document.it(browsers=days % 4), n + days, ago(days))
    if case.options.get("keep_days"):
        case.model.it.archive()
    across = case.model.it.across(case.model.objects)

    def answers():
        return [
            (r.all_values, r.last_date, r.first_value, r.top(3, zeros=True), list(r.records()))
            for r in (across, across.browsers, across.browsers(0, 2), across.group_by("title"))
        ]

    whole = answers()
    request.getfixturevalue("small_batches")
    assert answers() == whole


@every_kind
@pytest.mark.parametrize("per", [None, "browsers"])
@pytest.mark.parametrize("days", [None, 7])
def test_records_begin_after_the_first_batch(db, case, small_batches, commands, per, days):
    with buffered():
        for _ in range(12):
            case.write(case.model().save().it(browsers="a"), 1, NOW)
    records = case.model.it.across(case.model.objects).records(days=days, per=per)
    with commands() as sent:
        next(records)
        assert len(sent) <= 3
        assert len(list(records)) == 11
    assert len(sent) >= 6


def test_a_long_ranking_keeps_only_its_leaders_and_counts_all(db):
    counts = [n * 7919 % 1200 for n in range(2400)]  # Each twice, in no order.
    stored = ({"_id": bson.ObjectId(f"{n:024x}")} for n in range(2400))
    collection(Page).insert_many(
        {**each, "visits_data": {key(TODAY): {"1": count}}}
        for each, count in zip(stored, counts, strict=True)
    )
    expected = sorted((-count, f"{n:024x}") for n, count in enumerate(counts))[3:8]
    ranking = Page.visits.top(5, skip=3)
    assert [(-count, str(page.pk)) for page, count in ranking] == expected
    assert ranking.matches == 2398


@every_kind
@pytest.mark.parametrize(
    ("field", "pk"),
    [
        (BinaryField, b"ab"),
        (DateTimeField, NOW.replace(microsecond=123_456)),
        (DictField, {"a": [1]}),
        (UUIDField, UUID(int=5)),
    ],
    ids=["bytes", "datetime", "dict", "uuid"],
)
def test_an_id_that_comes_back_in_another_form_finds_its_rows(db, case, field, pk):
    members = {"id": field(primary_key=True), "it": case.declare(), "browsers": aggregate()}
    model = type("OddId", (Tracking, Document), members)
    document, value = model(id=pk).save(), case.samples[0]
    case.write(document.it(browsers="a"), value, None)
    for it in (document.it, model.it.of(pk), model.it.across(model.objects)):
        assert it.today == it.browsers(key="a").today == case.figure([value])
        assert len(list(it.records(per="browsers"))) == len(it.browsers.top()) == 1


def test_a_corrupt_chunk_is_named_by_its_owner(db):
    blog = archived_blog()
    corrupt = {"$set": {f"visits_data.{key(ago(40))}": {"9": "text"}}}
    collection(Blog, "_history").update_many({}, corrupt)
    visits = Blog.visits.across(Blog.objects)
    for reader in (visits, visits.browsers):
        with pytest.raises(CorruptDataError, match=str(blog.pk)):
            reader.last_days(50)


@pytest.mark.parametrize("zeros", [False, True])
def test_a_scalar_hash_is_told_from_an_absent_one(page, zeros):
    Page().save()
    visits = Page.visits.across(Page.objects)
    assert len(visits.top(days=1, zeros=zeros)) == 2 * zeros
    store(page, visits_data=5)
    with pytest.raises(CorruptDataError, match=str(page.pk)):
        visits.top(days=1, zeros=zeros)


def test_a_document_that_has_only_archived_days_is_read(db):
    blog = archived_blog()
    collection(Blog).update_one({"_id": blog.pk}, {"$unset": {"visits_data": 1}})
    assert Blog.visits.across(Blog.objects).on(ago(40)) == 41

"""`erase` and `clear` over the documents of a queryset."""

from itertools import count

import pytest
from mongoengine import Document, IntField, Q, StringField

from mongoengine_tracking import CorruptDataError, Tracking, UsageError, aggregate, buffered, track
from mongoengine_tracking._storage.reading import scope
from mongoengine_tracking._storage.stores import erasing
from tests.kinds.cases import every_kind
from tests.support.articles import Article
from tests.support.helpers import TODAY, ago, collection, everything, fresh, insert, stored, utc
from tests.support.models import Page
from tests.support.steps import at_step, killed_at

CUTOFF = ago(30).date()


def filled(case, *days):
    document = case.model().save()
    for day in days:
        case.write(document.it(browsers="a", countries="x"), case.samples[0], ago(day))
    return document


def days_of(reader):
    return [(TODAY - record["date"]).days for record in reader.records()]


@every_kind
@pytest.mark.parametrize("archived", [False, True])
def test_only_the_documents_with_something_change(db, case, archived):
    documents = [filled(case, *days) for days in ([90, 31, 30, 0], [30, 29], [], [40])]
    outside = filled(case, 90)
    if archived and case.options.get("keep_days"):
        case.model.it.archive()
    across, seen = case.model.it.across(case.model.objects(pk__ne=outside.pk)), []

    assert across.erase(before=CUTOFF, progress=seen.append) == 2
    assert (seen, across.erase(before=CUTOFF)) == ([2], 0)
    for document, left in zip(
        [*documents, outside], [[30, 0], [30, 29], [], [], [90]], strict=True
    ):
        it = fresh(document).it
        assert days_of(it) == days_of(it.browsers("a").countries("x")) == left
    assert documents[3].browsers.keys() == []

    assert (across.erase(ago(28).date(), ago(1).date()), across.erase(ago(29).date())) == (0, 1)
    assert across.clear() == 3 - (not case.options.get("keep_days"))  # One has only an empty hash.
    assert across.clear() == 0
    outside.delete()
    assert everything(db) == {"contract": [{"_id": each.pk} for each in documents]}


def test_the_zones_midnight_decides_which_documents_have_something(db):
    before, after = Page().save(), Page().save()
    before.visits.inc(utc("2025-06-09 18:29"))
    after.visits.inc(utc("2025-06-09 18:30"))
    assert Page.visits.across(Page.objects).in_zone("Asia/Kolkata").erase(before="2025-06-10") == 1
    assert [page.visits.sum for page in Page.objects.order_by("id")] == [0, 1]


def test_amounts_that_cancel_out_are_something(page):
    page.visits.add(5, ago(50))
    page.visits.add(-5, ago(40))
    assert Page.visits.across(Page.objects).erase(before=CUTOFF) == 1
    assert stored(page)["visits_data"] == {}


@pytest.mark.parametrize("name", ["views", "readers"])
def test_documents_with_nothing_to_remove_cost_no_command(db, commands, name):
    def run(more):
        with buffered():
            for article in Article.objects.insert([Article() for _ in range(more)]):
                getattr(article, name)(referrers="a", countries="x").add(1)
        across = getattr(Article, name).across(Article.objects)
        with commands() as sent:
            assert (across.erase(before=CUTOFF), across.referrers("b").clear()) == (0, 0)
        return sent

    assert run(1) == run(30)


@pytest.mark.parametrize("name", ["views", "readers"])
def test_one_key_is_cleared_in_every_document(db, name, monkeypatch):
    monkeypatch.setattr(erasing, "BATCH", 2)
    for referrer in ("ann", "bob", "ann", "bob", "ann"):
        tracker = getattr(Article().save(), name)
        tracker(referrers=referrer, countries="x").add(1, ago(60))
    Article.views.archive()
    across = getattr(Article, name).across(Article.objects)
    total = across.overall()
    assert across.referrers("ann").clear() == 3
    assert "ann" not in str(everything(db))
    assert (across.overall(), list(across.countries("x").referrers.overall())) == (total, ["bob"])
    assert (across.referrers.clear(), across.referrers.overall()) == (2, {})


JOBS = {
    "erase": lambda across: across.erase(before=CUTOFF),
    "clear": lambda across: across.clear(),
    "key": lambda across: across.referrers("old").clear(),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_is_finished_by_running_it_again(db, job):
    for step in count():
        article = Article().save()
        article.views(referrers="old", countries="x").add(5, ago(90), once="early")
        article.views(referrers="old", countries="x").add(5, ago(31))
        article.views(referrers="new", countries="x").add(2, ago(29))
        Article.views.archive()
        across = Article.views.across(Article.objects)
        was_killed = killed_at(step, lambda across=across: JOBS[job](across))
        JOBS[job](across)

        left = everything(db)
        assert "old" not in str(left)
        total = {"erase": 2, "clear": 0, "key": 12}[job]
        assert (article.reload().view_count, article.views.sum) == (total, total)
        assert across.countries("x").referrers.sum == ({"new": 2} if total else {})
        if job == "clear":
            assert left == {"article": [{"_id": article.pk, "n": 0}]}
        if job == "erase":
            assert collection(Article, "_history").count_documents({"first": {"$lt": 20224}}) == 0
        article.delete()
        if not was_killed:
            break
    assert step >= 8


def test_a_cleared_tracker_can_be_removed_from_a_strict_model(db):
    class Without(Tracking, Document):
        meta = {"collection": "page"}
        url = StringField()

    page = Page(url="/").save()
    with buffered():
        page.visits(browsers="a").inc(ago(minutes=20))
    page.visits.inc(once="k")
    Page().save().visits.merge(page.visits)
    assert Page.visits.across(Page.objects).clear() == 2
    assert [each.url for each in Without.objects.order_by("id")] == ["/", None]


def test_buffered_writes_are_erased_too(page):
    page.slow.inc(ago(50))
    assert Page.slow.across(Page.objects).erase(before=CUTOFF) == 1
    assert fresh(page).slow.sum == 0


def test_a_slice_and_a_deleted_document(db):
    pages = [Page(url=str(n)).save() for n in range(4)]
    for page in pages:
        page.visits.inc()
    first_three = Page.visits.across(Page.objects.order_by("url")[:3])
    with at_step(0, pages[1].delete):
        assert first_three.clear() == 3
    assert [page.visits.sum for page in Page.objects.order_by("url")] == [0, 0, 1]


@pytest.mark.mongod("reads a cursor's documents all at once")
@pytest.mark.parametrize("is_slice", [True, False])
def test_documents_that_move_in_the_totals_index_are_each_erased(db, monkeypatch, is_slice):
    for module, name in ((erasing, "BATCH"), (scope, "BATCH"), (erasing, "_DOCUMENTS_PER_STEP")):
        monkeypatch.setattr(module, name, 2)

    class Ranked(Tracking, Document):
        meta = {"indexes": [("section", "-n")]}
        section = StringField(default="news")
        n = IntField(default=0)
        views = track(total_field="n")

    documents = [Ranked().save() for _ in range(8)]
    for place, document in enumerate(documents):
        document.views.add(100 - 10 * place)
        document.views.add(25, ago(50))
    chosen = Ranked.objects(section="news")  # The index gives them in the order of their totals.
    views = Ranked.views.across(chosen[:7] if is_slice else chosen)
    changed = views.erase(before=CUTOFF, progress=lambda _: documents[6].views.add(1000))
    assert changed == (7 if is_slice else 8)
    assert [fresh(each).views.on(ago(50).date()) for each in documents[:7]] == [0] * 7


CHOSEN_BY_TOTAL = {
    "filter": lambda: Article.objects(view_count__gt=0),
    "nested": lambda: Article.objects(Q(title="b") | (Q(title="a") & Q(view_count__ne=0))),
    "$nor": lambda: Article.objects(__raw__={"$nor": [{"n": 0}]}),
    "$expr": lambda: Article.objects(__raw__={"$expr": {"$gt": ["$n", 0]}}),
    "where": lambda: Article.objects.where("this[~view_count] > 0"),
    "slice": lambda: Article.objects.order_by("title", "-view_count")[:1],
}


@pytest.mark.parametrize("job", ["erase", "clear"])
@pytest.mark.parametrize("chosen", CHOSEN_BY_TOTAL)
def test_a_job_that_a_second_run_could_not_finish_is_refused(db, job, chosen):
    """Once its total is erased, a document would leave the queryset and keep its rows."""
    Article(title="a").save().views(referrers="old").add(5, ago(90))
    before = everything(db)
    with pytest.raises(UsageError, match=r"Article\.views.*view_count.*pk__in"):
        JOBS[job](Article.views.across(CHOSEN_BY_TOTAL[chosen]()))
    assert everything(db) == before


def test_a_total_may_choose_the_documents_of_a_job_that_leaves_it_alone(db):
    article = Article(title="n").save()
    article.views(referrers="old").add(5, ago(90))
    article.readers.add("ann", ago(90))
    popular = Article.objects(view_count__gt=0).order_by("-view_count")[:1]
    assert Article.views.across(popular).referrers("old").clear() == 1
    assert Article.readers.across(popular).clear() == 1

    # Here the field's name is only text, and without a slice the order chooses nothing.
    has_title = {"$expr": {"$and": [{"$in": ["$title", ["n"]]}]}}
    named = Article.objects(title="n", __raw__=has_title).order_by("-view_count")
    assert Article.views.across(named).erase(before=CUTOFF) == 1
    assert article.reload().view_count == 0


def test_a_corrupt_document_is_named_and_can_be_cleared(db):
    page = insert(Page, visits_data="text")
    across = Page.visits.across(Page.objects)
    with pytest.raises(CorruptDataError, match=str(page.pk)):
        across.erase(before=TODAY)
    assert (across.clear(), stored(page)) == (1, {"_id": page.pk})


def test_an_unclear_call_changes_nothing(db):
    class Local(Tracking, Document):
        visits = track(timezone=lambda _: "Asia/Tokyo")
        browsers = aggregate()

    Local().save().visits.inc(ago(50))
    across, before = Local.visits.across(Local.objects), everything(db)
    for call, message in (
        (lambda: across.erase(before=CUTOFF), "in_zone"),
        (lambda: across.in_zone("UTC").erase(), "Say what to erase"),
        (lambda: across.clear(progress=True), "progress takes a function"),
    ):
        with pytest.raises(UsageError, match=message):
            call()
    with pytest.raises(TypeError):
        across.browsers.clear("firefox")
    assert everything(db) == before
    assert across.clear() == 1

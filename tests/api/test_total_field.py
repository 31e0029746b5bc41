"""A field of the model's own that follows a counter's sum. The stateful test has every writer."""

import pickle
from contextlib import nullcontext, suppress
from decimal import Decimal, localcontext
from itertools import count
from uuid import UUID

import pytest
from bson.json_util import RELAXED_JSON_OPTIONS, dumps
from mongoengine import (
    Decimal128Field,
    Document,
    FloatField,
    IntField,
    LongField,
    StringField,
    UUIDField,
)
from pymongo.errors import NetworkTimeout

from mongoengine_tracking import (
    CorruptDataError,
    InputError,
    PartialWriteError,
    RefusedError,
    Tracking,
    UsageError,
    aggregate,
    buffered,
    track,
)
from tests.support.articles import Article
from tests.support.helpers import (
    TODAY,
    ago,
    collection,
    everything,
    fresh,
    insert,
    key,
    race,
    store,
    stored,
)
from tests.support.models import Page
from tests.support.steps import EVERY_COMMAND, at_step, killed_at, time_out

JSON = {"json_options": RELAXED_JSON_OPTIONS}


class Invoice(Tracking, Document):
    slug = StringField(unique=True, sparse=True)
    due = Decimal128Field(default=Decimal)
    size = FloatField()
    hits = LongField(default=0)
    owed = track(decimal=True, total_field="due")
    megabytes = track(total_field="size")
    calls = track(total_field="hits")
    plans = aggregate()


@pytest.fixture
def article(db):
    article = Article(title="one").save()
    article.views(referrers="a", countries="x").add(5, ago(60))
    article.views(referrers="a", countries="x").add(2)
    Article.views.archive()
    return article.reload()


def test_a_list_sorts_filters_and_pages_by_it(db):
    for n in (3, 1, 4, 0, 2):
        Article(title=str(n)).save().views.add(n)
    most_read = Article.objects(view_count__gte=1).order_by("-view_count")
    assert [(a.title, a.view_count) for a in most_read[1:3]] == [("3", 3), ("2", 2)]
    assert Article.objects.sum("view_count") == 10


@pytest.mark.parametrize("how", [nullcontext, buffered])
def test_it_changes_in_the_counters_own_update(article, commands, how):
    article.views.inc()
    with commands() as sent, how():
        article.views.add(3)
        article.views.dec(ago(1))
        assert article.view_count == 10
    assert sent == ["update"] * (2 if how is nullcontext else 1)
    assert stored(article)["n"] == 10


def test_rows_do_not_get_the_field(article):
    article.views(referrers="a", countries="x").set(9)
    assert collection(Article, "_aggregates").count_documents({"n": {"$exists": True}}) == 0


@pytest.mark.parametrize("how", [nullcontext, buffered])
def test_unloaded_writes_and_new_documents_have_it(db, how):
    with how():
        for _ in range(2):
            Invoice.calls.upsert(slug="a").add(2)
            Invoice.calls.upsert(pk="b" * 24)(plans="free").add(3)
        Invoice.owed.upsert(slug="a").add(Decimal("0.10"))
    Invoice.calls.upsert(slug="c").set(7)
    Invoice.calls.of("b" * 24).inc(once="k")
    found = [(i.slug, i.hits, i.due) for i in Invoice.objects.order_by("slug")]
    assert found == [(None, 7, 0), ("a", 4, Decimal("0.10")), ("c", 7, 0)]


@pytest.mark.parametrize("given", [{"slug": "a", "defaults": {"hits": 5}}, {"hits": 0}])
def test_an_upsert_cannot_give_it_a_value(db, given):
    with pytest.raises(InputError, match="total_field and starts at 0"):
        Invoice.calls.upsert(**given)


@pytest.mark.parametrize(
    "narrow",
    [
        lambda articles: articles.only("title"),
        lambda articles: articles.exclude("view_count"),
        lambda articles: articles.only("title").with_tracking(days=1),
    ],
    ids=["only", "exclude", "with_tracking"],
)
@pytest.mark.parametrize(
    "load_it",
    [
        lambda article: article.reload(),
        lambda article: article.reload("view_count"),
        lambda article: article.modify(title="b"),
        lambda article: article.views.add(0, refresh=True),
    ],
    ids=["reload", "reload the field", "modify", "refresh"],
)
def test_a_field_that_was_not_loaded_keeps_its_default_until_it_is(db, narrow, load_it):
    Article().save().views.add(10)
    article = narrow(Article.objects).get()
    article.views.inc()
    article = pickle.loads(pickle.dumps(article))
    with buffered():
        article.views.inc()
    assert article.view_count == 0
    load_it(article)
    article.views.inc()
    assert article.view_count == 13


@pytest.mark.parametrize("narrow", [lambda q: q.only("view_count"), lambda q: q.exclude("title")])
def test_a_field_that_a_narrow_query_asked_for_follows_the_writes(db, narrow):
    collection(Article).insert_one({})
    article = narrow(Article.objects).get()
    article.views.inc()
    assert article.view_count == 1


def test_a_value_that_the_field_had_stays(db):
    article = insert(Article, n=1000)
    article.views.add(5)
    assert (article.view_count, fresh(article).view_count, article.views.sum) == (1005, 1005, 5)
    article.views.clear()
    assert article.view_count == fresh(article).view_count == 1000


def test_a_document_without_the_field_gains_it(db):
    invoice = insert(Invoice)
    invoice.megabytes.add(1)
    invoice.calls.set(2)
    assert (repr(invoice.size), repr(stored(invoice)["size"]), fresh(invoice).hits) == (
        "1.0",
        "1.0",
        2,
    )


@pytest.mark.parametrize(
    "rebuild",
    [
        lambda article: article,
        lambda article: Article(id=article.pk),
        lambda article: Article(id=article.pk, view_count=3),
        lambda article: Article.from_json(article.to_json(**JSON), **JSON),
        lambda article: Article.from_json(article.to_json(**JSON), created=True, **JSON),
        lambda article: pickle.loads(pickle.dumps(article)),
        lambda article: Article.objects.only("title").get(),
        lambda article: setattr(new := Article(), "id", article.pk) or new,
    ],
)
def test_no_save_overwrites_it(article, rebuild):
    article.views.inc()
    stale = rebuild(article)
    Article.views.of(article.pk).add(10)
    stale.title = "new"
    stale.save()
    assert (fresh(article).title, fresh(article).view_count) == ("new", 18)


def test_a_new_document_keeps_its_own_value_and_its_keys_stored_form(db):
    class Keyed(Tracking, Document):
        id = UUIDField(primary_key=True, binary=False)
        n = IntField()
        views = track(total_field="n")

    ids = UUID(int=1), UUID(int=2)
    Keyed(id=ids[0], n=100).save().views.inc()
    Keyed(id=ids[1]).save()
    assert list(db.keyed.find({}, {"n": 1})) == [
        {"_id": str(ids[0]), "n": 101},
        {"_id": str(ids[1]), "n": 0},
    ]


def test_a_form_cannot_overwrite_it_and_update_can(article, caplog):
    article.view_count = 3
    article.save()
    assert fresh(article).view_count == 7
    assert "Set it with update()" in caplog.text
    article.update(set__view_count=100)
    assert fresh(article).view_count == 100


@pytest.mark.parametrize("bulk", [False, True])
def test_a_copy_has_the_total_of_the_counts_that_it_takes(article, bulk):
    Article.views.of(article.pk).add(10)
    if bulk:
        article._created = True
        Article.objects.using("other").insert(article)
    else:
        article.switch_db("other").save(force_insert=True)
    copy = Article.objects.using("other").get()
    assert (copy.view_count, copy.views.sum) == (17, 17)


def test_a_clone_and_a_recreated_document_start_at_nothing(article):
    clones = [fresh(article), Article.from_json(article.to_json(**JSON), created=True, **JSON)]
    for clone in clones:
        clone.pk = None
        clone.save()
    without_id = {field: value for field, value in stored(article).items() if field != "_id"}
    clones.append(Article.from_json(dumps(without_id), created=True, **JSON).save())
    article.delete()
    article.save(force_insert=True)
    for each in (*clones, article):
        assert (each.view_count, fresh(each).view_count, fresh(each).views.sum) == (0, 0, 0)


@pytest.mark.parametrize(
    "write",
    [
        lambda invoice: invoice.calls.add(0.5),
        lambda invoice: invoice.calls.add(0.5, once="k"),
        lambda invoice: invoice.calls.consume(0.5, day=5),
        lambda invoice: invoice.calls.set(0.5),
        lambda invoice: invoice.calls.reset(0.5),
        lambda invoice: invoice.calls.merge(invoice.megabytes),
        lambda invoice: invoice.megabytes.add(2**53 + 1),
    ],
)
def test_an_amount_that_the_field_cannot_hold_is_refused(db, write):
    invoice = Invoice().save()
    invoice.megabytes.add(0.5)
    with pytest.raises(InputError, match="cannot hold"), buffered():
        write(invoice)
    invoice.reload()
    assert (invoice.hits, invoice.calls.sum, invoice.size, invoice.megabytes.sum) == (
        0,
        0,
        0.5,
        0.5,
    )


def test_a_whole_float_keeps_the_field_an_integer_and_a_limit_may_be_any_number(article):
    article.views.add(2.0)
    assert article.views.consume(1, day=5.5)
    assert type(article.view_count) is int
    assert isinstance(stored(article)["n"], int)


@pytest.mark.mongod("does not check for overflow")
@pytest.mark.parametrize("write", ["add", "set"])
def test_a_total_past_64_bits_is_refused(article, write):
    with pytest.raises(RefusedError):
        getattr(article.views, write)(2**63 - 1, ago(1))
    assert (article.view_count, fresh(article).view_count, fresh(article).views.sum) == (7, 7, 7)


def test_decimals_stay_exact_whatever_the_applications_precision(db):
    invoice = Invoice().save()
    with localcontext() as context:
        context.prec = 2
        invoice.owed.add(Decimal("1234.56"), once="k")
        invoice.owed.inc()
        assert invoice.due == fresh(invoice).due == Decimal("1235.56")
        invoice.owed.refund("k")
    assert invoice.due == fresh(invoice).due == 1


@pytest.mark.parametrize("corrupt", ["text", {key(TODAY): 5}, {key(TODAY): {"1": float("nan")}}])
def test_a_corrupt_counter_can_be_cleared_and_is_not_recounted(db, corrupt):
    article = insert(Article, n=0, views_data=corrupt)
    with pytest.raises(CorruptDataError, match=str(article.pk)):
        Article.views.recount()
    article.views.clear()
    assert stored(article) == {"_id": article.pk, "n": 0}


def test_a_cleared_float_field_is_zero(db):
    invoice = Invoice().save()
    for days, amount in enumerate((0.1, 0.2, 0.3)):
        invoice.megabytes.add(amount, ago(days))
    invoice.megabytes.clear()
    assert Invoice.objects(size=0).count() == 1


def test_a_null_field_is_named_and_recount_mends_it(article):
    store(article, n=None)
    with pytest.raises(CorruptDataError, match=r"recount\(\)"):
        article.views.inc()
    assert (Article.views.recount(), fresh(article).view_count) == (1, 7)


def test_recount_sets_each_field_to_its_sum(article, commands):
    others = [insert(Article), insert(Article, n=9), insert(Article, n=None), Article().save()]
    store(article, n=1)
    seen = []
    with commands() as sent:
        assert Article.views.recount(progress=seen.append) == 4
    assert [stored(each)["n"] for each in (article, *others)] == [7, 0, 0, 0, 0]
    assert (seen, sent) == ([4], ["find", "update"])
    assert Article.views.recount() == 0


def test_recount_refuses_what_it_cannot_do(db):
    article = insert(Article, views_data={key(TODAY): {"1": 0.5}})
    before = everything(db)
    with pytest.raises(InputError, match=f"{article.pk}.* is 0.5.*FloatField"):
        Article.views.recount()
    with pytest.raises(UsageError, match="total_field="):
        Page.visits.recount()
    assert everything(db) == before


def test_recount_is_exact_whenever_a_write_lands(article):
    def write():
        other = Article.views.of(article.pk)
        other.add(3, ago(100))
        Article.views.archive()
        other.erase(ago(60).date())

    for step in range(4):
        store(article, n=-1)
        with at_step(step, write, EVERY_COMMAND):
            Article.views.recount()
        assert fresh(article).view_count == fresh(article).views.sum == 2 + 3 * (step + 1)


@pytest.mark.mongod("does not isolate racing updates")
def test_recount_is_exact_beside_racing_writers(db):
    articles = [insert(Article, n=1000) for _ in range(3)]

    def work(index):
        for turn in range(15):
            views = Article.views.of(articles[turn % 3].pk)
            if index == 0:
                Article.views.recount()
            elif index == 1:
                views.set(turn, ago(turn))
                Article.views.archive()
            else:
                with buffered() if index == 2 else nullcontext():
                    views.add(index, ago(hours=1))

    race(5, work)
    for article in Article.objects:
        assert article.view_count == article.views.sum > 45


WRITERS = {
    "add": lambda views, source: views(referrers="a", countries="x").add(3, once="new"),
    "consume": lambda views, source: views(referrers="a", countries="x").consume(once="c", day=99),
    "refund": lambda views, source: views.refund("job"),
    "set": lambda views, source: views(referrers="a", countries="x").set(9, ago(60).date()),
    "reset": lambda views, source: views.reset(9, ago(60).date()),
    "erase": lambda views, source: views.erase(before=ago(30)),
    "clear": lambda views, source: views.clear(),
    "merge": lambda views, source: views.merge(source),
}


def failed_at(step, call):
    """Lose one command's request or its reply. Return whether the call got as far as that step."""
    lost = []

    def lose():
        lost.append(step)
        time_out()

    with at_step(step, lose), suppress(NetworkTimeout, PartialWriteError):
        call()
    return bool(lost)


@pytest.mark.parametrize("stopped_at", [killed_at, failed_at])
@pytest.mark.parametrize("name", WRITERS)
def test_no_fault_parts_the_field_from_the_sum_and_a_repeat_mends_the_pairs(db, name, stopped_at):
    for step in count():
        article, other = Article().save(), Article().save()
        for each in (article, other):
            each.views(referrers="a", countries="x").add(5, ago(60))
            each.views(referrers="a", countries="x").add(2, once="job")
        Article.views.archive()

        def write(pk=article.pk, source=other.views):
            WRITERS[name](Article.views.of(pk), source)

        was_stopped = stopped_at(step, write)
        assert article.reload().view_count == article.views.sum
        write()
        expected = {"add": 10, "consume": 8, "refund": 5, "erase": 2, "merge": 14}
        expected["set"] = expected["reset"] = 11
        pair = article.reload().views.countries("x").referrers("a")
        assert article.view_count == article.views.sum == pair.sum == expected.get(name, 0)
        Article.objects.delete()  # Each step would otherwise be slower than the step before.
        if not was_stopped:
            break
    assert step >= 4

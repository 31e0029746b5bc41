"""No ordinary MongoEngine operation loses a count, or reads one that is not loaded as 0."""

import copy
import pickle

import mongoengine
import pytest
from bson.json_util import RELAXED_JSON_OPTIONS
from mongoengine import Document, IntField, QuerySet, ReferenceField, StringField, signals
from mongoengine.context_managers import switch_db
from mongoengine.queryset import QuerySetManager

from mongoengine_tracking import NotSavedError, Tracking, UsageError, aggregate, track
from tests.support.helpers import ago, collection, fresh, insert, stored, utc
from tests.support.models import Blog, Page

JSON = {"json_options": RELAXED_JSON_OPTIONS}


class Link(Document):
    page = ReferenceField(Page)


class Titled(QuerySet):
    def titled(self):
        return self.filter(title__exists=True)


class TitledManager(QuerySetManager):
    default = Titled


class WithQuerySet(Tracking, Document):
    meta = {"queryset_class": Titled}
    title = StringField()
    visits = track()
    browsers = aggregate()


class WithManager(Tracking, Document):
    objects = TitledManager()
    title = StringField()
    visits = track()
    browsers = aggregate()


class WithoutManager(Tracking, Document):
    meta = {"allow_inheritance": True}
    title = StringField()
    visits = track()
    browsers = aggregate()


class SubclassWithManager(WithoutManager):
    objects = TitledManager()


@pytest.fixture
def page(page):
    """Has 5 visits, 2 of them after Kolkata's midnight."""
    page.visits.add(3, utc("2025-06-01 18:15"))
    page.visits.add(2, utc("2025-06-01 18:45"))
    return page


def days(page):
    return page.visits.in_zone("Asia/Kolkata").all_values


def by_hand(page):
    other = Page(title="new")
    other.pk = page.pk
    return other


def edited(page):
    page.title = "new"
    return page


@pytest.mark.parametrize(
    "prepare",
    [
        edited,
        by_hand,
        lambda page: Page(id=page.pk, title="new"),
        lambda page: Page.from_json(edited(page).to_json(**JSON), created=True, **JSON),
        lambda page: edited(pickle.loads(pickle.dumps(page))),
        lambda page: edited(Page.objects.only("title").get()),
        lambda page: edited(Page.objects.with_tracking(days=1).get()),
    ],
)
def test_saving_a_stale_copy_keeps_the_counts(page, prepare):
    stale = prepare(fresh(page))
    page.visits.add(10, utc("2025-06-01 18:45"))
    stale.save()
    assert (fresh(page).title, days(fresh(page))) == ("new", [3, 12])
    stale.visits.inc(utc("2025-06-01 18:45"))
    assert days(stale.reload()) == [3, 13]


def test_the_raw_upsert_idiom_keeps_the_counts(page):
    fields = Page(id=page.pk, title="new").to_mongo()
    Page.objects(pk=page.pk).update(__raw__={"$set": fields}, upsert=True)
    assert days(fresh(page)) == [3, 2]


def test_replacing_a_document_drops_other_fields_and_keeps_text_as_text(page):
    page.update(url="/old")
    replacement = Page(id=page.pk, title="$url").save()
    assert (fresh(page).url, fresh(page).title, days(replacement)) == (None, "$url", [3, 2])


@pytest.mark.parametrize(
    ("load", "queries"),
    [
        (lambda: Page.objects.only("visits").get(), 0),
        (lambda: Page.objects.no_cache().only("visits")[0], 0),
        (lambda: Page.objects.no_cache().cache().exclude("title").first(), 0),
        (lambda: Page.objects.no_dereference().get(), 0),
        (lambda: Page.objects.modify(new=True, title="x"), 0),
        (lambda: pickle.loads(pickle.dumps(Page.objects.only("visits"))).get(), 0),
        (lambda: Link(page=Page.objects.get()).save().reload().page, 0),
        (lambda: Page(id=Page.objects.get().pk).reload(), 0),
        (lambda: Page(pk=str(Page.objects.get().pk)).reload(), 0),
        (lambda: Page.from_json(Page(id=Page.objects.get().pk).to_json(**JSON), **JSON), 1),
        (
            lambda: Page.objects.from_json(Page.objects.with_tracking(days=1)[:5].to_json(**JSON))[
                0
            ],
            1,
        ),
        (lambda: Page.objects.only("title").get(), 1),
        (lambda: Page.objects.only("title")[:5].all_fields()[0], 0),
        (lambda: Page.objects.exclude("visits").get(), 1),
        (lambda: Page.objects.only("id").get().reload("title"), 1),
        (lambda: pickle.loads(pickle.dumps(Page.objects.exclude("visits").get())), 1),
        (lambda: Page.from_json(Page.objects.only("title").get().to_json(**JSON), **JSON), 1),
        (lambda: Page.from_json(Page.objects.with_tracking(days=1)[0].to_json(**JSON), **JSON), 1),
    ],
)
def test_what_was_not_loaded_is_fetched_once(page, commands, load, queries):
    loaded = load()
    with commands() as sent:
        assert days(loaded) == days(loaded) == [3, 2]
    assert len(sent) == queries


def test_a_write_leaves_what_is_unknown_unknown(page):
    partial = Page.objects.only("title").get()
    partial.visits.inc()
    partial.visits.set(1, ago(1))
    assert partial.visits.sum == 7


def test_exclude_leaves_out_the_parts_too(page):
    assert (
        not {"visits_data", "visits_parts"} & Page.objects.exclude("visits").as_pymongo()[0].keys()
    )


@pytest.mark.parametrize(
    "refresh", [Page.reload, lambda p: p.reload("visits"), lambda p: p.modify(title="x")]
)
def test_reloading_takes_the_servers_counts(page, commands, refresh):
    held = page.visits
    fresh(page).visits.add(10)
    refresh(page)
    with commands() as sent:
        assert (page.visits.sum, held.sum, sent) == (15, 15, [])


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_copy_has_its_own_cache(page, commands, clone):
    other = clone(page)
    page.visits.add(10, utc("2025-06-01 18:45"))
    other.visits.add(100, utc("2025-06-01 18:45"))
    with commands() as sent:
        assert (days(page), days(other), sent) == ([3, 12], [3, 102], [])


@pytest.mark.parametrize("new_pk", [None, "0" * 24])
def test_a_clone_starts_empty(page, new_pk):
    clone = fresh(page)
    clone.pk = new_pk
    clone.save(force_insert=True)
    assert (clone.visits.sum, fresh(clone).visits.sum, fresh(page).visits.sum) == (0, 0, 5)


def test_an_export_carries_the_counts_to_another_database(page):
    text = page.to_json(**JSON)
    with switch_db(Page, "other"):
        Page.from_json(text, created=True, **JSON).save()
        assert days(Page.objects.get()) == [3, 2]


@pytest.mark.parametrize("load", [lambda q: q, lambda q: q.with_tracking(days=1)])
def test_a_move_to_another_database_takes_rows_and_history_along(blog, load):
    blog.visits(browsers="a").add(5, ago(100))
    Blog.visits.archive()
    moved = load(Blog.objects).get().switch_db("other", keep_created=False).save()
    blog.delete()
    assert moved.visits.all_values == moved.reload().visits.browsers("a").all_values == [5]


def test_an_instance_without_its_id_does_not_read_zero(page):
    with pytest.raises(NotSavedError):
        _ = Page.objects.only("url").exclude("id").get().visits.sum


@pytest.mark.parametrize("force_insert", [True, False])
def test_a_deleted_document_that_is_saved_again_starts_empty(page, force_insert):
    page.delete()
    edited(page).save(force_insert=force_insert)
    assert page.visits.sum == fresh(page).visits.sum == 0


def test_a_tracker_cannot_be_assigned_or_queried(page):
    with pytest.raises(UsageError, match="cannot be assigned"):
        page.visits += 1
    for misuse in (
        lambda: setattr(page, "visits", 5),
        lambda: setattr(page, "visits", Page().save().visits),
        lambda: setattr(page, "browsers", 5),
        lambda: Page(visits=5),
        lambda: page.update(inc__visits=1),
        lambda: page.update(unset__visits=1),
        lambda: page.update(visits=None),
        lambda: page.modify(min__visits=0),
        lambda: Page.objects.order_by("-visits"),
        lambda: Page.objects.sum("visits"),
        lambda: Page.objects.average("visits"),
        lambda: Page.objects(visits__gt=1).count(),
    ):
        with pytest.raises(UsageError):
            misuse()
    page.visits = page.visits
    assert page.visits.sum == fresh(page).visits.sum == 5


def test_writes_work_in_post_save_and_fire_no_signal(db):
    def count(sender, document, **_):
        document.visits.inc()

    with signals.post_save.connected_to(count, sender=Page):
        page = Page().save()
        page.save()
        page.shares.inc()
    assert page.visits.today == fresh(page).visits.today == 2


@pytest.mark.parametrize("old", [42, {"a": 1}], ids=str)
def test_an_old_field_of_the_trackers_name_is_kept_and_not_counted(db, old):
    page = insert(Page, visits=old)
    assert page.visits.sum == 0
    page.visits.inc()
    collection(Page).update_one({}, {"$rename": {"visits": "moved"}})
    collection(Page).update_one({}, {"$rename": {"moved": "visits"}})
    edited(fresh(page)).save()
    Page(id=page.pk).save()
    assert (page.reload().visits.sum, stored(page)["visits"]) == (1, old)


def test_the_old_field_can_be_read_under_another_name(db):
    class Upgraded(Tracking, Document):
        meta = {"collection": "page"}
        visits = track()
        earlier_visits = IntField(db_field="visits")

    document = insert(Upgraded, visits=42)
    document.visits.inc()
    Upgraded(id=document.pk, earlier_visits=43).save()
    assert (document.earlier_visits, document.reload().earlier_visits) == (42, 43)
    assert document.visits.sum == 1


@pytest.mark.parametrize("model", [WithQuerySet, WithManager, SubclassWithManager])
def test_a_models_own_queryset_class_is_kept(db, model):
    for title in ("a", None):
        model(title=title).save().visits(browsers="x").inc()
    assert model.objects.titled().with_tracking(days=1).get().visits.today == 1
    model.objects.titled().delete()
    assert collection(model, "_aggregates").count_documents({}) == 1


def test_writes_are_acknowledged_on_a_connection_that_does_not_ask(page, uri):
    mongoengine.connect(alias="careless", host=uri, w=0, uuidRepresentation="standard")
    try:
        careless = fresh(page).switch_db("careless")
        page.delete()
        with pytest.raises(Page.DoesNotExist):
            careless.visits.inc()
    finally:
        mongoengine.disconnect("careless")


def test_code_without_the_trackers_loads_a_document_until_it_is_counted(db):
    class Earlier(Document):
        meta = {"collection": "page"}
        title = StringField()

    page = Page(title="new").save()
    edited(fresh(page)).save()
    Page(id=page.pk, title="new").save()
    Page.objects.insert([Page(title="new")])
    assert (page.visits.today, [each.title for each in Earlier.objects]) == (0, ["new", "new"])
    page.visits.inc()
    with pytest.raises(mongoengine.FieldDoesNotExist):
        Earlier.objects.get(pk=page.pk)

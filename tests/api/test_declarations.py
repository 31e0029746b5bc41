"""Ways to declare a model, and the mistakes that are refused when it is defined."""

import sys
import uuid

import pytest
from mongoengine import (
    Document,
    DynamicDocument,
    EmbeddedDocument,
    IntField,
    StringField,
    UUIDField,
    get_db,
)
from mongoengine.context_managers import switch_db

from mongoengine_tracking import (
    DeclarationError,
    InputError,
    NotSavedError,
    Tracking,
    UsageError,
    aggregate,
    gauge,
    track,
)
from tests.support.helpers import TODAY, collection, fresh, key, stored, utc
from tests.support.models import Page

IN_PAGES = {"collection": "page"}


class Base(Tracking, Document):
    meta = {"abstract": True}
    visits = track()


class MixinLast(Document, Tracking):
    meta = dict(IN_PAGES)
    visits = track()


class FromAbstract(Base):
    meta = dict(IN_PAGES)


class Dynamic(Tracking, DynamicDocument):
    meta = dict(IN_PAGES)
    visits = track()


class Parent(Base):
    meta = {"allow_inheritance": True}
    slug = StringField(unique=True, sparse=True)


class Child(Parent):
    likes = track()


class Untracked(Document):
    meta = {"allow_inheritance": True}


class TrackedChild(Untracked, Tracking):
    visits = track()
    browsers = aggregate()


class ByUuid(Base):
    meta = dict(IN_PAGES)
    id = UUIDField(primary_key=True, binary=False, default=uuid.uuid4)


class BySlug(Base):
    meta = dict(IN_PAGES)
    slug = StringField(primary_key=True, default="home")


class Sharded(Base):
    meta = {**IN_PAGES, "shard_key": ("site",)}
    site = StringField(db_field="s", default="a")


class Elsewhere(Base):
    meta = {**IN_PAGES, "db_alias": "other"}


@pytest.mark.parametrize(
    "model",
    [
        MixinLast,
        FromAbstract,
        Dynamic,
        Parent,
        Child,
        TrackedChild,
        ByUuid,
        BySlug,
        Sharded,
        Elsewhere,
    ],
)
def test_every_kind_of_model_counts(db, model):
    document = model().save()
    document.visits.inc()
    stale = fresh(document)
    model.visits.of(document.pk).inc(utc("2025-06-15 18:45"))
    stale.visits.inc()
    stale.save()
    model(pk=document.pk).save()
    assert document.reload().visits.today == model.visits.across(model.objects).today == 3
    assert model.objects.with_tracking(days=1).get().visits.in_zone("Asia/Kolkata").today == 2
    assert model._get_collection().find_one()["visits_data"] == {key(TODAY): {"12": 2, "18": 1}}


def test_the_stored_name_can_differ(db):
    class Renamed(Tracking, Document):
        meta = dict(IN_PAGES)
        hits = track("visits")

    document = Renamed().save()
    document.hits.inc()
    assert (Renamed.tracked_fields, Page.objects.get().visits.today) == (("hits",), 1)
    assert (repr(Renamed.hits), repr(document.hits)) == ("<Renamed.hits>", "<Counter Renamed.hits>")


def test_a_subclass_tracker_stays_off_other_classes(db):
    parent = Parent().save()
    with pytest.raises(Child.DoesNotExist):
        Child.likes.of(parent.pk).inc()
    Child.visits.upsert(slug="new").inc()
    assert type(Parent.objects.get(slug="new")) is Child
    assert (Parent.tracked_fields, Child.tracked_fields) == (("visits",), ("visits", "likes"))


def test_an_untracked_parent_loads_and_deletes_a_tracked_child(db):
    TrackedChild().save().visits(browsers="a").inc(utc("2025-06-01 18:45"))
    loaded = Untracked.objects.only("visits").get()
    assert loaded.visits.in_zone("Asia/Kolkata").on("2025-06-02") == 1
    Untracked.objects.delete()
    assert collection(Untracked, "_aggregates").count_documents({}) == 0


def test_saving_as_another_class_leaves_a_document_that_loads(db):
    child = Child().save()
    child.visits.inc()
    child.likes.inc()
    Parent(id=child.pk).save()
    assert (type(Parent.objects.get()), Parent.objects.get().visits.today) == (Parent, 1)


def test_a_natural_key_does_not_make_a_document_saved(db):
    document = BySlug(slug="a")
    with pytest.raises(NotSavedError):
        document.visits.inc()
    BySlug.objects.insert(document)
    document.visits.inc()
    assert fresh(document).visits.today == 1


def test_the_shard_key_is_in_the_filter(db):
    document = Sharded(site="a").save()
    Sharded.visits.of(document.pk, site="a").inc()
    Sharded.objects.only("id").get().visits.inc()
    with pytest.raises(Sharded.DoesNotExist):
        Sharded.visits.of(document.pk, site="b").inc()
    collection(Sharded).update_one({}, {"$set": {"s": "b"}})
    with pytest.raises(Sharded.DoesNotExist):
        document.visits.inc()
    assert stored(document)["visits_data"] == {key(TODAY): {"12": 2}}


def test_writes_follow_the_documents_database(db):
    with switch_db(Page, "other"):
        page = Page().save()
        page.visits("Firefox").inc()

    twin = Page(id=page.pk).save()
    loaded = Page.objects.using("other").only("url").get()
    loaded.visits("Firefox").inc()
    assert (loaded.visits.today, fresh(twin).visits.today) == (2, 0)
    assert loaded.reload().visits.today == 2
    assert loaded.switch_db("default").reload().visits.today == 0
    twin.delete()
    assert Page.visits.across(Page.objects.using("other")).browsers.today == {"firefox": 2}

    Page.objects.using("other").delete()
    assert get_db("other").page_aggregates.count_documents({}) == Page.objects.count() == 0


def test_declaring_after_the_class_exists(db):
    class Late(Tracking, Document):
        meta = {"allow_inheritance": True}
        visits = track()
        load_time = gauge()

    class LateChild(Late):
        pass

    early = LateChild().save()
    Late.track("shares", timezone="UTC")
    Late.aggregate("browsers", str.lower)
    early.shares("Firefox").inc()
    assert Late.objects.get().shares.browsers.today == {"firefox": 1}
    assert LateChild.tracked_fields == ("visits", "load_time", "shares")
    assert LateChild.aggregate_fields == ("browsers",)
    assert Late.browsers.key_of is str.lower

    for name in ("shares", "browsers", "id", "save", "a.b", "track"):
        with pytest.raises(DeclarationError):
            Late.track(name)
    with pytest.raises(DeclarationError, match="hide"):
        Late.aggregate("today")
    assert Late.tracked_fields == ("visits", "load_time", "shares")


def twice():
    declared = track()
    return {"a": declared, "b": declared}


TRACKED = Tracking, Document
MISTAKES = {
    "no mixin": ((Document,), lambda: {"visits": track()}, "needs the Tracking mixin"),
    "aggregate without mixin": ((Document,), lambda: {"a": aggregate()}, "Tracking mixin"),
    "not a document": ((Tracking,), dict, "not a MongoEngine document"),
    "stored twice": (TRACKED, lambda: {"a": track("x"), "b": gauge("x")}, "both be stored"),
    "field in the way": (TRACKED, lambda: {"a": track(), "a_parts": IntField()}, "both be stored"),
    "one object twice": (TRACKED, twice, "one object"),
    "hides a reader": (TRACKED, lambda: {"today": aggregate()}, "hide Counter.today"),
    "hides top": (TRACKED, lambda: {"top": aggregate()}, "hide Counter.top"),
    "hides save": (TRACKED, lambda: {"save": track()}, "MongoEngine's"),
    "hides a field": ((Parent,), lambda: {"slug": aggregate()}, "twice"),
    "path as name": (TRACKED, lambda: {"a": track("a.$b")}, "letters"),
    "embedded aggregate": ((Tracking, EmbeddedDocument), lambda: {"a": aggregate()}, "embedded"),
    "name for function": (TRACKED, lambda: {"a": aggregate("a")}, "function"),
    "keep_days": (TRACKED, lambda: {"a": track(keep_days=0)}, "keep_days"),
    "buffer_seconds": (TRACKED, lambda: {"a": track(buffer_seconds="1")}, "buffer_seconds"),
    "meta typo": (TRACKED, lambda: {"meta": {"aggregates": {"owner": "x"}}}, "owner_field"),
    "meta on subclass": (
        (Parent,),
        lambda: {"meta": {"aggregates": {"collection": "x"}}},
        "topmost",
    ),
}


@pytest.mark.parametrize(("bases", "members", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_when_the_class_is_defined(bases, members, cause):
    with pytest.raises(DeclarationError, match=cause):
        type("Mistaken", bases, members())


def test_a_plain_class_cannot_track():
    with pytest.raises(DeclarationError if sys.version_info >= (3, 12) else RuntimeError) as raised:
        type("Plain", (), {"visits": track()})
    assert "not a MongoEngine document" in str(raised.value.__cause__ or raised.value)


def test_an_unknown_zone_is_refused_at_once():
    with pytest.raises(InputError, match="Unknown time zone"):
        track(timezone="Mars")


def test_an_abstract_model_has_no_documents():
    with pytest.raises(UsageError, match="abstract"):
        Base.visits.migrate("UTC")

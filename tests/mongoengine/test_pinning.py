"""An instance from another database stays there, whatever the default database has."""

import pickle
from copy import deepcopy

import pytest
from mongoengine import Document, NotUniqueError, ReferenceField, StringField, get_db
from mongoengine.context_managers import switch_collection, switch_db

from mongoengine_tracking import Tracking, aggregate, track, unique
from tests.support.helpers import everything


class Lessee(Tracking, Document):
    title = StringField()
    parent = ReferenceField("self")
    calls = track()
    users = unique()
    endpoints = aggregate()


@pytest.fixture(params=["has the same id", "has no such id"])
def pk(db, request):
    """The id of a lessee in the database "other"."""
    pk = get_db("other").lessee.insert_one({"title": "theirs"}).inserted_id
    if request.param == "has the same id":
        db.lessee.insert_one({"_id": pk, "title": "ours"})
    return pk


def by_using(pk):
    return Lessee.objects.using("other").get(pk=pk)


def in_a_block(pk):
    with switch_db(Lessee, "other"):
        return Lessee.objects.get(pk=pk)


def by_a_queryset_from_a_block(pk):
    with switch_db(Lessee, "other"):
        queryset = Lessee.objects
    return queryset.get(pk=pk)


def by_a_reference_in_a_block(pk):
    with switch_db(Lessee, "other"):
        return Lessee(parent=Lessee.objects.get(pk=pk)).save().reload().parent


def saved_in_a_block(pk):
    with switch_db(Lessee, "other"):
        return Lessee(id=pk, title="theirs").save()


def by_a_reload_in_a_block(pk):
    with switch_db(Lessee, "other"):
        return Lessee(id=pk).reload()


def inserted_in_a_block(pk):
    by_using(pk).delete()
    with switch_db(Lessee, "other"):
        Lessee.objects.insert(lessee := Lessee(id=pk))
    return lessee


def inserted_by_using(pk):
    by_using(pk).delete()
    Lessee.objects.using("other").insert([lessee := Lessee(id=pk)])
    return lessee


def saved(lessee):
    lessee.title = "changed"
    return lessee.save()


LOADS = [by_using, in_a_block, by_a_queryset_from_a_block, by_a_reference_in_a_block]
CREATIONS = [saved_in_a_block, inserted_in_a_block, inserted_by_using]
STEPS = {
    "nothing": lambda lessee: lessee,
    "reload": lambda lessee: lessee.reload(),
    "modify": lambda lessee: lessee.modify(title="changed") and lessee,
    "update": lambda lessee: lessee.update(title="changed") and lessee,
    "save": saved,
    "pickle": lambda lessee: pickle.loads(pickle.dumps(lessee)).reload(),
}


@pytest.mark.parametrize("load", [*LOADS, by_a_reload_in_a_block, *CREATIONS])
def test_every_kind_counts_where_the_document_is(db, pk, load):
    before, lessee = everything(db), load(pk)
    for name, step in STEPS.items():
        lessee = step(lessee)
        lessee.calls(endpoints="a").inc()
        lessee.users.add(name)
    assert not lessee.reload().calls.consume(1, day=len(STEPS))
    stored = by_using(pk)
    figures = stored.calls.sum, stored.calls.endpoints("a").sum, stored.users.distinct
    assert (figures, stored.title) == ((len(STEPS),) * 3, "changed")
    assert everything(db) == before


def test_delete_removes_the_document_that_was_loaded(db, pk):
    before, lessee = everything(db), by_using(pk)
    lessee.calls(endpoints="a").inc()
    lessee.delete()
    assert (everything(db), everything(get_db("other"))) == (before, {})


@pytest.mark.parametrize("pk", ["has no such id"], indirect=True)
@pytest.mark.parametrize("load", LOADS)
def test_a_deliberate_copy_goes_to_the_models_own_database_and_counts_there(pk, load):
    lessee = load(pk)
    lessee.calls(endpoints="a").add(5)
    lessee.save(force_insert=True).calls.inc()
    copy = Lessee.objects.get(pk=pk)
    assert (copy.calls.sum, copy.calls.endpoints.sum, by_using(pk).calls.sum) == (6, {"a": 5}, 5)


@pytest.mark.parametrize("pk", ["has the same id"], indirect=True)
def test_a_copy_that_fails_stays_where_it_was(pk):
    lessee = by_using(pk)
    with pytest.raises(NotUniqueError):
        lessee.save(force_insert=True)
    lessee.calls.inc()
    assert (by_using(pk).calls.sum, Lessee.objects.get().calls.sum) == (1, 0)


@pytest.mark.parametrize("pk", ["has the same id"], indirect=True)
def test_an_instance_can_be_switched_on_purpose(pk):
    assert by_using(pk).switch_db("default").reload().title == "ours"


@pytest.mark.parametrize("pk", ["has the same id"], indirect=True)
@pytest.mark.parametrize(
    "step",
    [
        lambda lessee: lessee.reload(),
        lambda lessee: lessee.reload("title"),
        lambda lessee: lessee.modify(title="changed"),
        lambda lessee: lessee.modify({"title": "absent"}, title="changed"),
    ],
    ids=["reload", "reload a field", "modify", "modify nothing"],
)
def test_a_block_does_not_keep_an_instance_of_the_default_database(pk, step):
    lessee = Lessee.objects.get()
    with switch_db(Lessee, "other"):
        step(lessee)
    lessee.calls.inc()
    assert (Lessee.objects.get().calls.sum, by_using(pk).calls.sum) == (1, 0)


@pytest.mark.parametrize("store", [Lessee.save, lambda clone: Lessee.objects.insert(clone)])
def test_a_clone_counts_where_it_is_stored(pk, store):
    clone = deepcopy(by_using(pk))
    clone.pk = None
    store(clone)
    clone.calls.inc()
    assert Lessee.objects.get(pk=clone.pk).calls.sum == 1


@pytest.mark.parametrize("load", LOADS)
def test_after_a_copy_in_a_block_an_instance_stands_for_its_original(db, pk, load):
    before, lessee = everything(db), load(pk)
    for archive in ("first", "second"):
        lessee.calls(endpoints="a").inc()
        with switch_db(Lessee, "other"), switch_collection(Lessee, archive):
            lessee.save(force_insert=True)
    lessee.delete()
    with switch_db(Lessee, "other"), switch_collection(Lessee, "second"):
        assert Lessee.objects.get(pk=pk).calls.endpoints.sum == {"a": 2}
    assert (Lessee.objects.using("other")(pk=pk).count(), everything(db)) == (0, before)


def test_after_a_copy_in_a_block_the_original_is_the_one_that_is_deleted(db):
    lessee = Lessee().save()
    with switch_db(Lessee, "other"):
        lessee.save(force_insert=True)
    lessee.delete()
    assert (Lessee.objects.count(), Lessee.objects.using("other").count()) == (0, 1)


def test_an_instance_from_another_collection_stays_there_too(db):
    pk = Lessee().save().pk
    db.old_lessees.insert_one({"_id": pk})
    with switch_collection(Lessee, "old_lessees"):
        lessee = Lessee.objects.get()
    lessee.reload().calls.inc()
    assert ("calls_data" in db.old_lessees.find_one(), Lessee.objects.get().calls.sum) == (True, 0)


def test_an_ordinary_instance_follows_a_new_connection(db, connect_with):
    with switch_collection(Lessee, "old_lessees"), switch_db(Lessee, "other"):
        pass
    lessee = Lessee().save().reload()
    connect_with()
    lessee.calls.inc()
    assert lessee.reload().calls.sum == 1

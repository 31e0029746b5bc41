"""`queryset.using(alias)` reads the other database, and takes no other thread along."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from mongoengine import Document, NotUniqueError, QuerySet, StringField, get_db

from mongoengine_tracking import Tracking, track
from tests.support.models import Page
from tests.support.steps import at_step


def test_another_thread_stays_in_its_own_database(db):
    page, seen = Page(url="ours").save(), []
    get_db("other").page.insert_one({"_id": page.pk, "url": "theirs"})

    def count_and_read():
        Page.visits.of(page.pk).inc()
        seen.append(Page.objects.get().url)

    def in_another_thread():
        with ThreadPoolExecutor() as pool:
            pool.submit(count_and_read).result()

    with at_step(0, in_another_thread, ["create_index"]):
        theirs = Page.objects.using("other").get()
    assert (seen, page.reload().visits.sum) == (["ours"], 1)
    assert (theirs.url, theirs.visits.sum) == ("theirs", 0)


def test_the_other_database_gets_the_models_indexes(db):
    Page.objects.using("other").insert(Page(url="/"))
    with pytest.raises(NotUniqueError):
        Page.objects.using("other").insert(Page(url="/"))
    assert (Page.objects.count(), Page.objects.using("other").count()) == (0, 1)


@pytest.mark.parametrize("option", [lambda q: q.comment("c"), lambda q: q.max_time_ms(60_000)])
def test_a_queryset_that_has_opened_a_cursor(db, option):
    Page(url="ours").save()
    get_db("other").page.insert_one({"url": "theirs"})
    assert [page.url for page in option(Page.objects).using("other")] == ["theirs"]


def test_the_applications_own_overrides_still_run(db):
    class ByCustomer(QuerySet):
        def using(self, customer):
            return super().using({"ann": "other"}[customer])

    class Invoice(Tracking, Document):
        meta = {"queryset_class": ByCustomer}
        views = track()

        @classmethod
        def _get_collection_name(cls):
            return f"own_{super()._get_collection_name()}"

    class Receipt(Tracking, Document):
        number = StringField()
        views = track()

        @classmethod
        def ensure_indexes(cls):
            super().ensure_indexes()
            cls._get_collection().create_index("number")

    get_db("other").own_invoice.insert_one({})
    assert Invoice.objects.using("ann").count() == 1
    assert Receipt.objects.using("other").count() == 0
    assert "number_1" in get_db("other").receipt.index_information()

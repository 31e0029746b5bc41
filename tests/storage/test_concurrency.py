"""Racing threads and processes."""

import pytest

from mongoengine_tracking import buffered
from tests.support.helpers import TODAY, collection, finish, fresh, race, start_script
from tests.support.models import Book, Page, Shop

pytestmark = pytest.mark.mongod("runs writes one at a time, and shows no races")


def test_processes_and_stale_saves_lose_nothing(page, uri):
    script = """
        page = Page.objects.get()
        for n in range(500):
            page.visits.inc()
            if n % 10 == 0:
                page.title = f"{os.getpid()} {n}"
                page.save()
            if n % 100 == 0:
                Page(id=page.pk, title="replaced").save()
    """
    for process in [start_script(uri, script) for _ in range(4)]:
        finish(process)
    assert fresh(page).visits.sum == 2000


def test_racing_callers_each_get_their_own_number(page):
    assert sorted(race(20, lambda _: Page.visits.of(page.pk).inc(refresh=True))) == list(
        range(1, 21)
    )


def test_threads_on_one_instance_keep_its_cache_exact(page):
    shared = Page.objects.only("title").get()

    def work(index):
        for _ in range(15):
            if index == 0:
                shared.reload()
            elif index % 2:
                shared.visits.inc()
            else:
                with buffered():
                    shared.visits.inc()
            assert shared.visits.today <= 105

    race(8, work)
    assert shared.visits.today == fresh(page).visits.today == 105


def test_threads_on_one_new_key_leave_one_row(page):
    for key in map(str, range(5)):
        race(16, lambda _, key=key: Page.visits.of(page.pk)(browsers=key).inc())
    assert page.visits.browsers.today == dict.fromkeys("01234", 16)
    assert collection(Page, "_aggregates").count_documents({}) == 5


def test_threads_setting_new_keys_leave_one_row_each(page):
    for key in map(str, range(5)):
        race(8, lambda _, key=key: Page.visits.of(page.pk)(browsers=key, referrers=key).set(7))
    assert page.visits.browsers.today == page.visits.referrers.today == dict.fromkeys("01234", 7)


def test_racing_upserts_create_one_document(db):
    for url in map(str, range(5)):
        race(12, lambda _, url=url: Page.visits.upsert(url=url).inc())
    assert [page.visits.today for page in Page.objects] == [12] * 5


def test_erasing_part_of_an_hour_spares_racing_counts_in_the_rest(page):
    def work(index):
        visits = Page.visits.of(page.pk).in_zone("Asia/Kolkata")
        for _ in range(20):
            visits.inc(f"{TODAY} 00:10") if index else visits.set(1, "2025-06-14 23:50")

    race(4, work)
    assert fresh(page).visits.in_zone("Asia/Kolkata").last_days(2) == [1, 60]


def test_counts_reach_their_child_while_lists_are_rewritten(book, uri):
    meddler = """
        import random
        stale = Book.objects.get()
        for n in range(60):
            book = stale if n % 2 else Book.objects.get()
            book.sections.insert(0, Section(title="new"))
            random.Random(n).shuffle(book.sections)
            book.sections = list(book.sections)
            book._mark_as_changed("sections")
            book.save()
    """
    counter = """
        section = Book.objects.get().sections.get(title=sys.argv[1])
        for _ in range(int(sys.argv[2])):
            section.clicks.inc()
    """
    jobs = [
        (meddler,),
        (meddler,),
        (counter, "one", 200),
        (counter, "one", 200),
        (counter, "two", 200),
    ]
    for process in [start_script(uri, *job) for job in jobs]:
        finish(process)
    totals = {s.title: s.clicks.sum for s in Book.objects.get().sections if s.clicks.sum}
    assert totals == {"one": 400, "two": 200}


def test_processes_flushing_to_one_new_key(db, uri):
    script = """
        for n in range(30):
            with buffered():
                for _ in range(5):
                    Shop.visits.upsert(url=f"/{n % 10}")(browsers=f"b{n}").inc()
    """
    Shop.objects.first()
    for process in [start_script(uri, script) for _ in range(4)]:
        finish(process)
    assert [shop.visits.sum for shop in Shop.objects] == [60] * 10
    assert list(Shop.visits.across(Shop.objects).browsers.sum.values()) == [20] * 30
    assert collection(Shop, "_aggregates").count_documents({}) == 30

"""The dashboard's rankings: names, paging, search, opening a row, and CSV."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

import pytest
from mongoengine import (
    DateTimeField,
    DictField,
    Document,
    IntField,
    StringField,
    UUIDField,
)
from werkzeug.http import parse_options_header

from mongoengine_tracking import Tracking, aggregate, buffered, track
from mongoengine_tracking.events import LiveCounter, Rollup
from tests.support.helpers import ago
from tests.web.dashboard_support import (
    Product,
    Story,
    bars,
    changes,
    client,
    figures,
    found,
    link,
    rows,
    table,
)


class Member(Tracking, Document):
    api_token = StringField(unique=True, sparse=True)
    handle = StringField(unique=True, sparse=True)
    nickname = StringField()
    notes = StringField()
    logins = track()

    def __str__(self):
        return self.nickname.title() if self.notes else self.nickname


@pytest.fixture
def stories(db):
    """Story n has n views, and all but the last share a long beginning."""
    with buffered():
        for n in range(1, 121):
            story = Story(url=f"/{'long/' * 40}{n}" if n < 120 else "/Best (a+b)").save()
            story.views(countries=f"Country {n % 60}").add(n)


def test_every_row_can_be_reached(stories):
    site = client(Story)
    overview = site.get("/")
    assert len({name for name, _ in rows(overview)}) == 12
    pages = [site.get(link(overview, "See all: Story views by Story"))]
    for _ in range(2):
        pages.append(site.get(link(pages[-1], "Next")))
    assert [int(total) for page in pages for _, total in rows(page)] == list(range(120, 0, -1))
    assert rows(pages[-1])[-1][0] == f"/{'long/' * 40}1"
    assert ("Next" in pages[-1].text, "Previous" in pages[0].text) == (False, False)
    assert rows(site.get(link(pages[-1], "Previous"))) == rows(pages[1])


@pytest.mark.parametrize(
    ("query", "totals"),
    [
        ({"list": "id", "q": " best (A+ "}, ["120"]),
        ({"list": "id", "q": "g/11"}, [str(n) for n in [*range(119, 109, -1), 11]]),
        ({"list": "id", "q": ".*"}, []),
        ({"list": "countries", "q": "TRY 59"}, ["178"]),
        ({"list": "countries", "q": "TRY 59", "order": "trending"}, ["178"]),
        ({"list": "countries", "page": "2"}, [str(n) for n in range(80, 60, -2)]),
    ],
)
def test_search_and_its_csv(stories, query, totals):
    site = client(Story)
    response = site.get("/", query_string={"source": "Story", "tracker": "views", **query})
    assert [total for _, total in rows(response)] == totals
    assert len(table(site.get(link(response, "CSV")))) - 1 == (len(totals) if "q" in query else 60)


def test_trending(db):
    for url, before, now in [("/steady", 100, 100), ("/new", 0, 5), ("/rising", 10, 30)]:
        story = Story(url=url).save()
        story.views.add(before, ago(8))
        story.views.add(now, ago(1))
    site = client(Story)
    response = site.get(link(site.get("/?days=7&source=Story&list=id"), "Trending"))
    assert rows(response)[:2] == [("/rising", "30"), ("/new", "5")]
    assert changes(response)[:2] == ["+200%", "new"]
    assert table(site.get(link(response, "CSV")))[1][2:] == ["30", "10"]


def test_a_document_and_a_key_open_and_combine(db):
    one, two = Story(url="/one").save(), Story(url="/two").save()
    for story, country, count in [(one, "GB", 1), (one, "IN", 2), (two, "GB", 4), (two, "", 8)]:
        story.views(countries=country).add(count)
    site = client(Story)
    overview = site.get("/?days=7&zone=Asia/Tokyo")
    document, country = site.get(link(overview, "/one")), site.get(link(overview, "GB"))
    assert (figures(document)["Today"], rows(document)) == ("3", [("IN", "2"), ("GB", "1")])
    assert (figures(country)["Today"], rows(country)) == ("5", [("/two", "4"), ("/one", "1")])
    both = site.get(link(country, "/one"))
    assert (len(bars(both)), figures(both)["Today"], rows(both)) == (7, "1", [])
    assert "<title>countries: GB · /one · Story · Analytics" in both.text
    assert "Asia/Tokyo</p>" in both.text
    assert rows(site.get(link(both, "Remove the filter countries: GB"))) == rows(document)
    assert figures(site.get(link(overview, "(empty)")))["Today"] == "8"
    one.delete()
    assert site.get(link(overview, "/one")).status_code == 404


@pytest.mark.parametrize(
    ("field", "pk"),
    [
        (StringField, "a/b?c&d=é #"),
        (IntField, 0),
        (UUIDField, UUID(int=5)),
        (DateTimeField, datetime(2025, 1, 2, 3, 4, 5, 6000)),
        (DictField, {"a": 1}),
    ],
)
def test_any_primary_key(db, field, pk):
    members = {"code": field(primary_key=True), "hits": track(), "kinds": aggregate()}
    model = type(f"By{field.__name__}", (Tracking, Document), members)
    model(pk=pk).save().hits(kinds="x").add(3)
    site = client(model)
    overview = site.get("/")
    name, _ = rows(overview)[0]
    assert table(site.get("/export.csv?source=" + model.__name__ + "&list=id"))[1][::2] == [
        name,
        "3",
    ]
    if field is not DictField:
        assert name == str(pk)
        assert rows(site.get(link(overview, name.replace("&", "&amp;")))) == [("x", "3")]
    for text in ("nonsense", "9" * 30):
        assert site.get(f"/?source={model.__name__}&id={text}").status_code == 404


def test_a_label_falls_back_to_what_names_the_document(db):
    members = [
        Member(nickname="Ant"),
        Member(handle="returns-none", api_token="t1"),
        Member(handle="raises", notes="x"),
        Member(handle="blank", nickname=" "),
        Member(api_token="t2"),
        Member(nickname="Ant"),
    ]
    for count, member in enumerate(members):
        member.save().logins.add(9 - count)
    assert [name for name, _ in rows(client(Member).get("/"))] == [
        f"Ant ({members[0].pk})",
        *("returns-none", "raises", "blank"),
        f"Member {members[4].pk}",
        f"Ant ({members[5].pk})",
    ]


@pytest.mark.parametrize("name", ["key", "license_key", "apiKey", "credential", "token"])
@pytest.mark.parametrize("option", ["unique", "primary_key"])
def test_a_secret_is_not_shown_or_found(db, name, option):
    members = {name: StringField(**{option: True}), "uses": track()}
    model = type(f"Secret_{name}_{option}", (Tracking, Document), members)
    for count in (1, 2):
        model(**{name: f"sesame{count}"}).save().uses.add(count)
    site, ranking = client(model), f"source={model.__name__}&list=id"
    assert [total for _, total in rows(site.get("/"))] == ["2", "1"]
    for address in ("/", f"/?{ranking}", f"/export.csv?{ranking}"):
        assert "sesame" not in site.get(address).text
    assert rows(site.get(f"/?{ranking}&q=sesame1")) == []


@pytest.mark.parametrize("name", ["hashtag", "monkey", "keyword"])
def test_a_name_that_only_resembles_a_secrets_is_shown(db, name):
    members = {name: StringField(primary_key=True), "uses": track()}
    model = type(f"Plain_{name}", (Tracking, Document), members)
    model(pk="python").save().uses.inc()
    assert rows(client(model).get("/")) == [("python", "1")]


def test_a_search_reads_only_what_labels_show(db):
    member = Member(nickname="Ant", handle="worker", api_token="t1").save()
    member.logins.inc()
    site = client(Member)
    hits = [
        rows(site.get(f"/?source=Member&list=id&q={q}")) for q in ("an", "work", member.pk, "t1")
    ]
    assert [len(each) for each in hits] == [1, 1, 1, 0]


def test_a_panels_failure_stays_in_it(db, caplog):
    class Broken(Tracking, Document):
        hits = track(timezone=lambda document: 1 / 0)
        misses = track()

    document = Broken().save()
    document.misses.inc()
    response = client(Broken).get(f"/?source=Broken&id={document.pk}")
    assert (response.status_code, figures(response)["Today"]) == (200, "1")
    assert response.text.count("This panel failed") == 1
    assert ("ZeroDivision" in response.text, "ZeroDivision" in caplog.text) == (False, True)


def test_a_csv_keeps_names_as_text_and_numbers_whole(db):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\uff1d1"]
    plain = ['a,"b"\nc', "a;=1", "日本"]
    rollup = Rollup("names", dimensions={"names": "name"})
    for count, name in enumerate(formulas + plain, 1):
        rollup.total(names=name).add(-count / 3)
    site = client(rollup)
    response = site.get(link(site.get("/"), "CSV of names by names"))
    names = [f"'{name}" for name in formulas] + plain
    assert table(response) == [
        ["names", "total"],
        *([name, repr(-count / 3)] for count, name in enumerate(names, 1)),
    ]
    assert '"a;=1"' in response.text


def file_name(response):
    return parse_options_header(response.headers["Content-Disposition"])[1]["filename"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ({}, "Story_views_2025-05-17_2025-06-15_UTC"),
        ({"days": "1", "zone": "Etc/GMT+2"}, "Story_views_2025-06-15_2025-06-15_Etc_GMT+2"),
        (
            {"list": "id", "q": '日本"\r\n/..', "order": "trending", "zone": "Kolkata"},
            "Story_views_id_trending_search_日本_.._2025-05-17_2025-06-15_Asia_Kolkata",
        ),
        (
            {"per": "countries", "key": "é" * 900},
            f"Story_views_{'é' * 15}_2025-05-17_2025-06-15_UTC",
        ),
        ({"source": "requests", "zone": "Tokyo"}, "requests_Asia_Tokyo"),
    ],
)
def test_a_csvs_name_tells_its_zone_and_its_search(db, query, name):
    site = client(Story, LiveCounter("requests"))
    response = site.get("/export.csv", query_string={"source": "Story", **query})
    assert file_name(response) == f"{name}.csv"
    assert response.headers["Content-Disposition"].isascii()


def test_hours_in_a_csv_are_times_with_their_offset_apart(db):
    Story(url="/").save().views.add(0.1234567890123)
    lines = table(client(Story).get("/export.csv?days=1&zone=Asia/Kolkata"))
    assert lines[0] == ["first", "last", "total", "earlier_first", "earlier_total", "utc_offset"]
    hour = "2025-06-15 17:00:00"
    assert lines[17][3:5] == ["2025-06-14 16:00:00", "0"]
    assert lines[18] == [hour, hour, "0.1234567890123", "2025-06-14 17:00:00", "0", "UTC+05:30"]
    assert lines[19][3:5] == ["", ""]
    lines = table(client(Story).get("/export.csv?first=2024-10-27&last=2024-10-27&zone=Madrid"))
    assert [(line[0], line[-1]) for line in lines[3:5]] == [
        ("2024-10-27 02:00:00", "UTC+02:00"),
        ("2024-10-27 02:00:00", "UTC+01:00"),
    ]


@pytest.mark.parametrize("view", ["days=7", "list=id"])
def test_a_csv_has_no_exponents(db, view):
    product = Product(name="Tea").save()
    product.sales.add(Decimal("0.00000012"))
    product.stock.set(1.2e-7)
    for tracker in ("sales", "stock"):
        response = client(Product).get(f"/export.csv?source=Product&tracker={tracker}&{view}")
        assert table(response)[-1][2] == "0.00000012"
        assert '"0.00000012"' not in response.text  # It is a number, and not text.


def test_a_csvs_columns_have_distinct_names(db):
    class Gate(Tracking, Document):
        passes = track()
        total = aggregate()

    site = client(Product, Gate)
    assert table(site.get("/export.csv?source=Product&tracker=stock"))[0] == [
        *("first", "last", "mean", "min", "max", "last_value", "readings"),
        *("earlier_first", "earlier_mean"),
    ]
    assert table(site.get("/export.csv?source=Gate&list=total")) == [["total", "total_value"]]


def places(response):
    return found('<span class="rank">(.*?)<', response)


def search(site, source, ranking, text, **more):
    return site.get("/", query_string={"source": source, "list": ranking, "q": text, **more})


def test_a_search_keeps_each_rows_place(db):
    with buffered():
        for story in Story.objects.insert([Story(url=f"/{n}/") for n in range(1, 301)]):
            story.views(countries=story.url).add(301 - int(story.url.strip("/")))
    site = client(Story)
    for ranking in ("id", "countries"):
        assert places(search(site, "Story", ranking, "/300/")) == ["300"]
        assert places(search(site, "Story", ranking, "/300/", sort="lowest")) == ["1"]
    assert places(search(site, "Story", "id", "/300/", order="trending")) == ["300"]
    second = site.get(link(search(site, "Story", "id", "/2"), "Next"))
    assert places(second) == [str(n) for n in range(239, 289)]
    assert places(site.get("/?source=Story&list=id&page=6"))[-1] == "300"


class Customer(Tracking, Document):
    first = StringField()
    last = StringField()
    number = IntField()
    orders = track()

    @property
    def caption(self):
        return f"{self.first}  {self.last}" if self.first else f"Nº {self.number}"

    def __str__(self):
        return self.caption


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        ("Bob Smith", ["5", "4"]),
        ("b sm", ["5", "4"]),
        ("Bob Smith ({pk})", ["5"]),
        ("1042", ["3"]),
        ("Bob…ith", ["5", "4"]),
        ("JOSE\N{COMBINING ACUTE ACCENT} STRASSE", ["2"]),
        ("7", []),  # The number of a customer whose label does not show it.
    ],
)
def test_a_label_is_found_as_it_is_shown(db, text, orders):
    customers = [
        Customer(first="Bob", last="Smith", number=7),
        Customer(first="Bob", last="Smith"),
        Customer(number=1042),
        Customer(first="José", last="Straße"),
    ]
    for index, customer in enumerate(customers):
        customer.save().orders.add(5 - index)
    response = search(client(Customer), "Customer", "id", text.format(pk=customers[0].pk))
    assert [total for _, total in rows(response)] == orders


@pytest.mark.parametrize(
    ("tracker", "order", "nothing"),
    [
        ("sales", "", "0"),
        ("sales", "trending", "0"),
        ("buyers", "", "0"),
        ("stock", "min", "\N{EN DASH}"),
        ("wait", "", "\N{EN DASH}"),
    ],
)
def test_a_search_lists_what_has_nothing_in_the_range(db, tracker, order, nothing):
    Product(name="Never sold").save()
    old = Product(name="Sold long ago").save()
    old.sales(countries="GB").inc(ago(100))
    old.buyers(countries="GB").add("ann", ago(100))
    old.stock(countries="GB").set(1, ago(100))
    old.wait(countries="GB").observe(1, ago(100))
    site, view = client(Product), {"tracker": tracker, "order": order}
    response = search(site, "Product", "id", "sold", **view)
    assert rows(response) == [("Never sold", nothing), ("Sold long ago", nothing)]
    assert places(response) == ["\N{EN DASH}"] * 2
    assert "<title>Never sold · Product" in site.get(link(response, "Never sold")).text
    assert rows(search(site, "Product", "countries", "gb", **view)) == [("GB", nothing)]
    assert "No name matches this search" in search(site, "Product", "id", "slod", **view).text


def test_a_search_that_is_too_long_is_refused(db):
    site = client(Story)
    for path in ("/", "/panel", "/export.csv"):
        response = site.get(f"{path}?source=Story&list=countries&q={'a' * 20_000}")
        assert response.status_code == 400
        assert "A search has at most 1,000 characters, and this one has 20,000." in response.text


def test_a_minimum_is_ranked_lowest_first_and_any_order_can_be_reversed(db):
    for name, readings in [("Tea", (5, 6)), ("Rice", (-2, 9)), ("Salt", (0, 1))]:
        product = Product(name=name).save()
        for reading in readings:
            product.stock.set(reading)
    site = client(Product)
    by_min = site.get(link(site.get("/?source=Product&tracker=stock&list=id"), "Min"))
    assert rows(by_min) == [("Rice", "-2"), ("Salt", "0"), ("Tea", "5")]
    assert [line[0] for line in table(site.get(link(by_min, "CSV")))[1:]] == ["Rice", "Salt", "Tea"]
    assert rows(site.get(link(by_min, "Highest first"))) == rows(by_min)[::-1]
    by_max = site.get(link(by_min, "Max"))
    assert rows(by_max) == [("Rice", "9"), ("Tea", "6"), ("Salt", "1")]
    assert rows(site.get(link(by_max, "Lowest first"))) == rows(by_max)[::-1]


def test_a_tracker_that_never_had_the_open_aggregate_says_so(db):
    product = Product(name="Tea").save()
    product.sales(countries="GB").inc()
    product.buyers(countries="IN").add("ann", ago(500))
    product.stock.set(3)
    product.wait.observe(3)
    site, never = client(Product), "This tracker has never been counted by countries"
    opened = site.get(link(site.get("/"), "GB"))
    sections = found("<section.*?</section>", opened)
    assert [never in section for section in sections] == [False, False, True, True]
    assert changes(opened) == ["new", "no change"]
    assert never in site.get("/?source=Product&tracker=stock&per=countries&key=GB&list=id").text

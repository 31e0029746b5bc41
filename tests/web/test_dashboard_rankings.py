"""The dashboard's rankings: names, paging, search, opening a row, and CSV."""

from datetime import datetime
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

from mongoengine_tracking import Tracking, aggregate, buffered, track
from mongoengine_tracking.events import Rollup
from tests.support.helpers import ago
from tests.web.dashboard_support import (
    Story,
    bars,
    changes,
    client,
    figures,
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
    assert response.headers["Content-Disposition"] == (
        "attachment; filename=names_names_2025-05-17_2025-06-15.csv"
    )


def test_hours_in_a_csv_have_their_offset(db):
    Story(url="/").save().views.add(0.1234567890123)
    lines = table(client(Story).get("/export.csv?days=1&zone=Asia/Kolkata"))
    assert lines[0] == ["first", "last", "total", "earlier_first", "earlier_total"]
    hour = "2025-06-15T17:00:00+05:30"
    assert lines[17][3:] == ["2025-06-14T16:00:00+05:30", "0"]
    assert lines[18] == [hour, hour, "0.1234567890123", "2025-06-14T17:00:00+05:30", "0"]
    assert lines[19][3:] == ["", ""]

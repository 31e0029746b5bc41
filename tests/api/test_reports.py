"""Rankings, trends and records, on every kind, against brute force."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mongoengine_tracking import InputError, UsageError, buffered
from tests.kinds.cases import every_kind
from tests.support.helpers import TODAY, ago, utc
from tests.support.models import Page, Room
from tests.support.oracle import Events, instants, local_date

ZONE = "Asia/Kolkata"
DAY = ago(40).date()


def approx(figure):
    return pytest.approx(figure) if isinstance(figure, float) else figure


@every_kind
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data(), archived=st.booleans(), unit=st.sampled_from(["hour", "day", "week"]))
def test_reports_against_brute_force(db, case, data, archived, unit):
    model, measure = case.model, case.ranks[None]
    documents = [model().save() for _ in range(3)]
    events = {(d, key): Events() for d in documents for key in (None, "a", "b")}
    hit = st.tuples(st.sampled_from(documents), st.sampled_from("ab"), case.values, instants(DAY))
    with buffered():
        for document, key, value, at in data.draw(st.lists(hit, min_size=3, max_size=14)):
            case.write(document.it(browsers=key), value, at)
            for each in (None, key):
                events[document, each].add(value, at)
    if archived and case.options.get("keep_days"):
        model.it.archive()
    across = model.it.across(model.objects(pk__in=[d.pk for d in documents])).in_zone(ZONE)
    span = {"first": DAY, "last": DAY + timedelta(1)}

    def figure(document, key, days_ago=0):
        first, last = (day - timedelta(days_ago) for day in span.values())
        found = measure(events[document, key].between(first, last, ZONE))
        return approx(case.figure([]) if found is None else found)

    for key, reader in ((None, across), ("a", across.browsers("a"))):
        everyone = reader.top(None, zeros=True, **span)
        assert dict(everyone) == {d: figure(d, key) for d in documents}
        counted = [pair for pair in everyone if pair[1] != case.figure([])]
        assert everyone[: len(counted)] == counted == reader.top(**span)
        assert everyone[len(counted) :] == sorted(everyone[len(counted) :], key=lambda p: p[0].pk)
        assert reader.top(None, at_least=2, **span) == [pair for pair in counted if pair[1] >= 2]

        trend = reader.trending(**span)
        pairs = {d: (figure(d, key), figure(d, key, 2)) for d in documents}
        empty = (case.figure([]),) * 2
        assert {d: (now, then) for d, now, then in trend} == {
            d: pair for d, pair in pairs.items() if pair != empty and None not in pair
        }
        assert [now - then for _, now, then in trend] == sorted(
            (now - then for _, now, then in trend), reverse=True
        )
    assert documents[0].it.in_zone(ZONE).overall(**span) == figure(documents[0], None)

    for per, keys in ((None, [None]), ("browsers", "ab")):
        found = list(across.records(by=unit, per=per, **span))
        expected = []
        for document, key in ((d, key) for d in documents for key in keys):
            own = Events()
            own.events = [
                e for e in events[document, key].events if local_date(e[0], ZONE) in span.values()
            ]
            for start in document.it.in_zone(ZONE).on(*span.values()).by(unit).dates:
                days = timedelta(6 if unit == "week" else 0)
                values = (
                    own.in_hour(start, ZONE)
                    if unit == "hour"
                    else own.between(start, start + days, ZONE)
                )
                if values and case.figure(values) != case.figure([]):
                    record = {"id": document.pk, "date": start, "value": case.figure(values)}
                    details = {
                        n: f(values) for n, f in case.overall.items() if "readings" in case.overall
                    }
                    expected.append(record | details | ({per: key} if per else {}))
        assert found == expected
        one = documents[0].it.in_zone(ZONE).records(by=unit, per=per, **span)
        assert list(one) == [record for record in expected if record["id"] == documents[0].pk]


def test_a_steady_page_is_not_falling_in_the_morning(db, clock):
    clock("2025-06-15 09:00")
    steady, rising = Page().save(), Page().save()
    with buffered():
        for hours in range(1, 24 * 15):
            steady.visits(browsers="old").inc(utc("2025-06-15 09:00") - timedelta(hours=hours))
    rising.visits(browsers="new").add(5)
    views = Page.visits.across(Page.objects)
    assert views.trending() == [(rising, 5, 0), (steady, 153, 153)]
    assert views.trending(1, first=TODAY, skip=1) == [(steady, 9, 9)]
    assert views.browsers.trending(1, days=1) == [("new", 5, 0)]
    with pytest.raises(UsageError, match="first="):
        views.trending(last=TODAY)


def test_the_earlier_range_ends_at_the_same_clock_hour_across_a_change(page, clock):
    clock("2025-03-31 08:10")  # 09:10 in London, which was an hour behind that a week before.
    for at in ("08:30", "09:30"):
        page.visits.inc(f"2025-03-24 {at}Z")
    assert Page.visits.across(Page.objects).in_zone("Europe/London").trending() == [(page, 0, 1)]


def test_keys_can_be_searched_as_text(page):
    for key in ("A.b", "axb", "x\0y"):
        page.visits(referrers=key).inc()
    top = page.visits.referrers.top
    assert [top(containing=text) for text in ("a.B", "(", "\0")] == [
        [("A.b", 1)],
        [],
        [("x\0y", 1)],
    ]


def test_records_are_plain_and_take_two_commands(db, commands):
    for page in [Page().save() for _ in range(20)]:
        page.visits(browsers="a").add(2, ago(1))
    views = Page.visits.across(Page.objects)
    with commands() as sent:
        records = list(views.records(days=30, per="browsers"))
    assert (sent, len(records), type(records[0]["value"])) == (["find", "find"], 20, int)
    assert list(json.loads(json.dumps(records[0], default=str))) == [
        "id",
        "date",
        "browsers",
        "value",
    ]
    assert [record["date"] for record in views.records(by="year")] == [
        TODAY.replace(month=1, day=1)
    ] * 20
    assert list(Room.temperature.across(Room.objects).records()) == []


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda page: page.visits.records(per="colours"), UsageError, "no aggregate"),
        (lambda page: page.visits.records(days=1, by="minute"), InputError, "Cannot group"),
        (lambda page: page.visits.browsers("a").top(), UsageError, "across"),
        (lambda page: Page.visits.top(containing="a"), UsageError, "breakdown"),
        (lambda page: Page.visits.top(at_least="5"), UsageError, "str"),
        (lambda page: Page.visits.across(Page.objects).distinct, UsageError, "no 'distinct'"),
    ],
)
def test_a_misused_report_says_so(page, call, error, cause):
    with pytest.raises(error, match=cause):
        call(page)

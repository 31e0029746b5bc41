"""Two aggregates crossed, and an aggregate that is stored under another name."""

import gzip
import json
from collections import Counter, defaultdict
from contextlib import nullcontext
from itertools import permutations, product

import pytest
from mongoengine import Document, StringField

from mongoengine_tracking import (
    DeclarationError,
    InputError,
    Tracking,
    UsageError,
    aggregate,
    buffered,
    track,
    unique,
)
from mongoengine_tracking._storage.ledger import ledger
from mongoengine_tracking.events import Rollup
from tests.kinds.cases import assert_ranks, assert_reads, every_kind
from tests.support.helpers import NOW, TODAY, ago, collection, everything
from tests.support.oracle import Events

# Each is a part of another, or is made of the signs that stored names and patterns have.
AWKWARD = ["", "a", "a:", ":a", "a+b:c", ";", ".*", "$x.y", "a\nb", "\0", "é", "\U0010ffff" * 8192]


class Story(Tracking, Document):
    section = StringField()
    views = track(keep_days=10)
    readers = unique()
    referrers = aggregate()
    countries = aggregate(cross=["referrers"])
    tags = aggregate(str.split, cross=["referrers"])
    plans = aggregate()


@pytest.fixture
def story(db):
    story = Story(section="news").save()
    for referrer, country, n in [("google", "IN", 5), ("google", "US", 2), ("bing", "US", 4)]:
        story.views(referrers=referrer, countries=country).add(n)
    story.views(referrers="google").inc()
    story.views(countries="IN").inc()
    return story


def test_a_pair_reads_from_both_sides(story):
    views = story.views
    assert views.referrers("google").countries.top(5, days=7) == [("IN", 5), ("US", 2)]
    assert views.countries("US").referrers.top(5, days=7) == [("bing", 4), ("google", 2)]
    assert views.referrers("google").countries("IN").today == 5
    assert views.countries("IN").referrers("google").last_days(2) == [0, 5]
    assert views.countries("IN").referrers("bing").sum == 0
    assert views.referrers("yahoo").countries.today == {}
    assert (views.sum, views.referrers.sum) == (13, {"bing": 4, "google": 8})
    assert (story.countries.keys(), story.referrers.keys()) == (["IN", "US"], ["bing", "google"])


def test_several_keys_on_either_side_are_one(story):
    views = story.views
    views(referrers="yahoo", countries="IN").add(2)
    assert views.referrers("google", "bing", "yahoo").countries.top() == [("IN", 7), ("US", 6)]
    assert views.countries("IN", "US").referrers.top() == [("google", 7), ("bing", 4), ("yahoo", 2)]
    assert views.countries("IN", "US").referrers("bing", "yahoo").sum == 6


def test_a_search_looks_only_in_the_listed_keys(story):
    views = story.views
    assert views.referrers("google").countries.top(containing="s") == [("US", 2)]
    assert views.countries("US").referrers.top(containing="O") == [("google", 2)]
    assert views.referrers("google").countries.top(containing="countries") == []


def test_pairs_work_across_documents_in_groups_and_in_records(story):
    other = Story(section="sport").save()
    other.views(referrers="google", countries="IN").add(6)
    across = Story.views.across(Story.objects)
    assert across.referrers("google").countries.sum == {"IN": 11, "US": 2}
    assert across.countries("IN").referrers("google").top() == [(other, 6), (story, 5)]
    by_section = {"news": 5, "sport": 6}
    assert across.countries("IN").referrers("google").group_by("section").sum == by_section
    assert across.group_by("section").referrers("google").countries("IN").sum == by_section
    assert list(across.referrers("bing").records(per="countries")) == [
        {"id": story.pk, "date": TODAY, "countries": "US", "value": 4}
    ]
    assert across.referrers("google").countries.trending(1) == [("IN", 11, 0)]


@every_kind
@pytest.mark.parametrize("how", [nullcontext, buffered])
def test_every_kind_crosses(db, case, how):
    document, events = case.model().save(), defaultdict(Events)
    hits = zip(product("ab", "xy"), (0, 40, 1, 0), (*case.samples, 1), strict=True)
    with how():
        for (browser, country), days, value in [*hits, (("a", "x"), 40, 2)]:
            case.write(document.it(browsers=browser, countries=country), value, ago(days))
            events[browser, country].add(value, ago(days))
    if case.options.get("keep_days"):
        case.model.it.archive()
    span = ago(50).date(), TODAY, "Asia/Kolkata"
    for it in (document.it, case.model.it.across(case.model.objects)):
        assert_reads(case, it.browsers("a").countries("x"), events["a", "x"], *span)
        assert_reads(case, it.countries("y").browsers("a"), events["a", "y"], *span)
        assert_ranks(
            case, it.browsers("b").countries.top, [(c, events["b", c]) for c in "xy"], *span
        )
        assert_ranks(
            case, it.countries("x").browsers.top, [(b, events[b, "x"]) for b in "ab"], *span
        )
        assert it.countries("y").browsers.last_date == {"a": ago(40), "b": NOW}
        assert list(it.countries("y").browsers.today) == ["a", "b"]


@pytest.mark.parametrize("name", ["views", "readers"])
def test_any_text_is_either_key(db, name):
    tracker = getattr(Story().save(), name)
    pairs = list(zip(AWKWARD, [*AWKWARD[1:], AWKWARD[0]], strict=True))
    with buffered():
        for referrer, country in pairs:
            tracker(referrers=referrer, countries=country).add(1)
    for referrer, country in pairs:
        assert tracker.referrers(referrer).countries.today == {country: 1}
        assert tracker.countries(country).referrers.today == {referrer: 1}
    assert tracker.referrers(*AWKWARD).countries.top(containing="B") == [("a\nb", 1), ("a+b:c", 1)]


def test_lists_functions_and_chained_calls_all_make_pairs(db):
    views = Story().save().views
    views("x y", referrers=["a", "b"]).inc()
    views(referrers="a")(countries="IN")(tags="x").inc()
    assert views.referrers("a").tags.sum == {"x": 2, "y": 1}
    assert views.tags("y").referrers.sum == {"a": 1, "b": 1}
    assert views.referrers("a").countries.sum == {"IN": 1}


def test_a_pair_costs_no_command(story, commands):
    for write in (lambda views: views.inc(), lambda views: views.inc(once=views._keys)):
        write(story.views(referrers="warm"))
        with commands() as plain:
            write(story.views(referrers="new", plans="free"))
        with commands() as crossed:
            write(story.views(referrers="new", countries="FR"))
        assert crossed == plain


def test_too_many_pairs_are_refused_before_anything_is_written(story, db):
    before, keys = everything(db), list(range(32))
    with pytest.raises(InputError, match="more than 1,000 pairs"):
        story.views(referrers=keys, countries=keys).inc()
    rollup = Rollup("r", dimensions={"a": "a", "b": "b"}, cross=[("a", "b")])
    with pytest.raises(InputError, match="more than 1,000 pairs"):
        rollup.keys_of({"a": keys, "b": keys})
    assert everything(db) == before


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda v: v.plans("a").countries, r"declare countries = aggregate\(cross=\['plans'\]\)"),
        (lambda v: v.tags("a").records(per="countries"), r"aggregate\(cross=\['tags'\]\)"),
        (lambda v: v.referrers.countries, r"referrers\(key\).countries"),
        (lambda v: v.referrers("a").referrers, "with itself"),
        (lambda v: v.countries("a").referrers("b").tags, "Only two aggregates"),
    ],
)
def test_a_read_that_has_no_rows_says_why(story, read, message):
    with pytest.raises(UsageError, match=message):
        read(story.views)


@pytest.mark.parametrize("name", ["views", "readers"])
@pytest.mark.parametrize(
    ("chosen", "left"),
    [
        (lambda t: t.referrers("a"), ["bx", "by"]),
        (lambda t: t.countries("x"), ["ay", "by"]),
        (lambda t: t.countries, []),
        (lambda t: t.referrers("a").countries("x"), ["ay", "bx", "by"]),
        (lambda t: t.countries("y").referrers, ["ax", "bx"]),
    ],
)
def test_clearing_a_key_clears_its_pairs(db, name, chosen, left):
    tracker = getattr(Story().save(), name)
    for referrer, country in product("ab", "xy"):
        tracker(referrers=referrer, countries=country).add(1)
    chosen(tracker).clear()
    assert [r + c for r in "ab" for c in tracker.referrers(r).countries.today] == left
    assert tracker.today == (4 if name == "views" else 1)


@pytest.mark.parametrize("aggregate_name", ["referrers", "countries"])
def test_a_cleared_key_is_nowhere_in_the_database(db, monkeypatch, aggregate_name):
    monkeypatch.setattr(ledger, "MAX_LEDGER_ENTRIES", 2)
    views = Story().save().views
    for n in range(5):
        keys = {"referrers": "other", "countries": "other", aggregate_name: "secret"}
        views(**keys).inc(ago(20 * n), once=n)
    Story.views.archive()
    getattr(views, aggregate_name)("secret").clear()
    assert views.refund(0) == 1
    assert "secret" not in str(everything(db))


def test_a_cleared_key_leaves_the_pairs_of_an_earlier_cross_too(story, db):
    class Uncrossed(Tracking, Document):
        meta = {"collection": "story", "aggregates": {"owner_field": "story_id"}}
        section = StringField()
        views = track()
        referrers, countries = aggregate(), aggregate()

    assert Uncrossed.views.across(Uncrossed.objects).referrers("google").clear() == 1
    assert "google" not in str(everything(db))


AWKWARD_KEYS = ["a.n", "a+countries:n", "a\n", "a\0n", "(a", "$ns", "." * 8192, "é:"]


@pytest.mark.parametrize(("kept", "removed"), list(permutations(["referrers", "countries"])))
@pytest.mark.parametrize("name", ["views", "readers"])
def test_a_cleared_key_leaves_its_pairs_with_an_aggregate_that_was_removed(db, name, kept, removed):
    others = ["a", "a-n", "a.n\n", "ba.n", "x:a.n"]
    story = Story().save()
    for key in AWKWARD_KEYS + others:
        getattr(story, name)(**{kept: key, removed: "a.n"}).add(1)

    meta = {"collection": "story", "aggregates": {"owner_field": "story_id"}, "strict": False}
    members = {"meta": meta, "views": track(), "readers": unique(), kept: aggregate()}
    later = type("Later", (Tracking, Document), members)
    breakdown = getattr(getattr(later, name).across(later.objects), kept)
    for keys in [AWKWARD_KEYS[:2], *zip(AWKWARD_KEYS[2:])]:  # Two together, and the others alone.
        assert breakdown(*keys).clear() == 1

    of_removed_key = getattr(getattr(story, name), removed)("a.n")
    assert sorted(getattr(of_removed_key, kept).today) == others
    assert of_removed_key.today > 0


def test_a_merge_takes_the_pairs_along(story):
    target = Story().save()
    target.views.merge(story.views)
    target.views.merge(story.views)
    assert target.views.countries("US").referrers.sum == {"bing": 4, "google": 2}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda: {"a": aggregate(cross=["a"])}, "cannot be crossed with itself"),
        (lambda: {"a": aggregate(), "b": aggregate(cross=["c"])}, r"with 'c'.* \['a'\]"),
        (lambda: {"t": track(), "b": aggregate(cross=["t"])}, "with 't'"),
        (lambda: {"a": aggregate(), "b": aggregate(cross="a")}, "takes a list"),
        (lambda: {"a": aggregate(), "b": aggregate(name="a")}, "both be stored as a"),
        (lambda: {"a": aggregate(name="a+b:")}, "letters, digits"),
    ],
)
def test_a_bad_declaration_fails_with_its_class(members, message):
    with pytest.raises(DeclarationError, match=message):
        type("Bad", (Tracking, Document), members())


@pytest.mark.parametrize("cross", [[("a", "a")], [("a", "c")], ("a", "b"), [("a", "b", "a")]])
def test_a_rollup_refuses_a_bad_cross(cross):
    with pytest.raises(DeclarationError, match="two different dimensions"):
        Rollup("r", dimensions={"a": "a", "b": "b"}, cross=cross)


def test_a_cross_can_be_added_to_a_class_that_exists(db):
    class Late(Tracking, Document):
        views = track()
        referrers = aggregate()

    with pytest.raises(DeclarationError, match="cannot be crossed"):
        Late.aggregate("countries", cross=["typo"])
    Late.aggregate("countries", cross=["referrers"])
    views = Late().save().views
    views(referrers="a", countries="IN").inc()
    assert views.referrers("a").countries.sum == {"IN": 1}


def test_a_renamed_aggregate_keeps_its_rows_and_pairs(story):
    class Renamed(Tracking, Document):
        meta = {"collection": "story", "aggregates": {"owner_field": "story_id"}}
        section = StringField()
        views = track()
        arrivals = aggregate(name="referrers")  # It now sorts before the other.
        lands = aggregate(name="countries", cross=["arrivals"])

    renamed = Renamed.objects.get()
    renamed.views(arrivals="bing", lands="US").inc()
    assert renamed.arrivals.keys() == ["bing", "google"]
    assert renamed.views.lands("US").arrivals.sum == {"bing": 5, "google": 2}
    assert next(renamed.views.records(per="lands"))["lands"] == "IN"
    with pytest.raises(UsageError, match=r"views.arrivals\('bing'\)"):
        _ = renamed.views(arrivals="bing").today
    renamed.views.arrivals("google").clear()
    assert sorted(collection(Story, "_aggregates").distinct("ns")) == [
        "countries",
        "countries+referrers:US",
        "referrers",
    ]


def test_a_merge_refuses_one_attribute_with_two_stored_names(story):
    class Other(Tracking, Document):
        views = track()
        referrers = aggregate(name="sources")

    other = Other().save()
    with pytest.raises(UsageError, match="stored under different names"):
        other.views.merge(story.views)
    assert other.reload().views.sum == 0


def test_an_hour_of_github_crossed_equals_a_plain_count(db, real_data):
    with gzip.open(real_data / "github-events.jsonl.gz") as lines:
        events = list(map(json.loads, lines))
    dimensions = {"langs": "repository.language", "types": "type"}
    github = Rollup("github", time="created_at", dimensions=dimensions, cross=[("langs", "types")])
    github.record_many(events)

    by_lang, by_type = defaultdict(Counter), defaultdict(Counter)
    for event in events:
        if (lang := (event.get("repository") or {}).get("language")) is not None:
            by_lang[lang][event["type"]] += 1
            by_type[event["type"]][lang] += 1
    assert len(by_lang) > 30
    assert {lang: github.langs(lang).types.sum for lang in github.langs.sum} == by_lang
    for type_ in github.types.sum:
        assert github.types(type_).langs.sum == by_type[type_]

"""Events from browsers."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug.test import Client

from mongoengine_tracking import DeclarationError, flush
from mongoengine_tracking.events import Rollup, Tail
from mongoengine_tracking.web import collector
from tests.support.helpers import NOW

CLICK = {"type": "click", "eventId": "buy"}
ROLLUP = Rollup("web", time="data.at", dimensions={"ids": "eventId", "plans": "data.plan"})


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def tail(db):
    return Tail("web", size=5)


@pytest.fixture
def post(tail):
    def send(body, path="/events", method="POST", request=None, **limits):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        app = collector(ROLLUP, {"click", "view"}, tail, **limits)
        # As `sendBeacon` sends a string.
        options = {"data": data, "content_type": "text/plain;charset=UTF-8", **(request or {})}
        return Client(app).open(path, method=method, **options)

    return send


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


def test_events_are_recorded_at_the_servers_time(post, tail):
    forged = {**CLICK, "data": {"at": "2001-01-01", "plan": "$pro.1", "$where": [1.5, None]}}
    assert post(forged).json == {"recorded": 1}
    assert post([CLICK, {"type": "view", "eventId": 7}], path="").status_code == 202
    assert (ROLLUP.total.today, ROLLUP.ids.today) == (3, {"7": 1, "buy": 2})
    assert ROLLUP.plans.today == {"$pro.1": 1}
    assert tail.last()[0] == {"time": NOW.replace(tzinfo=None), **forged}


def test_the_limits_themselves_are_allowed(post):
    largest = {**CLICK, "eventId": "x" * 256, "data": nested(20)}
    body = json.dumps([largest] * 100).encode().ljust(65_536)
    assert post(body).json == {"recorded": 100}


@pytest.mark.parametrize(
    ("bad", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        (b"\xff", 400, "not JSON"),
        (b" " * 65_537, 413, "65536 bytes"),
        (b"[" * 60_000, 422, "nested"),
        (b'{"type": "click", "eventId": "a", "data": {"n": NaN}}', 422, "finite"),
        ([CLICK] * 101, 413, "100 events"),
        ([CLICK, 5], 422, "Event 2 must be an object"),
        ([CLICK, {**CLICK, "time": 1}], 422, "type, eventId and data"),
        ([CLICK, {**CLICK, "type": "other"}], 422, "must be one of"),
        ([CLICK, {"type": "click"}], 422, "needs an eventId"),
        ([CLICK, {**CLICK, "eventId": {"$gt": ""}}], 422, "needs an eventId"),
        ([CLICK, {**CLICK, "eventId": "x" * 257}], 422, "256 characters"),
        ([CLICK, {**CLICK, "eventId": "\ud800"}], 422, "surrogate"),
        ([CLICK, {**CLICK, "data": []}], 422, "must be an object"),
        ([CLICK, {**CLICK, "data": nested(21)}], 422, "20 levels"),
        ([CLICK, {**CLICK, "data": {"\0": 1}}], 422, "NUL"),
        ([CLICK, {**CLICK, "data": {"n": 2**63}}], 422, "64 bits"),
        ([CLICK, {**CLICK, "data": {"plan": "x" * 257}}], 422, "256 characters"),
        ([CLICK, {**CLICK, "data": {"plan": "x" * 9000}}], 422, "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_without_a_command(post, commands, bad, status, cause):
    with commands() as sent:
        response = post(bad)
    assert (response.status_code, sent) == (status, [])
    assert cause in response.json["error"]


def test_a_body_of_unknown_length_is_cut_off(post):
    stream = io.BytesIO(json.dumps(CLICK).encode().ljust(10**6))
    chunked = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"}
    response = post(None, request={"input_stream": stream, "environ_overrides": chunked})
    assert (response.status_code, stream.tell()) == (413, 65_537)


def test_strangers_cannot_fill_the_database(post):
    def send(*ids):
        return post([{**CLICK, "eventId": each} for each in ids], max_ids=3)

    assert send("a", "b").status_code == 202
    assert "limit of 3 distinct ids" in send("a", "c", "d").json["error"]
    assert [send(each).status_code for each in "cda"] == [202, 422, 202]
    assert ROLLUP.ids.today == {"a": 2, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("headers", "status", "cors"),
    [
        ({"Origin": "http://localhost"}, 202, None),
        ({"Origin": "https://behind.proxy.example", "Sec-Fetch-Site": "same-origin"}, 202, None),
        ({"Origin": "https://friend.example"}, 202, "https://friend.example"),
        ({"Origin": "https://stranger.example"}, 403, None),
        ({"Origin": "null"}, 403, None),
    ],
)
def test_other_origins_must_be_named(post, headers, status, cors):
    options = {"request": {"headers": headers}, "origins": ["https://Friend.example/"]}
    for method, success in (("OPTIONS", 200), ("POST", 202)):
        response = post(CLICK, method=method, **options)
        assert response.status_code == (success if status == 202 else status)
        assert response.headers.get("Access-Control-Allow-Origin") == cors
    assert ROLLUP.total.sum == (status == 202)


def test_other_paths_and_methods(post):
    assert (post(CLICK, "/other").status_code, post(CLICK, method="GET").status_code) == (404, 405)


@pytest.mark.parametrize("options", [{"types": "click"}, {"types": {"a"}, "origins": ["*"]}])
def test_a_mistaken_collector_is_refused(options):
    with pytest.raises(DeclarationError):
        collector(ROLLUP, **options)


def test_with_the_database_away_nothing_is_recorded(proxy, post):
    proxy.go_away()
    assert post([CLICK, CLICK]).status_code == 503
    proxy.come_back()
    assert ROLLUP.total.sum == 0


def test_a_refused_row_does_not_invite_a_second_count(post, db):
    post(CLICK)
    db.rollups_aggregates.update_one({}, {"$set": {"total_data": None}})
    assert (post(CLICK).status_code, ROLLUP.total.sum) == (202, 2)


def test_a_failure_part_way_is_completed_and_not_reported_as_one(proxy, post):
    proxy.fail("rollups_aggregates", "request", "reply")
    assert post([CLICK, CLICK]).status_code == 202
    flush()
    assert ROLLUP.total.sum == ROLLUP.ids("buy").sum == 2


text = st.text(st.characters() | st.sampled_from("\0\ud800$."), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            text | st.sampled_from(["plan", "$ref", "$id", "$db", "_id"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
events = st.just(CLICK) | st.fixed_dictionaries(
    {"type": st.just("click") | values, "eventId": text | values}, optional={"data": values}
)


@settings(max_examples=300)
@given(body=st.binary(max_size=20) | values | events | st.lists(events, max_size=4))
def test_any_body_is_recorded_whole_or_refused(post, tail, body):
    before = ROLLUP.total.sum
    response = post(body)
    assert response.status_code in (202, 400, 413, 422)
    recorded = response.json.get("recorded", 0)
    assert ROLLUP.total.sum == before + recorded
    if recorded:
        sent = body if isinstance(body, list) else [body]
        assert [entry["eventId"] for entry in tail.last(recorded)] == [e["eventId"] for e in sent]

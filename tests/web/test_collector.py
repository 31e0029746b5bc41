"""Events from browsers."""

import io
import json
import threading
import time
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.test import Client

from mongoengine_tracking import DeclarationError, flush, web
from mongoengine_tracking.events import LiveCounter, Rollup, Tail, _batch
from mongoengine_tracking.web import collector
from tests.support.helpers import NOW, race
from tests.support.models import Page

CLICK = {"type": "click", "eventId": "buy"}
ROLLUP = Rollup("web", time="data.at", dimensions={"ids": "eventId", "plans": "data.plan"})
PLAIN = Rollup("plain")


@pytest.fixture(scope="module")
def server(own_server):
    return own_server


@pytest.fixture
def tail(db):
    return Tail("web", size=5)


@pytest.fixture
def post(tail):
    def send(body, path="/events", method="POST", request=None, rollup=ROLLUP, **limits):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        app = collector(rollup, {"click", "view"}, tail, **limits)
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


def test_a_scope_of_a_tail_can_take_the_events(tail):
    Client(collector(PLAIN, {"click"}, tail.scoped("a"))).post("/", json=CLICK)
    assert [entry["eventId"] for entry in tail.scoped("a").last()] == ["buy"]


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
        ([CLICK, {**CLICK, "eventId": "\ud800"}], 422, "surrogate"),
        ([CLICK, {**CLICK, "data": []}], 422, "must be an object"),
        ([CLICK, {**CLICK, "data": nested(21)}], 422, "20 levels"),
        ([CLICK, {**CLICK, "data": {"\0": 1}}], 422, "NUL"),
        ([CLICK, {**CLICK, "data": {"n": 2**63}}], 422, "64 bits"),
        ([CLICK, {**CLICK, "data": {"plan": [["a"]]}}], 422, "wrong kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_without_a_command(post, commands, bad, status, cause):
    with commands() as sent:
        response = post(bad)
    assert (response.status_code, sent) == (status, [])
    assert cause in response.json["error"]


@pytest.mark.parametrize(
    ("plan", "keys"),
    [
        ("x" * 256, ["x" * 256]),
        ("x" * 259, ["(other)"]),
        ("x" * 9000, ["(other)"]),
        (["a", "x" * 257, "y" * 257], ["a", "(other)"]),
        (list(range(20)) * 2, list(map(str, range(20)))),
        (list(range(25)), [*map(str, range(20)), "(other)"]),
    ],
    ids=["the longest", "too long", "too long for any key", "in a list", "the most", "too many"],
)
def test_a_key_past_a_limit_does_not_lose_its_event(post, plan, keys):
    assert post({**CLICK, "data": {"plan": plan}}).json == {"recorded": 1}
    assert (ROLLUP.total.today, ROLLUP.ids.today) == (1, {"buy": 1})
    assert ROLLUP.plans.today == dict.fromkeys(keys, 1)


def test_an_id_that_is_too_long_does_not_lose_its_event(post):
    assert post({**CLICK, "eventId": "x" * 257, "data": {"plan": "a"}}).json == {"recorded": 1}
    assert (ROLLUP.ids.today, ROLLUP.plans.today) == ({"(other)": 1}, {"a": 1})


@pytest.mark.parametrize(
    ("declare", "remedy"),
    [
        (lambda: collector(Page.visits, types={"view"}), "counts in a Rollup"),
        (lambda: collector(PLAIN, {"view"}, "clicks"), "must be a Tail"),
        (lambda: web.LiveStats(print, PLAIN), "counts in a LiveCounter"),
        (lambda: LiveCounter("a", buffer_seconds=0), "must be above 0"),
        (lambda: LiveCounter("a", buffer_seconds=None), "must be above 0"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_request(declare, remedy):
    with pytest.raises(DeclarationError, match=remedy):
        declare()


def test_a_body_of_unknown_length_is_cut_off(post):
    stream = io.BytesIO(json.dumps(CLICK).encode().ljust(10**6))
    chunked = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"}
    response = post(None, request={"input_stream": stream, "environ_overrides": chunked})
    assert (response.status_code, stream.tell()) == (413, 65_537)


def test_strangers_cannot_fill_the_database(post):
    def send(*ids):
        return post([{**CLICK, "eventId": each} for each in ids], max_ids=3)

    assert send("a", "b").status_code == 202
    assert send("a", "c", "d", "c").json == {"recorded": 4}
    assert [send(each).status_code for each in "cea"] == [202, 202, 202]
    assert ROLLUP.ids.today == {"(other)": 2, "a": 3, "b": 1, "c": 3}
    assert ROLLUP.total.today == 9

    ROLLUP.ids("b").clear()
    send("e", "f")
    assert ROLLUP.ids.today == {"(other)": 3, "a": 3, "c": 3, "e": 1}


def test_each_key_of_a_list_counts_and_takes_room(post):
    plans = ["a", "b", "a", "c", "d"]
    assert post({**CLICK, "data": {"plan": plans}}, max_ids=2).json == {"recorded": 1}
    assert (ROLLUP.total.today, ROLLUP.plans.today) == (1, {"(other)": 1, "a": 1, "b": 1})


def test_a_client_past_its_rate_is_told_when_to_come_back(db, clock):
    client = Client(collector(PLAIN, {"click"}, max_rate=5))

    def send(count, route="10.0.0.1"):
        return client.post("/", json=[CLICK] * count, headers={"X-Forwarded-For": route})

    assert send(3).status_code == 202
    clock(NOW + timedelta(seconds=20))
    refused = send(3, "10.9.9.9, 10.0.0.1")  # Only the last address is the proxy's word.
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "40")
    assert [send(2).status_code, send(1).status_code] == [202, 429]
    assert [send(5, "10.0.0.2").status_code, send(6, "10.0.0.3").status_code] == [202, 413]
    clock(NOW + timedelta(seconds=60))
    assert (send(5).status_code, PLAIN.total.sum) == (202, 15)


def statuses(app, remote_addr, forwarded):
    """Post once with each value of X-Forwarded-For, over a connection from `remote_addr`."""
    client, environ = Client(app), {"REMOTE_ADDR": remote_addr}
    return [
        client.post(
            "/", json=CLICK, headers={"X-Forwarded-For": value}, environ_base=environ
        ).status_code
        for value in forwarded
    ]


@pytest.mark.parametrize(
    ("spellings", "another"),
    [
        ([f"192.0.2.7:5000{n}" for n in range(4)], "192.0.2.8:50000"),
        ([f"[2001:db8::1]:5000{n}" for n in range(4)], "[2001:db8:1::1]:50000"),
        (
            ["192.0.2.7", "::ffff:192.0.2.7", "[::ffff:c000:207]:1", "x,192.0.2.7"],
            "::ffff:192.0.2.8",
        ),
        (["2001:db8::1", "[2001:DB8:0::1]", "2001:db8::2", "2001:db8::a:b:c:d"], "2001:db8:0:1::1"),
        (["unknown", "hidden", "192.0.2.7, a", "192.0.2.7, b"], "192.0.2.7"),
    ],
    ids=["IPv4 ports", "IPv6 ports", "IPv4 as IPv6", "one IPv6 network", "no address"],
)
@pytest.mark.parametrize("wrap", [lambda app: app, ProxyFix], ids=["bare", "ProxyFix"])
def test_one_client_has_one_allowance_however_it_is_spelled(db, wrap, spellings, another):
    app = wrap(collector(PLAIN, {"click"}, max_rate=2))
    assert statuses(app, "10.0.0.1", [*spellings, another]) == [202, 202, 429, 429, 202]


@pytest.mark.parametrize(
    "proxy_address",
    [
        "127.0.0.1",
        "::1",
        "::ffff:10.0.0.1",
        "172.17.0.1",
        "100.64.0.2",
        "fd00::1",
        "fe80::1%eth0",
        "",
    ],
)
def test_a_proxy_on_a_private_address_is_believed(db, caplog, proxy_address):
    app = collector(PLAIN, {"click"}, max_rate=1)
    visitors = ["192.0.2.1", "192.0.2.2", "192.0.2.1"]
    assert (statuses(app, proxy_address, visitors), caplog.messages) == ([202, 202, 429], [])


@pytest.mark.parametrize("remote_addr", ["203.0.113.9", "::ffff:203.0.113.9", "2001:db8::9"])
def test_without_a_proxy_a_client_cannot_rename_itself(db, caplog, remote_addr):
    app = collector(PLAIN, {"click"}, max_rate=2)
    assert statuses(app, remote_addr, [f"192.0.2.{n}" for n in range(4)]) == [202, 202, 429, 429]
    assert statuses(app, "203.0.113.10", ["192.0.2.1"]) == [202]
    (logged,) = caplog.messages
    assert "ProxyFix" in logged
    assert "client=" in logged


def test_a_header_that_the_server_has_already_applied_is_not_logged(db, caplog):
    app = collector(PLAIN, {"click"})
    assert (statuses(app, "203.0.113.9", ["203.0.113.9"]), caplog.messages) == ([202], [])


@pytest.mark.parametrize("network", ["192.0.2", "10.1.1"], ids=["public", "intranet"])
def test_behind_two_proxies_each_visitor_has_an_allowance(db, caplog, network):
    app = ProxyFix(collector(PLAIN, {"click"}, max_rate=1), x_for=2)
    routes = [f"{network}.{n}, 198.51.100.1" for n in range(50)]
    assert statuses(app, "10.0.0.1", routes) == [202] * 50
    assert statuses(app, "10.0.0.1", [f"192.0.2.99, {routes[0]}"]) == [429]
    assert caplog.messages == []


def test_a_proxy_fix_that_leaves_the_address_alone_changes_nothing(db):
    app = ProxyFix(collector(PLAIN, {"click"}, max_rate=1), x_for=0)
    assert statuses(app, "10.0.0.1", ["192.0.2.1", "192.0.2.2", "192.0.2.1"]) == [202, 202, 429]


def test_a_function_names_the_client_or_leaves_it_to_the_address(db):
    app = collector(PLAIN, {"click"}, max_rate=1, client=lambda request: request.remote_user)

    def send(user, address):
        environ = {"REMOTE_USER": user, "REMOTE_ADDR": address}
        return Client(app).post("/", json=CLICK, environ_base=environ).status_code

    assert [send("ann", "192.0.2.1"), send("bob", "192.0.2.1")] == [202, 202]
    assert send("ann", "192.0.2.2") == 429
    assert [send(None, f"192.0.2.{n}") for n in (1, 2, 1)] == [202, 202, 429]


def test_making_a_collector_starts_no_thread_for_a_server_to_fork(monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    collector(PLAIN, {"click"})
    assert started == []


@pytest.mark.parametrize(("options", "last"), [({}, 429), ({"max_rate": None}, 202)])
def test_the_default_rate_is_6000_events_a_minute(db, options, last):
    client = Client(collector(PLAIN, {"click"}, max_events=1000, **options))
    answers = [client.post("/", json=[CLICK] * count).status_code for count in [1000] * 6 + [1]]
    assert answers == [202] * 6 + [last]


def test_an_ignored_post_is_accepted_without_a_command(post, commands):
    def send(agent):
        return post(CLICK, request={"headers": {"User-Agent": agent}}, ignore=web.is_crawler)

    with commands() as sent:
        response = send("Googlebot/2.1")
    assert (response.status_code, response.json, sent) == (202, {"recorded": 0}, [])
    assert send("Mozilla/5.0 Firefox/140.0").json == {"recorded": 1}


@pytest.mark.parametrize(
    ("headers", "status", "cors"),
    [
        ({"Origin": "http://localhost"}, 202, None),
        ({"Origin": "https://behind.proxy.example", "Sec-Fetch-Site": "same-origin"}, 202, None),
        ({"Origin": "http://site.example", "X-Forwarded-Host": "site.example, inner"}, 202, None),
        ({"Origin": "https://site.example", "X-Forwarded-Host": "Site.example:443"}, 202, None),
        ({"Origin": "http://site.example:81", "Forwarded": 'host="site.example:81"'}, 202, None),
        ({"Origin": "http://site.example:81", "X-Forwarded-Host": "site.example"}, 403, None),
        ({"Origin": "https://port.example"}, 202, "https://port.example"),
        ({"Origin": "https://friend.example"}, 202, "https://friend.example"),
        ({"Origin": "https://stranger.example"}, 403, None),
        ({"Origin": "null"}, 403, None),
    ],
)
def test_other_origins_must_be_named(post, headers, status, cors):
    origins = ["https://Friend.example/", "https://port.example:443"]
    options = {"request": {"headers": headers}, "origins": origins}
    for method, success in (("OPTIONS", 200), ("POST", 202)):
        response = post(CLICK, method=method, **options)
        assert response.status_code == (success if status == 202 else status)
        assert response.headers.get("Access-Control-Allow-Origin") == cors
    assert ROLLUP.total.sum == (status == 202)


def test_a_refused_origin_is_logged_once_with_its_remedy(caplog):
    client = Client(collector(ROLLUP, {"click"}))
    for _ in range(3):
        client.post("/", json=CLICK, headers={"Origin": "http://site.example"})
    (logged,) = caplog.messages
    assert "add 'http://site.example' to collector(origins=" in logged
    for n in range(100):
        client.post("/", json=CLICK, headers={"Origin": f"http://{n}.example"})
    assert len(caplog.messages) == 20


@pytest.mark.parametrize(
    "origin",
    [
        "example.com",
        "https://",
        "https://*.example.com",
        "https://example.com/shop",
        "https://example.com?a",
        "https://ann@example.com",
        "https://example.com:99999",
        "https://bücher.example",
        " https://example.com",
    ],
)
def test_an_origin_that_could_never_match_is_refused(origin):
    with pytest.raises(DeclarationError, match="No browser sends"):
        collector(ROLLUP, {"click"}, origins={origin})


def test_other_paths_and_methods(post):
    assert (post(CLICK, "/other").status_code, post(CLICK, method="GET").status_code) == (404, 405)


@pytest.mark.parametrize(
    "options",
    [
        {"types": "click"},
        {"types": {"a"}, "origins": ["*"]},
        {"types": {"a"}, "ignore": True},
        {"types": {"a"}, "client": "X-Real-IP"},
    ],
)
def test_a_mistaken_collector_is_refused(options):
    with pytest.raises(DeclarationError):
        collector(ROLLUP, **options)


@pytest.mark.parametrize("rollup", [ROLLUP, PLAIN], ids=["dimensions", "none"])
def test_with_the_database_away_nothing_is_recorded(proxy, post, rollup):
    proxy.go_away()
    assert post([CLICK, CLICK], rollup=rollup).status_code == 503
    proxy.come_back()
    assert rollup.total.sum == 0


@pytest.mark.parametrize("waiting", [0, 1], ids=["empty buffer", "earlier writes"])
def test_four_posts_to_an_absent_database_are_answered_within_five_seconds(patient, post, waiting):
    rollup = Rollup("web", dimensions={"ids": "eventId"}, buffer_seconds=3600)
    assert post(CLICK, rollup=rollup).status_code == 202
    patient.go_away()
    for _ in range(waiting):
        rollup.record(CLICK)
    began = time.monotonic()
    assert race(4, lambda _: post(CLICK, rollup=rollup).status_code) == [503] * 4
    assert time.monotonic() - began < 5
    patient.come_back()
    assert rollup.total.sum == rollup.ids("buy").sum == 1 + waiting


def test_a_write_in_doubt_is_accepted_soon_and_counted_once(patient, post, monkeypatch):
    post(CLICK)
    fold = _batch._fold_excess

    def then_go_away(ref, dimension, *rest):
        fold(ref, dimension, *rest)
        if dimension == "plans":
            patient.go_away()

    monkeypatch.setattr(_batch, "_fold_excess", then_go_away)
    began = time.monotonic()
    assert post(CLICK).json == {"recorded": 1}
    assert time.monotonic() - began < 5
    patient.come_back()
    assert ROLLUP.total.sum == ROLLUP.ids("buy").sum == 2


@pytest.mark.parametrize("rollup", [ROLLUP, PLAIN], ids=["dimensions", "none"])
def test_a_corrupt_rollup_accepts_nothing(post, db, tail, rollup):
    db.rollups.insert_one({"_id": rollup.name, "total_data": None})
    assert race(4, lambda _: post(CLICK, rollup=rollup).status_code) == [503] * 4
    db.rollups.delete_many({})
    assert (rollup.total.sum, db.rollups_aggregates.count_documents({}), tail.last()) == (0, 0, [])


@pytest.mark.mongod("has no fail points")
def test_a_server_that_reads_but_cannot_write_stops_the_202s(post, db):
    def fail_updates(mode):
        data = {"failCommands": ["update"], "errorCode": 14031}  # OutOfDiskSpace
        db.client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)

    fail_updates("alwaysOn")
    try:
        assert [post(CLICK).status_code for _ in range(3)] == [202, 503, 503]
    finally:
        fail_updates("off")
    assert ROLLUP.total.sum == ROLLUP.ids("buy").sum == 1


def test_racing_posts_all_count(post):
    assert race(4, lambda _: [post(CLICK).status_code for _ in range(10)]) == [[202] * 10] * 4
    assert ROLLUP.total.sum == ROLLUP.ids("buy").sum == 40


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

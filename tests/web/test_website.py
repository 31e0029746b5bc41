"""`Website.count`: the keys of a view, who a visitor is, and the application's own documents."""

import asyncio
from datetime import date

import flask
import pytest
import starlette.requests
from mongoengine import Document, EmbeddedDocument, EmbeddedDocumentField
from werkzeug import Request

from mongoengine_tracking import (
    DeclarationError,
    InputError,
    NotSavedError,
    Tracking,
    UsageError,
    buffered,
    flush,
    track,
)
from mongoengine_tracking.web import Website
from tests.support import access_log
from tests.support.helpers import ago, everything
from tests.web.website_support import CHROME, FIREFOX, SECRET, Essay, beacon, get, keys, website

WEBKIT = "AppleWebKit/605.1.15 (KHTML, like Gecko)"
MAC = f"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {WEBKIT} Version/18.5 Safari/605.1.15"
IPHONE = f"Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) {WEBKIT}"
ANDROID = CHROME.replace("X11; Linux x86_64", "Linux; Android 10; K")


@pytest.fixture
def site(db):
    return website()


def test_a_view_counts_once_everywhere_and_sends_no_command(site, commands):
    essay = Essay().save()
    request = get("/a?utm_campaign=Spring", Referer="https://www.Google.com/search?q=x")
    with commands() as sent:
        assert site.count(request, essay.views, essay.readers) is True
    assert (sent, essay.views.today) == ([], 1)
    expected = {"pages": "/a", "referrers": "google.com", "campaigns": "Spring"}
    expected |= {"countries": "(unknown)", "devices": "desktop", "browsers": "Firefox"}
    assert keys(site.views) == keys(site.visitors) == expected
    assert (site.views.today, site.visitors.today, site.live.last_minutes(5).sum) == (1, 1, 1)
    assert site.visitors.pages("/a").referrers.today == {"google.com": 1}
    assert essay.views.referrers.today == essay.readers.referrers.today == {"google.com": 1}
    essay.delete()
    assert (site.views.today, site.visitors.pages.today) == (1, {"/a": 1})


@pytest.mark.parametrize(
    ("url", "referrer", "key"),
    [
        ("/", "", "(direct)"),
        ("/", "https://WWW.News.example:8443/a?b#c", "news.example"),
        ("/", "android-app://com.google.android.gm/", "com.google.android.gm"),
        ("/", "https://blog.example.com/", "blog.example.com"),
        ("/", "http://[not a host", "(direct)"),
        ("/", "https://www.example.com/a", None),
        ("/", "http://localhost:5000/a", None),
        ("/", "https://shop.example.com/", None),
        ("/?utm_source=+News%20Letter&ref=b", "https://mail.example/", "news letter"),
        ("/?utm_source=&ref=WWW.Hunt.example", "https://example.com/", "hunt.example"),
        ("/?ref=www.", "", "(direct)"),
        ("/?ref=https://www.r.example/a%3Ftoken=1", "", "r.example"),
        ("/?ref=r.example%3Ftoken=1", "", "r.example"),
        ("/?ref=%FF%00", "", "\ufffd\0"),
    ],
)
def test_the_referrer(db, url, referrer, key):
    site = website(origins={"https://shop.example.com"})
    site.count(get(url, Referer=referrer))
    assert (site.views.today, keys(site.views).get("referrers")) == (1, key)


@pytest.mark.parametrize(
    ("agent", "touch", "device", "browser"),
    [
        (CHROME, "true", "desktop", "Chrome"),
        (f"{CHROME} Edg/140.0.0.0", "false", "desktop", "Edge"),
        (MAC, "false", "desktop", "Safari"),
        (MAC, "true", "tablet", "Safari"),
        (f"{IPHONE} Version/18.5 Mobile/15E148 Safari/604.1", "true", "mobile", "Safari"),
        (f"{IPHONE} CriOS/140.0.7339.1 Mobile/15E148 Safari/604.1", "true", "mobile", "Chrome"),
        (f"{IPHONE} FxiOS/140.0 Mobile/15E148 Safari/604.1", "true", "mobile", "Firefox"),
        (ANDROID.replace("Safari", "Mobile Safari"), "true", "mobile", "Chrome"),
        (ANDROID, "true", "tablet", "Chrome"),
        ("My app 192.0.2.1/1.0 CFNetwork/1410 Darwin/22.6.0", "", "(unknown)", "(unknown)"),
        ("", "", "(unknown)", "(unknown)"),
        ("Mozilla/5.0 " + "é" * 60_000, "", "(unknown)", "(unknown)"),
    ],
    ids=range(12),
)
def test_the_device_and_the_browser(site, agent, touch, device, browser):
    beacon(site, agent=agent, touch=touch)
    assert (site.views.devices.today, site.views.browsers.today) == ({device: 1}, {browser: 1})


def test_a_time_zone_gives_the_country(site):
    zones = {"Europe/Madrid": "ES", "Asia/Calcutta": "IN", "Asia/Saigon": "VN", "Europe/Kiev": "UA"}
    zones |= {"Asia/Katmandu": "NP", "America/Buenos_Aires": "AR", "Europe/Oslo": "NO"}
    zones |= {"Africa/Asmera": "ER", "Pacific/Truk": "FM", "America/Coral_Harbour": "CA"}
    zones |= dict.fromkeys(["UTC", "Etc/GMT+5", "CET", "undefined"], "(unknown)")
    for zone in zones:
        beacon(site, f"/{zone}", zone=zone)
    counted = site.views.countries.today
    assert counted == {code: list(zones.values()).count(code) for code in zones.values()}


@pytest.mark.parametrize(("header", "key"), [(" de", "DE"), ("XK", "XK"), ("XX", "IN"), ("", "IN")])
def test_the_applications_country_comes_before_the_time_zone(db, header, key):
    site = website(country=lambda request: request.headers.get("CF-IPCountry"))
    beacon(site, zone="Asia/Kolkata", headers={"CF-IPCountry": header})
    assert site.views.countries.today == {key: 1}


def test_a_key_that_is_given_replaces_the_computed_key_and_a_long_key_is_cut(site):
    site.count(get("/" + "é" * 9000), countries="IN", browsers=None, campaigns="c" * 9000)
    found = keys(site.views)
    assert (found["pages"], found["campaigns"]) == ("/" + "é" * 499, "c" * 500)
    assert (found["countries"], "browsers" in found) == ("IN", False)


def test_every_framework_and_the_script_agree_on_a_view(site, django_settings):
    from django.core.handlers.asgi import ASGIRequest
    from django.test import RequestFactory

    path, query, referrer = "/caf%C3%A9/a%20b+c%2541", "utm_campaign=%C3%A9+1", "https://r.example/"
    headers = {"User-Agent": FIREFOX, "Referer": referrer, "Host": "localhost"}
    remote = {"REMOTE_ADDR": "198.51.100.7"}
    scope = {
        "type": "http",
        "method": "GET",
        "path": "/café/a b+c%41",
        "client": ("198.51.100.7", 1),
    }
    scope["query_string"] = query.encode()
    scope["headers"] = [(name.lower().encode(), value.encode()) for name, value in headers.items()]

    async def count_in_an_event_loop():
        site.count(starlette.requests.Request(scope))

    with flask.Flask("a").test_request_context(
        f"{path}?{query}", headers=headers, environ_base=remote
    ):
        site.count(flask.request)
    site.count(RequestFactory().get(f"{path}?{query}", headers=headers, **remote))
    site.count(ASGIRequest(scope, None))
    asyncio.run(count_in_an_event_loop())
    beacon(site, path, query=query, referrer=referrer)
    assert (site.views.today, site.visitors.today) == (5, 1)
    found = keys(site.views)
    assert (found["pages"], found["campaigns"]) == ("/café/a b+c%41", "é 1")


@pytest.mark.parametrize(
    "options",
    [
        {"agent": "Googlebot/2.1"},
        {"Sec_Purpose": "prefetch;prerender"},
        {"method": "HEAD"},
        {"X_Admin": "yes"},
    ],
)
@pytest.mark.parametrize("goal", [None, "signup"])
def test_what_is_no_visit_counts_nothing(db, options, goal):
    site = website(ignore=lambda request: request.headers.get("X-Admin"))
    assert site.count(get(**options), goal=goal) is False
    flush()
    assert everything(db) == {}


def test_a_goal_counts_from_a_post_and_is_no_view(site):
    essay, request = Essay().save(), get("/join?utm_campaign=spring", method="POST")
    assert (site.count(request), site.count(request, essay.views, goal="signup")) == (False, True)
    assert site.goal("signup").campaigns.top(5, days=30) == [("spring", 1)]
    assert site.goal("signup").pages("/join").referrers.today == {"(direct)": 1}
    assert (site.views.sum, site.visitors.distinct, site.live.last_minutes().sum) == (0, 0, 0)
    assert essay.reload().views.today == 1


def test_a_visitor_is_an_address_and_an_agent_on_one_local_day(db, clock):
    site = website(timezone="Asia/Kolkata")
    clock("2025-06-15 18:29")
    for request in (get(), get("/b"), get(address="::ffff:198.51.100.7"), get(agent=CHROME)):
        site.count(request)
    site.count(get(address="198.51.100.8"))
    clock("2025-06-15 18:30")
    site.count(get())
    days = site.visitors.last_days(2)
    assert (days, days.distinct, site.views.last_days(2)) == ([3, 1], 4, [5, 1])


def test_a_visitor_is_the_same_through_any_proxies(site):
    site.count(get())
    site.count(get(address="127.0.0.1", X_Forwarded_For="198.51.100.7, 203.0.113.1"))
    site.count(get(address="203.0.113.2", X_Forwarded_For="198.51.100.7:50001"))
    site.count(get(X_Forwarded_For="unknown"))
    assert site.visitors.today == 1
    site.count(get(address="203.0.113.2", X_Forwarded_For="198.51.100.8"))
    assert site.visitors.today == 2


def test_each_site_and_secret_has_its_own_hash_of_a_visitor(db):
    essay = Essay().save()
    for site in (website(), website(), website("other.example"), website(secret=SECRET * 2)):
        site.count(get(), essay.readers)
    assert essay.readers.today == 3


def test_a_named_visitor_is_the_same_on_every_day(db):
    site = website(visitor=lambda request: request.headers.get("User"))
    for days_ago in (1, 0):
        for request in (get(User="7"), get(User="7", agent=CHROME), get(), get(User="")):
            site.count(request, at=ago(days_ago))
    assert (site.visitors.last_days(2), site.visitors.distinct) == ([2, 2], 3)
    assert site.live.last_minutes().sum == 0


@pytest.mark.parametrize("option", ["ignore", "country", "visitor"])
def test_a_function_that_fails_breaks_no_page_but_stops_an_import(db, caplog, option):
    def look_up(request):
        raise LookupError(f"{request.remote_addr} is not in the database")

    site = website(**{option: look_up})
    assert [site.count(get()) for _ in range(3)] == [True] * 3
    assert caplog.messages == [
        f"example.com: The function for {option}= failed with LookupError. "
        "Times since the last log: 1."
    ]
    with pytest.raises(LookupError), buffered():
        site.count(get())
    assert (site.views.today, site.visitors.today) == (3, 1)


def test_any_counter_of_the_application_can_count(site):
    class Note(Tracking, EmbeddedDocument):
        views = track()

    class Binder(Tracking, Document):
        note = EmbeddedDocumentField(Note)
        earnings = track(decimal=True, timezone="Asia/Tokyo")

    binder, essay = Binder(note=Note()).save(), Essay().save()
    trackers = binder.note.views, binder.earnings, Essay.readers.of(essay.pk)
    site.count(get(), *trackers, essay.views(topics="rain"), at="2025-06-14 23:30")
    assert (binder.reload().note.views.yesterday, binder.earnings.today) == (1, 1)
    assert (essay.readers.yesterday, essay.views.topics.sum) == (1, {"rain": 1})
    site.count(get(), essay.views(referrers="given"))
    assert essay.views.referrers.sum == {"(direct)": 1, "given": 1}


@pytest.mark.parametrize("agent", [FIREFOX, "Googlebot/2.1"])
def test_a_mistake_in_the_call_raises_and_counts_nothing(site, agent):
    essay, request = Essay().save(), get(agent=agent)
    for arguments, options, error, message in [
        ([request], {"goal": "sign-up"}, InputError, r"no goal 'sign-up'.*\['signup'\]"),
        ([request], {"country": "IN"}, UsageError, "no breakdown 'country'.*countries"),
        ([request], {"pages": ["/a", "/b"]}, UsageError, "one key"),
        ([request], {"at": "03/04/2025"}, InputError, "either way round"),
        ([request, essay.views, essay.length], {}, UsageError, "counter or a unique count"),
        ([request, Essay.views], {}, UsageError, "of one document"),
        ([request, essay], {}, UsageError, "such as article.views"),
        ([request, Essay().views], {}, NotSavedError, "save"),
        ([essay.views], {}, UsageError, "takes the request .* first"),
        (["/a"], {}, UsageError, "takes the request .* first"),
    ]:
        with pytest.raises(error, match=message):
            site.count(*arguments, **options)
    assert (site.views.sum, site.visitors.distinct, essay.reload().views.sum) == (0, 0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secret": None}, "needs a secret"),
        ({"secret": "dev"}, "at least 16"),
        ({"domain": "example.com/blog"}, "without a path"),
        ({"domain": "*.example.com"}, "such as 'example.com'"),
        ({"domain": "a_b.example"}, "such as 'example.com'"),
        ({"domain": ""}, "such as 'example.com'"),
        ({"domain": None}, "such as 'example.com'"),
        ({"goals": "signup"}, "set of names"),
        ({"goals": {"sign up"}}, "name of a goal"),
        ({"goals": {"g" * 80}}, "90 characters"),
        ({"cross": [("pages", "cities")]}, "not a pair"),
        ({"origins": {"blog.example.com"}}, "No browser sends"),
        ({"country": "CF-IPCountry"}, "function of the request"),
        ({"buffer_seconds": None}, "buffer_seconds"),
    ],
)
def test_a_bad_declaration(options, message):
    with pytest.raises(DeclarationError, match=message):
        website(**options)


def test_a_domain_is_one_however_it_is_typed(db):
    for typed in ("Bücher.example", " https://www.bücher.example/", "xn--bcher-kva.example:8000"):
        site = Website(typed, secret=SECRET.encode())
        site.count(get())
    assert (site.domain, site.views.today, website().views.today) == ("xn--bcher-kva.example", 3, 0)
    assert SECRET not in repr(vars(site))


def test_more_pairs_another_alias_and_erasing(db):
    site = website(cross=[("countries", "pages")], alias="other")
    for path, at in (("/old", "2024-01-01"), ("/new", None)):
        for goal in (None, "signup"):
            site.count(get(path), goal=goal, at=at, countries="IN")
    site.erase(before=date(2025, 1, 1))
    for tracker in (site.views, site.visitors, site.goal("signup")):
        assert (tracker.overall(), tracker.countries("IN").pages.overall()) == (1, {"/new": 1})
    assert everything(db) == {}
    assert "/old" not in str(everything(db.client[f"{db.name}_other"]))


@pytest.mark.mongod("takes minutes over this much data")
def test_a_replay_of_a_real_log_equals_a_plain_count(db, real_data):
    site = website("semicomplete.com", timezone="Asia/Kolkata")
    with buffered():
        for line in access_log.lines(real_data):
            path, _, query = line.target.partition("?")
            request = Request.from_values(
                "/" + path.lstrip("/"),
                query_string=query,
                method=line.method,
                headers={"User-Agent": line.agent, "Referer": line.referrer},
                environ_base={"REMOTE_ADDR": line.client},
            )
            site.count(request, at=line.time)
    plain = access_log.plain_count(access_log.people(real_data), "Asia/Kolkata")
    assert 5000 < site.views.sum < 10_000
    assert dict(site.views.all_values.items()) == plain.views
    assert dict(site.visitors.all_values.items()) == plain.visitors
    assert site.visitors.distinct == pytest.approx(sum(plain.visitors.values()), rel=0.01)
    assert (site.views.pages.sum, site.views.referrers.sum) == (plain.pages, plain.referrers)

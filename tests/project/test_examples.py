"""Each example, run as its reader would run it."""

import gzip
import importlib
import re
import signal
from functools import partial
from urllib.request import Request, urlopen

import pytest

from tests.support import access_log
from tests.support.helpers import ROOT, everything, finish, start_python
from tests.support.servers import wait_until
from tests.web.website_support import FIREFOX

LOG = """\
c1 - - [17/May/2015:23:30:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "Mozilla/5.0 Firefox/27.0"
c2 - - [18/May/2015:09:00:00 +0200] "GET /a HTTP/1.1" 304 - "http://r/" "Chrome/32.0 Safari/537"

not a log line
c3 - - [31/Feb/2015:10:00:00 +0000] "GET /never HTTP/1.1" 200 5 "-" "-"
c4 - - [18/May/2015:10:00:00 +0000] "GET /b.$c HTTP/1.1" 200 5 "http://r/" "Firefox/27.0 (cut
"""


@pytest.fixture
def run(db, uri):
    return lambda name, *arguments, status=0, on=uri: finish(
        start_python(on, ROOT / "examples" / name, *arguments), status
    )


def section(output, title):
    lines = output.split(f"{title}\n")[1].split("\n\n")[0].splitlines()
    return [(int(line[:8]), line[10:]) for line in lines]


@pytest.mark.parametrize("own_uri", [True, False], ids=["MONGODB_URI", "embedded"])
def test_quickstart(run, uri, own_uri):
    if not own_uri:
        pytest.importorskip("secantus")
    output = run("quickstart.py", on=uri if own_uri else "")
    assert re.findall(r"/home in (\S+):", output) == ["America/New_York", "Asia/Kolkata"]
    assert len(re.findall(r"\d+ #+\n", output)) == 14


def test_login_lockout(run):
    assert run("login_lockout.py") == "3 of 20 racing attempts got through\n"


def test_the_usage_meter(db, monkeypatch, clock):
    monkeypatch.syspath_prepend(ROOT / "examples")
    meter = importlib.import_module("usage_meter")
    meter.Account(api_key="k", plan="free", tz="Asia/Tokyo", billing_day=17).save()
    client = meter.app.test_client()

    def translate(words, key=None):
        headers = {"X-Api-Key": "k"} | ({"Idempotency-Key": key} if key else {})
        return client.post("/translate", json={"text": "word " * words}, headers=headers)

    assert [translate(600, "a").status_code for _ in range(2)] == [200, 200]
    refused = translate(401, "b")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, str(3 * 3600))
    assert translate(400).headers["X-Quota-Remaining"] == "0"
    assert client.post("/translate", json={"text": "a"}).status_code == 401
    assert client.post("/translate", json=[], headers={"X-Api-Key": "k"}).status_code == 400
    clock("2025-06-20 00:00")
    assert client.get("/invoice", headers={"X-Api-Key": "k"}).json == {
        "from": "2025-05-17",
        "to": "2025-06-16",
        "words": 1000,
        "amount": "2.00",
    }
    account = meter.Account.objects.get()
    account.words.add(50, "2025-06-01")  # It is too late for that invoice.
    assert translate(7).status_code == 200
    account.update(billing_day=25)
    clock("2025-06-26 00:00")
    assert client.get("/invoice", headers={"X-Api-Key": "k"}).json == {
        "from": "2025-06-17",
        "to": "2025-06-24",
        "words": 57,
        "amount": "0.01",
    }


def test_the_usage_meter_does_not_refund_work_that_it_delivered(db, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    meter = importlib.import_module("usage_meter")
    account = meter.Account(api_key="k", plan="free", tz="UTC", billing_day=1).save()
    request = {"json": {"text": "a b"}, "headers": {"X-Api-Key": "k", "Idempotency-Key": "1"}}
    client = meter.app.test_client()
    client.post("/translate", **request)

    def failing_job(words):
        raise RuntimeError("The translator is down.")

    monkeypatch.setattr(meter, "run_job", failing_job)
    assert client.post("/translate", **request).json == {"text": "b a"}
    assert account.reload().words.sum == 2


def test_the_usage_meter_runs_by_itself(run):
    lines = run("usage_meter.py").splitlines()
    assert lines.pop(2) == "Warning: 800 of this month's 1,000 words are used."
    assert [line.split(": ")[1][:3] for line in lines[:5]] == ["200", "200", "502", "200", "429"]
    assert "'amount': '1.60'" in lines[5]
    assert "'words': 800" in lines[5]


def test_change_history(run):
    assert run("change_history.py") == "3 changes: {'created': 1, 'edited': 2}\n"


@pytest.mark.parametrize("name", ["access.log", "access.log.gz"])
def test_access_log(run, tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(LOG.encode()) if "gz" in name else LOG.encode())
    for _ in range(2):  # The second run starts empty too.
        output = run("import_access_log.py", tmp_path / name, "--skip-bad-lines")
    assert output.startswith("3 views counted; 2 lines could not be read, the first at line 4.")
    assert section(output, "Views") == [(1, "2015-05-17"), (2, "2015-05-18")]
    assert section(output, "Visitors") == [(1, "2015-05-17"), (2, "2015-05-18")]
    assert section(output, "Top pages") == [(2, "/a"), (1, "/b.$c")]
    assert section(output, "Top browsers") == [(2, "Firefox"), (1, "Chrome")]
    assert section(output, "Top referrers") == [(2, "r"), (1, "(direct)")]


@pytest.mark.mongod("takes minutes over this much data")
def test_a_real_access_log(run, real_data):
    options = "--zone", "America/Los_Angeles", "--domain", "www.semicomplete.com"
    output = run("import_access_log.py", real_data / "access.log.gz", *options)
    asset = r"\.(css|js|json|ico|png|jpe?g|gif|svg|woff|ttf|eot)$"
    lines = [
        line
        for line in access_log.people(real_data)
        if line.status in (200, 304) and not re.search(asset, line.path, re.IGNORECASE)
    ]
    plain = access_log.plain_count(lines, "America/Los_Angeles")
    assert section(output, "Views") == [(n, str(day)) for day, n in sorted(plain.views.items())]
    assert [n for n, _ in section(output, "Visitors")] == list(plain.visitors.values())
    assert section(output, "Top pages") == [(n, key) for key, n in plain.pages.most_common(5)]
    leaders = plain.referrers.most_common(3)
    assert section(output, "Top referrers")[:3] == [(n, key) for key, n in leaders]


def entry(path="/", client="c", status=200, referrer="-", agent="-", user="-"):
    start = f"{client} - {user} [17/May/2015:10:00:00 +0000]"
    return f'{start} "GET {path} HTTP/1.1" {status} 5 "{referrer}" "{agent}"'


@pytest.fixture
def run_on(run, tmp_path):
    """Run an example on a file of some lines."""

    def on_lines(name, lines, *options, status=0):
        (tmp_path / "input").write_text("\n".join(lines) + "\n", "utf-8", "surrogateescape")
        return run(name, tmp_path / "input", *options, status=status)

    return on_lines


@pytest.fixture
def import_log(run_on):
    return partial(run_on, "import_access_log.py")


@pytest.fixture
def import_csv(run_on):
    return partial(run_on, "temperature.py")


def test_a_page_is_a_path_that_was_served_and_is_no_asset(import_log):
    lines = [entry("/post"), entry("/post?utm_source=x"), *[entry("/gone", status=404)] * 2]
    lines += [entry("/moved", status=301), entry("/logo.PNG?v=2"), entry().replace("GET", "POST")]
    lines += [entry(status=400).replace("GET / HTTP/1.1", probe) for probe in ("-", r"\x16" * 99)]
    output = import_log(lines)
    assert section(output, "Top pages") == [(2, "/post")]
    assert section(output, "Views") == [(2, "2015-05-17")]
    assert section(output, "Top referrers") == [(1, "(direct)"), (1, "x")]


def test_a_page_is_one_however_it_is_escaped(import_log):
    paths = ["/caf%C3%A9", "/caf%c3%a9", r"/caf\xC3\xA9", r"/caf\xc3\xa9", "/café"]
    paths += ["/caf%E9", r"/caf\xe9", "/caf\udce9", "/a%3Fb", "/a%3Fb?c"]
    output = import_log([entry(path, referrer=f"http://r{path}") for path in paths])
    assert section(output, "Top pages") == [(5, "/café"), (3, "/caf\ufffd"), (2, "/a?b")]
    assert section(output, "Top referrers") == [(10, "r")]


def test_a_phone_is_a_person_and_a_tool_is_not(import_log):
    phone = (
        "Mozilla/5.0 (Linux; Android 10; CUBOT_X30) AppleWebKit/537.36 (KHTML, like Gecko) "
        "Chrome/120.0.0.0 Mobile Safari/537.36"
    )
    agents = [phone] * 3 + ["Googlebot/2.1", "curl/8.5.0", f"{phone} EdgA/120.0"]
    output = import_log([entry(agent=agent) for agent in agents])
    assert section(output, "Top browsers") == [(3, "Chrome"), (1, "Edge")]


def test_visitors_behind_two_proxies_are_told_apart(import_log):
    lines = [entry(client="10.0.0.9") + f' "203.0.113.{n}, 10.0.0.1"' for n in (1, 2, 3)]
    assert section(import_log(lines, "--format", "nginx_main"), "Visitors") == [(3, "2015-05-17")]


def test_two_requests_three_years_apart_give_a_short_report(import_log):
    output = import_log([entry(), entry().replace("2015", "2018")])
    assert section(output, "Views") == [(1, "2015-05-17"), (1, "2018-05-17")]
    assert len(output.splitlines()) < 20


def test_a_long_log_is_reported_by_month(import_log):
    days = [f"{day:02}/{month}" for month in ("Apr", "May") for day in range(1, 21)]
    output = import_log([entry().replace("17/May", day) for day in days])
    assert section(output, "Visitors") == [(20, "2015-04"), (20, "2015-05")]


@pytest.mark.parametrize("port", [":443", ""])
def test_a_log_with_virtual_hosts_needs_its_format(import_log, port):
    hosts = ["a.example"] * 50 + ["b.example"] * 30
    lines = [f"{host}{port} {entry(client=f'192.0.2.{n}')}" for n, host in enumerate(hosts)]
    assert re.search("(?s)line 1 .*--format .*vhost_combined", import_log(lines, status=1))
    output = import_log(lines, "--format", "vhost_combined")
    assert section(output, "Visitors") == [(80, "2015-05-17")]
    assert section(output, "Top pages") == [(50, "a.example/"), (30, "b.example/")]


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        ("combined", entry(user="Ann Lee")),
        ("common", entry().removesuffix(' "-" "-"')),
        ("nginx_main", entry() + ' "192.0.2.1, 192.0.2.2"'),
        ('%h %l %u %t "%r" %>s %O "%{referer}i" "%{User-agent}i" %D', entry() + " 1042"),
    ],
)
def test_other_formats_of_log(import_log, log_format, line):
    output = import_log([line], "--format", log_format)
    assert section(output, "Top pages") == [(1, "/")]


@pytest.mark.parametrize("log_format", ["caddy", "%h %t"])
def test_a_format_that_lacks_a_field_is_refused(import_log, log_format):
    assert "that has %h %t %r %>s" in import_log([entry()], "--format", log_format, status=1)


@pytest.mark.parametrize("options", [[], ["--skip-bad-lines"]], ids=["strict", "skipping"])
@pytest.mark.parametrize(
    "lines",
    [
        ['{"ts":1431856800.5,"request":{"remote_ip":"192.0.2.1","uri":"/"},"status":200}'],
        ["#Version: 1.0", "2015-05-17\t10:00:00\tLAX1\t392\t192.0.2.1\tGET\ta.example\t/\t200"],
    ],
    ids=["Caddy", "CloudFront"],
)
def test_another_kind_of_log_is_refused(import_log, lines, options):
    message = import_log(lines, *options, status=1)
    assert 'the format %h %l %u %t "%r" %>s %b' in message
    assert "one of combined, " in message


@pytest.mark.parametrize(
    "bad",
    [
        "not a log line",
        entry().replace("17/May", "31/Feb"),
        entry().replace("2015", "0015"),
        entry(r"/\x16" * 99).removesuffix(' 5 "-" "-"'),
    ],
    ids=["text", "no such day", "too early", "cut after many escapes"],
)
def test_a_bad_line_is_named_and_leaves_nothing_stored(import_log, db, bad):
    message = import_log([entry(agent="curl/8"), "", bad], status=1)
    assert re.search(rf"(?s)line 3 .*{re.escape(bad[:14])}.*--skip-bad-lines", message)
    assert everything(db) == {}


def test_temperatures(run, tmp_path):
    rows = ["Value, Timestamp", "20.5,2024-01-01 10:00", ",", ",2024-01-01 11:00", "-3,2 Jan 2024"]
    text = "\ufeff" + "\r\n".join(rows)
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert "Minimum -3.0, maximum 20.5" in run("temperature.py", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["timestamp;value", "2024-02-01 10:00;13,6"], ["--decimal", ","]),
        (["timestamp,value", '2024-02-01 10:00,"13,6"'], ["--decimal", ","]),
        (["sep=;", "Office, east wing", "", "timestamp;value", "2024-02-01 10:00;13.6"], []),
        (["timestamp\tvalue", "2024-02-01 10:00\t13.6"], []),
        (["timestamp|value", "2024-02-01 10:00|13.6"], ["--delimiter", "|"]),
        (["timestamp,value", "01.02.2024 10:00,13.6"], ["--time-format", "%d.%m.%Y %H:%M"]),
    ],
)
def test_temperatures_as_spreadsheets_save_them(import_csv, lines, options):
    assert "2024-02    13.60    13.60    13.60" in import_csv(lines, *options)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("timestamp|value", [], "--delimiter"),
        ("timestamp,value,value\n2024-01-01,1,2", [], "once each"),
        ("timestamp,value\n01/02/2024 10:00,1", [], "line 2: .*either way round.*--time-format"),
        ("timestamp,value\n2024-01-01,20,5", [], "line 2: it has 3 fields"),
        ("timestamp,value\n2024-01-01,nan", [], "line 2: 'nan' is not a number"),
        ("Office\ntimestamp,value\n2024-01-01,1\n2024-01-02,n/a", [], "line 4: 'n/a' is not a"),
        ("timestamp;value\n2024-01-01;13\n2024-01-02;13,6", [], "line 3: '13,6' .*--decimal ,"),
        (
            "timestamp;value\n2024-01-01;1.234",
            ["--decimal", ","],
            r"line 2: '1.234' .*--decimal \.",
        ),
        (
            "timestamp,value\n27.10.2024 02:30,1",
            ["--time-format", "%d.%m.%Y %H:%M", "--zone", "Europe/Berlin"],
            "line 2: Clocks in Europe/Berlin repeated",
        ),
    ],
)
def test_an_unclear_temperature_file_names_the_cause(import_csv, db, text, options, cause):
    assert re.search(cause, import_csv([text], *options, status=1))
    assert everything(db) == {}


@pytest.mark.mongod("takes minutes over this much data")
def test_real_temperatures(run, real_data):
    output = run("temperature.py", real_data / "office-temperature.csv")
    assert "Minimum 57.45840559, maximum 86.22321261" in output


def test_the_flask_site_lists_50_pages_in_one_query(db, commands, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    site = importlib.import_module("flask_site")
    site.generate_pages()
    client = site.app.test_client()
    client.head("/pages/7")
    client.get("/pages/7", headers={"Sec-Purpose": "prefetch"})
    client.get("/pages/7", headers={"User-Agent": "Googlebot/2.1"})
    assert "Visits today: 1." in client.get("/pages/7").text
    with commands() as sent:
        html = client.get("/").text
    assert (sent, html.count("<svg"), html.count("<td>1</td>")) == (["find"], 50, 1)


def test_the_website_example_needs_no_server():
    pytest.importorskip("secantus")
    process = start_python("", ROOT / "examples" / "website.py", "--port", "0")
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]

        def text_of(path, body=None):
            with urlopen(Request(url + path, body, {"User-Agent": FIREFOX})) as response:
                return response.read().decode()

        page = text_of("blog/slugs")
        token, views = re.search(r'(?s)data-count="(.*?)".*has had (\d+) views', page).groups()
        text_of("t/event", f"path=/blog/slugs&referrer=//hello.example&token={token}".encode())
        assert "hello.example" in text_of("stats/?days=1")
        wait_until(lambda: f"has had {int(views) + 1} views" in text_of("blog/slugs"), 30)
        assert all(text in text_of("stats/") for text in ("generated history", "seed-swap"))
    finally:
        process.send_signal(signal.SIGINT)
        finish(process)


def test_the_dashboard_example_needs_no_server():
    pytest.importorskip("secantus")
    process = start_python("", ROOT / "examples" / "dashboard.py", "--port", "0")
    try:
        url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        with urlopen(f"{url}events", b'{"type": "click", "eventId": "hello"}') as response:
            assert response.status == 202
        with urlopen(f"{url}stats/") as response:
            html = response.read().decode()
        assert all(text in html for text in ("generated history", "/pricing", "hello"))
    finally:
        process.send_signal(signal.SIGINT)
        finish(process)

"""Each example, run as its reader would run it."""

import gzip
import importlib
import re
import signal
from urllib.request import urlopen

import pytest

from tests.support.helpers import ROOT, finish, start_python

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
    output = run("import_access_log.py", tmp_path / name)
    assert output.startswith("3 requests counted; 2 lines could not be read, the first at line 4.")
    assert section(output, "Daily totals") == [(1, "2015-05-17"), (2, "2015-05-18")]
    assert section(output, "Top pages") == [(2, "/a"), (1, "/b.$c")]
    assert section(output, "Visitors")[-1][1] == "in all"
    assert section(output, "Top browsers") == [(2, "Firefox"), (1, "Chrome")]
    assert section(output, "Top referrers") == [(2, "http://r/")]


@pytest.mark.mongod("takes minutes over this much data")
def test_a_real_access_log(run, real_data, monkeypatch):
    output = run(
        "import_access_log.py", real_data / "access.log.gz", "--zone", "America/Los_Angeles"
    )
    assert [total for total, _ in section(output, "Daily totals")] == [2466, 2913, 2886, 1735]
    assert section(output, "Top pages")[0] == (807, "/favicon.ico")

    monkeypatch.syspath_prepend(ROOT / "examples")
    site = importlib.import_module("import_access_log").Site.objects.get()
    assert site.requests.in_zone("UTC").all_values == [1632, 2893, 2896, 2579]


def test_a_page_is_a_path_that_did_not_fail(run, tmp_path):
    line = 'c - - [17/May/2015:10:00:00 +0000] "GET {} HTTP/1.1" {} 5 "-" "-"\n'
    requests = [("/post", 200), ("/post?utm_source=x", 200), ("/gone", 404), ("/gone", 404)]
    (tmp_path / "log").write_text("".join(line.format(*request) for request in requests))
    output = run("import_access_log.py", tmp_path / "log")
    assert section(output, "Top pages") == [(2, "/post")]
    assert section(output, "Daily totals") == [(4, "2015-05-17")]


@pytest.mark.mongod("takes minutes over this much data")
def test_the_visitors_and_sizes_of_a_real_access_log(run, real_data, db):
    output = run("import_access_log.py", real_data / "access.log.gz")
    assert [n for n, _ in section(output, "Visitors")] == [
        341,
        627,
        561,
        505,
        pytest.approx(1753, rel=0.01),
    ]
    middle = [pytest.approx(size, rel=0.01) for size in (12_292, 171_717, 1_199_558)]
    assert [n for n, _ in section(output, "Response sizes")] == [35, *middle, 69_192_717]
    assert sum(slot.get("count", 0) for slot in db.example_sites_sketches.find()) == 9331


def test_temperatures(run, tmp_path):
    rows = ["Value, Timestamp", "20.5,2024-01-01 10:00", ",", ",2024-01-01 11:00", "-3,2 Jan 2024"]
    text = "\ufeff" + "\r\n".join(rows)
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert "Minimum -3.0, maximum 20.5" in run("temperature.py", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("timestamp;value\n", "--delimiter"),
        ("timestamp,value\n01/02/2024 10:00,1\n", "line 2: .*either way round"),
        ("timestamp,value\n2024-01-01,20,5\n", "line 2: it has 3 fields"),
        ("timestamp,value\n2024-01-01,nan\n", "line 2: Cannot store nan"),
    ],
)
def test_an_unclear_temperature_file_names_the_cause(run, tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    assert re.search(cause, run("temperature.py", tmp_path / "t.csv", status=1))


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


def test_the_dashboard_example_needs_no_server():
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

"""The Python in the README and the manual runs, and prints what it shows."""

import doctest
import re
import sys
import types
from datetime import timezone

import mongoengine
import pytest

import mongoengine_tracking
from mongoengine_tracking import Tracking, aggregate, events, flush, track, unique, web
from tests.conftest import forget_collections
from tests.support.helpers import ROOT, code_blocks, everything, finish, start_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTING = ROOT / "docs" / "testing.md"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_blocks(p) and p != TESTING], ids=lambda p: p.name
)
def test_a_pages_examples_run_in_order(db, uri, django_settings, monkeypatch, clock, page):
    monkeypatch.setenv("MONGODB_URI", uri)
    monkeypatch.setenv("SITE_SECRET", "a secret for the manual")
    monkeypatch.setattr(mongoengine, "connect", lambda *_, **__: None)  # Already connected.
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    try:
        for kind, code in code_blocks(page):
            if kind == "python":
                exec(compile(code, page, "exec"), vars(module))
                if "MongoDBStorage" in code:  # `limits` needs a clock that agrees with the server.
                    clock(db.command("hello")["localTime"].replace(tzinfo=timezone.utc))
            else:
                test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
                test.globs = vars(module)
                assert runner.run(test, clear_globs=False).failed == 0
    finally:
        if "windows" in vars(module):  # The metering page opens a client for `limits`.
            module.windows.storage.close()
        flush()
        db.client.drop_database(db)
        forget_collections()


def test_the_recipe_forgets_a_person_in_subclasses_and_hidden_documents(db):
    class Content(Tracking, mongoengine.Document):
        meta = {"allow_inheritance": True}
        is_hidden = mongoengine.BooleanField()
        views = track()
        members = aggregate()
        every = mongoengine.QuerySetManager()

        @mongoengine.queryset_manager
        def objects(self, queryset):
            return queryset.filter(is_hidden=False)

    class Video(Content):
        players = unique()

    for is_hidden in (False, True):
        Content(is_hidden=is_hidden).save().views(members=["member-1", "member-2"]).inc()
        Video(is_hidden=is_hidden).save().players(members=["member-1", "member-2"]).add(1)

    blocks = code_blocks(ROOT / "docs" / "deleting.md")
    [recipe] = [code for _, code in blocks if code.startswith("def forget")]
    exec(recipe, names := {"Story": Content})
    names["forget"]("member-1")
    left = str(everything(db))
    assert (left.count("member-1"), left.count("member-2")) == (0, 4)


def test_the_testing_page_works(uri, tmp_path):
    for _, code in code_blocks(TESTING):
        (tmp_path / code.split()[1]).write_text(code)  # Each begins with "# its_name.py".
    strict = ["-W", "error", "-W", "ignore::DeprecationWarning:dateutil.tz.tz"]  # As in our own.
    process = start_python(uri, "-m", "pytest", "-q", *strict, tmp_path, TEST_MONGODB_URI=uri)
    assert "2 passed" in finish(process)


def test_the_reference_names_all_that_is_public():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("reference.md", "events.md"))
    names = [*mongoengine_tracking.__all__, *events.__all__, *web.__all__]
    assert [name for name in names if f"`{name}" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readmes_view_counts_only_a_person(db, monkeypatch):
    monkeypatch.setattr(mongoengine, "connect", lambda *_, **__: None)
    monkeypatch.setitem(sys.modules, "example", example := types.ModuleType("example"))
    exec(code_blocks(ROOT / "README.md")[0][1], vars(example))
    example.render_template = lambda name, page: ""
    page, client = example.Page(url="home").save(), example.app.test_client()
    firefox = {
        "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
    }
    client.get("/home", headers=firefox)
    client.head("/home", headers=firefox)
    client.get("/home", headers={**firefox, "Sec-Purpose": "prefetch"})
    client.get("/home", headers={"User-Agent": "Mozilla/5.0 (compatible; Googlebot/2.1)"})
    assert page.reload().visits.sum == 1
    db.drop_collection("page")
    forget_collections()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [path.name for path in (ROOT / "docs").glob("*.md")]
    assert [name for name in pages if f"](docs/{name})" not in readme] == []

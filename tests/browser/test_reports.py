"""What an owner does in the dashboard: by keyboard on a desktop, and by touch on a phone."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.models import Room
from tests.web.dashboard_support import Story

LONG = f"/{'a-long-name/' * 6}"


def test_page_search_open_and_download(site, owner):
    tab = owner.tab
    tab.goto(f"{site.url}?days=7&source=Story")
    expect(tab.locator(".against")).to_have_text("+100%")
    owner.follow("See all: Story views by Story")
    owner.follow("Next")
    expect(tab.locator(".rows a")).to_have_text([f"{LONG}{n}" for n in range(10, 0, -1)])

    tab.get_by_role("searchbox").fill("NAME/5")
    owner.follow("Search", "button")
    expect(tab.locator(".rows li")).to_have_count(11)
    with tab.expect_download() as download:
        owner.press(tab.get_by_role("link", name="CSV"))
    assert len(download.value.path().read_text("utf-8-sig").splitlines()) == 12

    owner.follow(f"{LONG}59")
    owner.follow("GB")
    expect(tab.locator(".filter bdi")).to_have_text([f"{LONG}59", "countries: GB"])
    expect(tab.locator("dd")).to_have_text(["59", "new", "0", "59"])
    owner.follow("Remove the filter countries: GB")
    expect(tab.locator(".rows a")).to_have_text(["GB"])


def test_a_value_is_read_without_a_mouse(site, owner):
    tab = owner.tab
    tab.goto(f"{site.url}?days=7&source=Story")
    caption, bars = tab.locator("figcaption"), tab.locator(".bar")
    expect(caption).to_have_text("Peak 288 · 11 Jun 2025")
    if owner.touches:
        bars.nth(5).tap()
    else:
        owner.tab_to(bars.last)
        for key in ("Home", "ArrowLeft", "End", "ArrowLeft"):
            tab.keyboard.press(key)
    expect(caption).to_have_text("14 Jun 2025: 261 · -71%, 7 Jun 2025 had 915")
    owner.press(tab.get_by_text("As a table"))
    expect(tab.get_by_role("row", name="14 Jun 2025 261 915")).to_be_visible()


def test_a_mouse_reads_a_value_too(site, open_tab):
    tab = open_tab()
    tab.goto(f"{site.url}?days=7&source=Story")
    tab.locator(".bar").first.hover()
    expect(tab.locator("figcaption")).to_contain_text("9 Jun 2025: 244 · new")
    tab.locator("h1").hover()
    expect(tab.locator("figcaption")).to_contain_text("Peak")


def test_the_form_survives_mistakes_and_back(site, owner):
    tab = owner.tab
    first, last, by, zone = (
        tab.locator(f"#range [name={n}]") for n in ("first", "last", "by", "zone")
    )
    tab.goto(f"{site.url}?source=Story&days=7&by=hour")
    first.fill("2024-12-01")
    last.fill("2024-12-31")
    zone.fill("Kolkatta")
    owner.follow("Show", "button")
    expect(tab.get_by_role("alert")).to_contain_text("Did you mean Asia/Kolkata?")
    zone.fill("Kolkata")
    owner.follow("Show", "button")
    expect(tab.locator("#heading")).to_have_text("1 to 31 Dec 2024 · Asia/Kolkata")
    expect(tab.locator(".bar")).to_have_count(31)
    assert tab.url == f"{site.url}?source=Story&first=2024-12-01&last=2024-12-31&zone=Kolkata"

    by.select_option("month")
    first.fill("2024-12-20")
    owner.follow("Show", "button")
    expect(tab.locator(".axis")).to_have_text("20 to 31 Dec 2024")
    tab.evaluate("history.back()")
    expect(tab.locator("#heading")).to_contain_text("1 to 31 Dec")
    expect(first).to_have_value("2024-12-01")
    expect(by).to_have_value("")

    tab.evaluate("history.forward()")
    expect(by).to_have_value("month")
    first.fill("2024-12-31")
    owner.follow("Show", "button")
    expect(tab.locator(".bar")).to_have_count(24)
    owner.follow("Last month")
    expect(tab.locator("#heading")).to_have_text("1 to 31 May 2025 · Asia/Kolkata")


def test_long_names_leave_the_numbers_in_view(site, owner):
    tab = owner.tab
    site.tail.append({"k" * 200: "v" * 200})
    room = Room.objects.get()
    for query in ("", f"source=Room&id={room.pk}", "source=Room&list=id"):
        tab.goto(f"{site.url}?{query}")
        width = tab.viewport_size["width"]
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        assert tab.locator("section").evaluate_all(
            "all => all.every(s => s.scrollWidth <= s.clientWidth)"
        )
        expect(tab.locator("dd, .rows b").get_by_text("1,234.56").last).to_be_visible()


@pytest.mark.parametrize(("device", "scheme"), [("desktop", "light"), ("phone", "dark")])
def test_axe_finds_nothing(site, open_tab, device, scheme):
    tab, story = open_tab(device, color_scheme=scheme), Story.objects.first()
    site.tail.append({"data": {"a": 1}})
    queries = ["days=7", f"days=7&source=Story&id={story.pk}&per=countries&key=GB", "zone=Mars"]
    for query in [*queries, "source=Story&list=id&order=trending&days=7&page=2"]:
        tab.goto(f"{site.url}?{query}")
        tab.locator("details").evaluate_all("all => all.slice(1).forEach(d => d.open = true)")
        results = Axe().run(tab)
        assert results.violations_count == 0, results.generate_report()


def test_it_works_without_its_script(site, open_tab):
    tab = open_tab(java_script_enabled=False)
    tab.goto(f"{site.url}?days=7&source=Story")
    tab.get_by_label("From").fill("2025-06-14")
    tab.get_by_role("button", name="Show").click()
    expect(tab.locator(".bar")).to_have_count(48)

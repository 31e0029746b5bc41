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
    name = "Story_views_id_search_NAME_5_2025-06-09_2025-06-15_UTC.csv"
    assert download.value.suggested_filename == name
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
    assert tab.url == f"{site.url}?first=2024-12-01&last=2024-12-31&zone=Kolkata&source=Story"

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


def test_a_typed_zone_goes_along_with_a_preset_a_row_or_a_search(site, owner):
    tab = owner.tab
    heading, zone = tab.locator("#heading"), tab.locator("#range [name=zone]")
    tab.goto(f"{site.url}?source=Story")
    zone.fill("Tokyo")
    owner.follow("Last month")
    expect(heading).to_have_text("1 to 31 May 2025 · Asia/Tokyo")

    tab.goto(f"{site.url}?source=Story&list=countries")
    zone.fill("Lima")
    owner.follow("Search", "button")
    expect(heading).to_contain_text("America/Lima")
    zone.fill("")
    owner.follow("GB")
    expect(heading).to_have_text("17 May to 15 Jun 2025 · UTC")


@pytest.mark.parametrize("typed", ["Mumbai", "UTC+2"])
def test_an_unknown_zone_offers_the_list(site, owner, typed):
    tab = owner.tab
    tab.goto(f"{site.url}?source=Story&days=7")
    tab.locator("#range [name=zone]").fill(typed)
    owner.follow("Show", "button")
    expect(tab.get_by_role("alert")).to_contain_text("Choose one from the list of zones")
    tab.get_by_label("Zones, by their offset today").select_option("Asia/Kolkata")
    owner.follow("Use this zone", "button")
    expect(tab.locator("#heading")).to_have_text("9 to 15 Jun 2025 · Asia/Kolkata")


def test_the_dates_show_the_preset_and_leave_it_in_force(site, owner):
    tab = owner.tab
    first, last = tab.get_by_label("From"), tab.get_by_label("To", exact=True)
    tab.goto(f"{site.url}?source=Story")
    for preset, dates in [
        ("Yesterday", ("2025-06-14", "2025-06-14")),
        ("This year", ("2025-01-01", "2025-06-15")),
        ("All time", ("2025-06-07", "2025-06-15")),
    ]:
        owner.follow(preset)
        assert (first.input_value(), last.input_value()) == dates
    tab.locator("[name=by]").select_option("week")
    owner.follow("Show", "button")
    assert tab.url == f"{site.url}?days=all&by=week&source=Story"
    last.fill("2025-06-10")
    owner.follow("Show", "button")
    expect(tab.locator("#heading")).to_have_text("7 to 10 Jun 2025 · UTC")


@pytest.mark.parametrize("script", [True, False])
def test_a_key_with_line_breaks_survives_the_forms(site, open_tab, script):
    Story.objects.first().views(countries="a\nb\rc\0d").add(5000)
    tab = open_tab(java_script_enabled=script)
    tab.goto(f"{site.url}?source=Story")
    tab.locator(".rows li", has_text="5,000").get_by_role("link").click()
    with tab.expect_navigation():
        tab.get_by_role("button", name="Show").click()
    expect(tab.locator("dd").first).to_have_text("5,000")
    tab.get_by_role("link", name="See all").click()
    with tab.expect_navigation():
        tab.get_by_role("button", name="Search").click()
    expect(tab.locator(".rows b")).to_have_text(["5,000"])


def test_a_search_that_is_too_long_is_refused_before_it_is_sent(site, open_tab):
    tab = open_tab()
    tab.goto(url := f"{site.url}?source=Story&list=id")
    box = tab.get_by_role("searchbox")
    box.fill("a" * 20_000)
    tab.get_by_role("button", name="Search").click()
    expect(box).to_be_focused()  # The browser shows the title beside the field that it refuses.
    expect(box).to_have_attribute("title", "A search has at most 1,000 characters.")
    assert (tab.url, box.evaluate("box => box.validity.patternMismatch")) == (url, True)


def test_a_label_of_600_characters_is_shortened_on_a_phone(site, open_tab):
    label = f"/start{'W' * 591}end"
    story = Story(url=label).save()
    story.views(countries=label).add(5000)
    tab = open_tab("phone")
    for query in ("", "list=id", "list=countries", f"id={story.pk}&per=countries&key={label}"):
        tab.goto(f"{site.url}?source=Story&{query}")
        names = tab.locator(".rows li, .filter").filter(has_text="/start").all()
        assert names
        for name in names:
            assert name.bounding_box()["height"] < tab.viewport_size["height"] / 6
    tab.goto(f"{site.url}?source=Story&list=id")
    expect(tab.locator(".rows a").first).to_have_attribute("title", label)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_tallest_bar_is_clearly_marked_when_tapped(site, open_tab, scheme):
    Story.objects.first().views.add(1000 - 288, "2025-06-11")  # It now reaches the top.
    tab = open_tab("phone", color_scheme=scheme)
    tab.goto(f"{site.url}?days=7&source=Story")
    tallest, other = (tab.locator(".bar rect + rect").nth(index) for index in (2, 3))
    expect(tallest).to_have_attribute("height", "100.0")
    tallest.tap()
    text_colour = tab.evaluate("getComputedStyle(document.body).color")
    expect(tallest).to_have_css("fill", text_colour)
    expect(other).not_to_have_css("fill", text_colour)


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

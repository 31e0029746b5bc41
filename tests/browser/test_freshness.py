"""A page that is left open says when its numbers can no longer be trusted."""

import time

import flask
import pytest
from playwright.sync_api import expect

from tests.web.dashboard_support import Story


@pytest.fixture
def tabs(site, open_tab):
    return [open_tab("desktop"), open_tab("phone")]


def within_ten_seconds(tabs, reason):
    began = time.monotonic()
    for tab in tabs:
        expect(tab.locator(".problem")).to_contain_text([f"{reason} Last updated"] * 4)
    assert time.monotonic() - began < 10
    print(f"{reason} took {time.monotonic() - began:.1f} s")


def recovers(tabs):
    for tab in tabs:
        expect(tab.locator(".failed")).to_have_count(0)
        expect(tab.get_by_role("alert")).to_have_count(0)


def test_the_database_stops_with_the_middleware_mounted(patient, site, tabs):
    for tab in tabs:
        tab.goto(site.url)
    patient.go_away()
    within_ten_seconds(tabs, "The database is unavailable.")
    expect(tabs[0].locator(".report dd").first).to_have_text("2,745")

    began = time.monotonic()
    assert tabs[1].reload().status == 503
    assert time.monotonic() - began < 10
    print(f"Opening took {time.monotonic() - began:.1f} s")
    assert not any("127.0.0.1" in tab.content() for tab in tabs)
    patient.come_back()
    recovers(tabs)
    expect(tabs[1].locator(".report dd").first).to_have_text("2,745")


def test_a_csv_while_the_database_is_away(proxy, site, tabs):
    downloads = []
    for tab in tabs:
        tab.goto(f"{site.url}?source=Story")
        tab.on("download", lambda download: downloads.append(download))
    proxy.go_away()
    for tab in tabs:
        tab.get_by_role("link", name="CSV").last.click()
        message = tab.get_by_role("status")
        expect(message).to_have_text("The CSV was not downloaded. The database is unavailable.")
        expect(message).to_be_in_viewport()
        expect(tab.locator("dd").first).to_have_text("2,745")
    assert downloads == []

    proxy.come_back()
    recovers(tabs)
    with tabs[0].expect_download():
        tabs[0].get_by_role("link", name="CSV").last.click()
    expect(tabs[0].get_by_role("status")).to_have_count(0)


def test_the_web_server_freezes(site, tabs):
    for tab in tabs:
        tab.goto(site.url)
    site.running.clear()
    within_ten_seconds(tabs, "The server is not answering.")
    site.running.set()
    recovers(tabs)


@pytest.mark.parametrize(
    "verdict", [False, flask.Response("A login form"), flask.redirect("/login")], ids=repr
)
def test_signing_out_elsewhere(site, tabs, verdict):
    for tab in tabs:
        tab.goto(site.url)
    site.verdict = verdict
    within_ten_seconds(tabs, "You are signed out.")
    assert "login" not in tabs[0].locator("main").inner_text()
    with tabs[1].expect_navigation():
        tabs[1].get_by_role("link", name="Sign in").tap()
    expect(tabs[1].locator("body")).to_contain_text("login" if verdict else "Forbidden")


def test_today_moves_at_midnight(site, tabs, clock):
    for tab in tabs:
        tab.goto(f"{site.url}?days=1&source=Story")
        expect(tab.locator("#heading")).to_have_text("15 Jun 2025 · UTC")
    Story.objects.first().views.add(7, "2025-06-16 00:00Z")
    clock("2025-06-16 00:01")
    for tab in tabs:
        expect(tab.locator("#heading")).to_have_text("16 Jun 2025 · UTC")
        expect(tab.locator("dd").first).to_have_text("7")
        for name in ("first", "last"):
            expect(tab.locator(f"[name={name}]")).to_have_value("2025-06-16")


def test_a_refresh_keeps_the_readers_place(site, open_tab):
    tab = open_tab()
    tab.goto(f"{site.url}?source=requests")
    tab.get_by_text("As a table").click()
    tab.locator(".scrolls").evaluate("element => element.scrollTop = 200")
    tab.locator(".bar").last.focus()
    tab.keyboard.press("ArrowLeft")
    site.live.add(5000)
    expect(tab.locator("dd").first).to_contain_text("5,0")
    expect(tab.locator(".bar").nth(58)).to_be_focused()
    expect(tab.locator("figcaption")).to_have_text("15 Jun 2025, 11:59: 0")
    assert tab.locator(".scrolls").evaluate("element => element.scrollTop") == 200


def test_text_stays_selected_in_a_busy_tail(site, open_tab):
    site.tail.append({"text": "first"})
    tab = open_tab()
    tab.goto(f"{site.url}?source=latest")
    tab.get_by_text("first").dblclick()
    site.tail.append({"text": "second"})
    expect(tab.locator(".tail")).to_have_class("tail paused")
    assert tab.evaluate("getSelection().toString()") == "first"

    tab.locator("h1").click()
    expect(tab.locator(".tail bdi")).to_have_text(["second", "first"])
    expect(tab.locator(".paused")).to_have_count(0)

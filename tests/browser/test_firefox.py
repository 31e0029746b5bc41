"""A smoke test of the dashboard in Firefox."""

ARROW_LEFT, ENTER = "\ue012", "\ue007"


def test_in_firefox(site, firefox):
    firefox.send("Navigate", url=f"{site.url}?days=7")
    firefox.type(".report .bar[tabindex='0']", ARROW_LEFT)
    firefox.shows(".report figcaption", "14 Jun 2025: 261")
    site.tail.append({"text": "hello"})
    firefox.shows(".tail", "hello")

    firefox.type("[name=zone]", f"Tokyo{ENTER}")
    firefox.shows("#heading", "Asia/Tokyo")
    firefox.send("Back")
    firefox.shows("#heading", "UTC")
    assert firefox.read("[name=zone]", "value") == ""

    site.verdict = False
    firefox.shows(".report .problem", "You are signed out. Last updated")

"""A smoke test in an ordinary Firefox, from PATH or FIREFOX, which Playwright cannot drive."""

import json
import socket
import subprocess

import pytest

from tests.browser.conftest import program
from tests.support.servers import wait_until

ARROW_LEFT, ENTER = "\ue012", "\ue007"
# Any free port; and no look-ups, so that its background services reach no other host.
PREFERENCES = 'user_pref("marionette.port", 0); user_pref("network.dns.disabled", true);'


class Marionette:
    """Firefox's own remote protocol: each message is its length, a colon, and JSON."""

    def __init__(self, stream):
        self.stream = stream
        self._receive()
        self.send("NewSession")

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value", result) if result else None

    def type(self, selector, text):
        [element] = self.send("FindElement", using="css selector", value=selector).values()
        self.send("ElementSendKeys", id=element, text=text)

    def read(self, selector, what="innerText"):
        script = f"return document.querySelector(arguments[0])?.{what} ?? ''"
        # A script that a navigation interrupts has no result.
        return self.send("ExecuteScript", script=script, args=[selector]) or ""

    def shows(self, selector, text):
        wait_until(lambda: text in self.read(selector), 30)

    def _receive(self):
        length = b""
        while (byte := self.stream.read(1)) not in (b":", b""):
            length += byte
        return json.loads(self.stream.read(int(length)))


@pytest.fixture
def firefox(tmp_path):
    (tmp_path / "user.js").write_text(PREFERENCES)
    path, port = program("FIREFOX", "firefox-esr", "firefox"), tmp_path / "MarionetteActivePort"
    with subprocess.Popen([path, "--headless", "--marionette", "--profile", tmp_path]) as process:
        try:
            address = "127.0.0.1", int(wait_until(lambda: port.exists() and port.read_text(), 60))
            with socket.create_connection(address, 60) as link, link.makefile("rwb") as stream:
                yield Marionette(stream)
        finally:
            process.terminate()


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

"""Drives an ordinary Firefox, which Playwright cannot do."""

import json

from tests.support.servers import wait_until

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
        self.send("ElementSendKeys", id=self._find(selector), text=text)

    def click(self, selector):
        self.send("ElementClick", id=self._find(selector))

    def goto(self, url):
        self.send("Navigate", url=url)

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[], sandbox=None)

    def read(self, selector, what="innerText"):
        script = f"return document.querySelector(arguments[0])?.{what} ?? ''"
        # A script that a navigation interrupts has no result.
        return self.send("ExecuteScript", script=script, args=[selector]) or ""

    def shows(self, selector, text):
        wait_until(lambda: text in self.read(selector), 30)

    def _find(self, selector):
        [element] = self.send("FindElement", using="css selector", value=selector).values()
        return element

    def _receive(self):
        length = b""
        while (byte := self.stream.read(1)) not in (b":", b""):
            length += byte
        return json.loads(self.stream.read(int(length)))

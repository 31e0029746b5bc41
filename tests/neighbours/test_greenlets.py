"""Buffered writes beside eventlet and gevent, whose threads are greenlets."""

import pytest

from tests.support.helpers import finish, start_python
from tests.support.models import Page

PATCHES = {
    "eventlet": "import eventlet; eventlet.monkey_patch()",
    "gevent": "from gevent import monkey; monkey.patch_all()",
}
SCRIPT = """
import os, time, mongoengine
from tests.support.models import Page
from tests.support.servers import wait_until
mongoengine.connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard")
page = Page.objects.get()
page.slow.inc()  # Its timer is for an hour.
time.sleep(0)  # A timer that stopped every greenlet would not let this one go on.
print(Page.objects.get().slow.sum)
page.quick.inc()
wait_until(lambda: Page.objects.get().quick.sum)
page.slow.inc()  # The exit sends this.
"""


@pytest.mark.parametrize("library", PATCHES)
def test_a_timer_stops_no_greenlet_and_loses_no_count(page, uri, library):
    process = start_python(uri, "-c", PATCHES[library] + SCRIPT)
    assert finish(process, seconds=60) == "0\n"
    stored = Page.objects.get()
    assert (stored.slow.sum, stored.quick.sum) == (2, 1)

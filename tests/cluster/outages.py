"""What the standalone server, the replica set and the shards all go through."""

from contextlib import suppress

import pytest

from mongoengine_tracking import FlushError, flush
from tests.support.helpers import finish, start_script
from tests.support.models import Site
from tests.support.servers import wait_until

WRITER = """
    import time
    sites, written = list(Site.objects), 0
    while not os.path.exists(sys.argv[1]) and written < 10**6:
        sites[written % len(sites)].quick(browsers=written % 5).inc()
        written += 1
        time.sleep(0.002)
    for _ in range(20):
        try:
            flush()
            break
        except FlushError:
            pass
    print(written)
"""


def totals():
    across = Site.quick.across(Site.objects)
    return across.sum, sum(across.browsers.sum.values())


def kill_mid_run(uri, tmp_path, victim):
    """Kill a server under two busy writers, and return what they wrote and what is stored."""
    for _ in range(8):
        Site().save()
    writers = [start_script(uri, WRITER, tmp_path / "stop") for _ in range(2)]
    try:
        before = wait_until(lambda: (total := totals()[0]) > 300 and total)
        victim.kill()
        victim.start()
        victim.wait()
        wait_until(lambda: totals()[0] > before + 1000)
    finally:
        (tmp_path / "stop").touch()
        written = sum(int(finish(writer)) for writer in writers)
    return written, totals()


def write_while_down(server):
    """Add 1 before a server stops and 2 while it is down, and return what is stored afterwards."""
    site = Site().save()
    site.slow("Firefox").inc()
    server.stop()
    with pytest.raises(FlushError):
        flush()
    site.slow("Firefox").add(2)
    server.start()
    server.wait()

    def sent():
        with suppress(FlushError):
            flush()
            return True

    wait_until(sent)
    return site.reload().slow.sum, site.slow.browsers.sum

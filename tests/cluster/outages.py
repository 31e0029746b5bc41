"""What the standalone server, the replica set and the shards all go through."""

from contextlib import suppress

import pytest

from mongoengine_tracking import FlushError, flush
from tests.support.articles import Article
from tests.support.helpers import finish, start_script
from tests.support.models import Site
from tests.support.servers import wait_until

WRITER = """
    import time
    class Queued(Tracking, mongoengine.Document):
        meta = {"collection": "article", "aggregates": {"owner_field": "article_id"}}
        n = mongoengine.IntField(default=0)
        views = track(total_field="n", buffer_seconds=0.05)
        referrers = aggregate()
        countries = aggregate(cross=["referrers"])
    sites, articles, written = list(Site.objects), list(Queued.objects), 0
    while not os.path.exists(sys.argv[1]) and written < 10**6:
        sites[written % len(sites)].quick(browsers=written % 5).inc()
        articles[written % len(articles)].views(referrers=written % 2, countries="x").inc()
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
        Article().save()
    writers = [start_script(uri, WRITER, tmp_path / "stop") for _ in range(2)]
    try:
        before = wait_until(lambda: (total := totals()[0]) > 300 and total)
        victim.kill()
        victim.start()
        wait_until(lambda: totals()[0] > before + 1000)
    finally:
        (tmp_path / "stop").touch()
        written = sum(int(finish(writer)) for writer in writers)
    victim.wait()  # Only now, because busy writers can make its recovery take minutes.
    views = Article.views.across(Article.objects)
    pairs = sum(views.countries("x").referrers.sum.values())
    assert Article.objects.sum("view_count") == views.sum == pairs == written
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

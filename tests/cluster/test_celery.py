"""Celery's prefork children end in `os._exit`, with no hook of Python's."""

from contextlib import contextmanager

from tests.support.helpers import finish, fresh, start_python
from tests.support.models import Site
from tests.support.servers import wait_until


@contextmanager
def worker_that_counted(uri, folder, site, *flags):
    """Have a worker run five tasks, and shut it down after the block."""
    send = f"from tests.cluster.worker import *\nfor n in range(5): count.delay('{site.pk}', n)"
    finish(start_python(uri, "-c", send, BROKER_FOLDER=str(folder)))
    command = "-m celery -A tests.cluster.worker worker --pool=prefork --concurrency=2"
    worker = start_python(uri, *command.split(), *flags, BROKER_FOLDER=str(folder))
    try:
        wait_until(lambda: len(list(folder.glob("*.done"))) == 5, 90)
        yield
    finally:
        worker.terminate()
        finish(worker)


def test_counts_are_stored_when_a_worker_shuts_down(db, uri, tmp_path):
    site = Site().save()
    with worker_that_counted(uri, tmp_path, site):
        assert fresh(site).slow.sum == 0
    assert (fresh(site).slow.sum, site.slow.browsers.sum) == (5, {"firefox": 5})


def test_counts_are_stored_when_a_child_is_replaced(db, uri, tmp_path):
    site = Site().save()
    with worker_that_counted(uri, tmp_path, site, "--max-tasks-per-child=1"):
        wait_until(lambda: site.slow.browsers.sum == {"firefox": 5}, 30)
    assert fresh(site).slow.sum == 5

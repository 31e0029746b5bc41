import os
import re
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

from bson import json_util
from mongoengine import connect, disconnect, get_db

ROOT = Path(__file__).parents[2]
NOW = datetime(2025, 6, 15, 12, tzinfo=timezone.utc)
TODAY = NOW.date()

# The collections that this test has sent a command to; "*" once another process may have.
written = set()


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc)


def ago(days=0, **more):
    return NOW - timedelta(days, **more)


def key(day):
    """Return the stored key of a UTC day."""
    return str((date.fromisoformat(str(day)[:10]) - date(1970, 1, 1)).days)


def collection(model, suffix=""):
    return get_db()[model._get_collection_name() + suffix]


def stored(document):
    return collection(document).find_one({"_id": document.to_mongo()["_id"]})


def store(document, **fields):
    """Change the stored document behind its back."""
    changes = {path.replace("__", "."): value for path, value in fields.items()}
    collection(document).update_one({"_id": document.pk}, {"$set": changes})


def fresh(document):
    return type(document).objects.get(pk=document.pk)


def insert(model, **fields):
    """Store a raw document, and load it."""
    return model.objects.get(pk=collection(model).insert_one(fields).inserted_id)


def race(count, action):
    """Start `action(index)` in that many threads at once, and return the results."""
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        return action(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def start_python(uri, *arguments, **environment):
    written.add("*")
    environment |= {"PYTEST_ADDOPTS": ""}
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        env={**os.environ, "MONGODB_URI": uri, "PYTHONPATH": search_path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_script(uri, code, *arguments, **environment):
    """Run code in a new process that is connected, and has the package and the shared models."""
    preamble = (
        "import os, sys, mongoengine\n"
        "from mongoengine_tracking import *\n"
        "from tests.support.models import *\n"
        "mongoengine.connect(host=os.environ['MONGODB_URI'], uuidRepresentation='standard')\n"
    )
    return start_python(uri, "-c", preamble + textwrap.dedent(code), *arguments, **environment)


def wait_for_output(process, seconds):
    """Wait for a process, and return its output and its errors. A timeout kills the process."""
    with process:  # Pipes left open after a timeout would fail a later test with a warning.
        try:
            return process.communicate(timeout=seconds)
        finally:
            process.kill()


def finish(process, status=0, seconds=300):
    """Wait for a process, check how it ended, and return what it printed."""
    output, errors = wait_for_output(process, seconds)
    assert process.returncode == status, output + errors
    return errors if status else output


def end_pymongo_threads():
    """In a subprocess, close the client, wait for its threads to end, and set up a new client.

    Call this before a fork that runs none of Python's hooks. If another thread is waiting for the
    interpreter's lock during such a fork, the child can hang inside the interpreter.
    """
    disconnect()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()
    connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard", connect=False)


def everything(db):
    """Return all that a database holds, to show that a call has changed nothing."""
    found = {name: list(db[name].find().sort("_id")) for name in db.list_collection_names()}
    return {name: documents for name, documents in found.items() if documents}


def fixture_text(name):
    return (ROOT / "tests" / "fixtures" / name).read_text()


def insert_fixture(db, text, part=None):
    """Store the collections that a fixture's JSON has, or that one named part of it has."""
    collections = json_util.loads(text)
    for name, documents in (collections[part] if part else collections).items():
        db[name].insert_many(documents)


def code_blocks(page):
    """Return the kind, "python" or "pycon", and the text of each example on a page."""
    return re.findall(r"^```(python|pycon)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)

"""A Celery application that counts, and never flushes. Its broker is a folder."""

import os
from pathlib import Path

import mongoengine
from celery import Celery

from tests.support.models import Site

FOLDER = Path(os.environ["BROKER_FOLDER"])

mongoengine.connect(host=os.environ["MONGODB_URI"], uuidRepresentation="standard", connect=False)
app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {
    "data_folder_in": str(FOLDER),
    "data_folder_out": str(FOLDER),
    "control_folder": str(FOLDER / "control"),
}


@app.task(name="count")
def count(pk, number):
    Site.slow.of(pk)("Firefox").inc()
    (FOLDER / f"{number}.done").touch()

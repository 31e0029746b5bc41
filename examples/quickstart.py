"""Count a week of visits, and print it in two time zones.

It uses MONGODB_URI if that is set, and otherwise an embedded server from the `demo` extra.
"""

import os
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from tempfile import TemporaryDirectory

from mongoengine import Document, StringField, connect, disconnect

from mongoengine_tracking import Tracking, track


class Page(Tracking, Document):
    meta = {"collection": "quickstart_pages"}
    url = StringField()
    visits = track("visits")


def main():
    page = Page(url="/home").save()
    now = datetime.now(timezone.utc)
    for hours_ago in range(0, 7 * 24, 5):
        page.visits.add(1 + hours_ago % 7, at=now - timedelta(hours=hours_ago))
    page.visits.inc()

    for zone in ("America/New_York", "Asia/Kolkata"):
        week = page.visits.in_zone(zone).last_days(7)
        print(f"\n{page.url} in {zone}: {week.sum} visits")
        for date, visits in week.items():
            print(f"  {date:%a %d %b} {visits:3} {'#' * visits}")
    page.delete()


if __name__ == "__main__":
    with ExitStack() as stack:
        uri = os.environ.get("MONGODB_URI")
        if not uri:
            from secantus import SecantusDBServer

            folder = stack.enter_context(TemporaryDirectory())
            uri = stack.enter_context(SecantusDBServer(storage_path=folder, port=0)).uri
        connect("tracking_examples", host=uri, uuidRepresentation="standard")
        stack.callback(disconnect)
        main()

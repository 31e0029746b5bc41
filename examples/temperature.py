"""Read a CSV of times and temperatures into a gauge, and report each month's extremes."""

import argparse
import csv
import sys

from demo_server import connected
from mongoengine import Document

from mongoengine_tracking import Tracking, buffered, configure, gauge

COLUMNS = "timestamp", "value"


class Room(Tracking, Document):
    meta = {"collection": "example_rooms"}
    temperature = gauge()


def import_csv(room, path, delimiter, encoding):
    with open(path, newline="", encoding=encoding) as file, buffered():
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        rows = (row for row in reader if "".join(row).strip())
        header = [name.strip().lower() for name in next(rows, [])]
        if not set(COLUMNS) <= set(header):
            raise ValueError(
                f"the first row must name the columns timestamp and value, but it has {header}. "
                "Remove any rows above it, or give the file's --delimiter and --encoding."
            )
        for row in rows:
            try:
                if len(row) != len(header):
                    raise ValueError(f"it has {len(row)} fields, and the header {len(header)}")
                at, value = (row[header.index(name)] for name in COLUMNS)
                if value.strip():  # A blank is a gap in the readings.
                    room.temperature.set(float(value), at=at)
            except ValueError as error:
                raise ValueError(f"line {reader.line_num}: {error}") from error


def report(days):
    if not days:
        raise ValueError("it has no readings.")
    print("Month    minimum     mean  maximum")
    for month, reading in days.by("month").items():
        if reading is not None:
            print(f"{month:%Y-%m} {reading.min:8.2f} {reading.mean:8.2f} {reading.max:8.2f}")
    print(f"\nMinimum {days.min}, maximum {days.max}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV with the columns timestamp and value")
    parser.add_argument("--zone", default="UTC", help="the zone of its times (default: UTC)")
    parser.add_argument("--delimiter", default=",")
    parser.add_argument("--encoding", default="utf-8-sig")
    arguments = parser.parse_args()
    try:
        configure(timezone=arguments.zone)
        with connected(Room):
            room = Room().save()
            import_csv(room, arguments.file, arguments.delimiter, arguments.encoding)
            report(room.reload().temperature.all_values)
    except UnicodeError as error:
        sys.exit(f"Cannot read {arguments.file}: {error}. Save it as UTF-8, or give --encoding.")
    except (ValueError, LookupError, OSError, csv.Error) as error:
        sys.exit(f"Cannot read {arguments.file}: {error}")

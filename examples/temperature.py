"""Read a CSV of times and temperatures into a gauge, and report each month's extremes."""

import argparse
import csv
import math
import sys
from datetime import datetime

from demo_server import all_or_nothing, connected
from mongoengine import Document

from mongoengine_tracking import InputError, Tracking, buffered, configure, gauge

COLUMNS = "timestamp", "value"


class Room(Tracking, Document):
    meta = {"collection": "example_rooms"}
    temperature = gauge()


def find_header(file, delimiters):
    """Skip any lines above the header. Return its line number, column names and delimiter."""
    for number, line in enumerate(file, 1):
        for delimiter in delimiters:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if all(header.count(name) == 1 for name in COLUMNS):
                return number, header, delimiter
    raise ValueError(
        "no row names the columns timestamp and value, once each. "
        "Add that row, or give the file's --delimiter and --encoding."
    )


def parse_number(text, decimal_mark):
    # The other mark could be a decimal mark or a thousands separator, so it is refused.
    other_mark = "," if decimal_mark == "." else "."
    if other_mark in text:
        raise ValueError(
            f"{text!r} has a {other_mark!r}. "
            f"If that is its decimal mark, give --decimal {other_mark}"
        )
    try:
        value = float(text.replace(decimal_mark, "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is not a number. Correct it, or leave the cell empty.")
    return value


def import_row(room, at, value, options):
    if not value:  # A blank is a gap in the readings.
        return
    if options.time_format:
        # The time is passed on as text. The library then refuses a time that the zone's clocks
        # showed twice, where for a `datetime` it would have to guess.
        at = datetime.strptime(at, options.time_format).isoformat()
    reading = parse_number(value, options.decimal)
    try:
        room.temperature.set(reading, at=at)
    except InputError as error:
        raise ValueError(f"{error} For times in another form, give --time-format.") from error


def import_csv(room, options):
    with open(options.file, newline="", encoding=options.encoding) as file, buffered():
        header_line, header, delimiter = find_header(file, options.delimiter)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            if not "".join(row).strip():
                continue
            try:
                if len(row) != len(header):
                    raise ValueError(
                        f"it has {len(row)} fields, and the header {len(header)}: {row}. "
                        f"Give it one for each column, and quote any that contains {delimiter!r}."
                    )
                at, value = (row[header.index(name)].strip() for name in COLUMNS)
                import_row(room, at, value, options)
            except ValueError as error:
                raise ValueError(f"line {header_line + reader.line_num}: {error}") from error


def print_report(days):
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
    parser.add_argument(
        "--delimiter", default=",;\t", help="(default: a comma, a semicolon or a tab)"
    )
    parser.add_argument(
        "--decimal",
        default=".",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark (default: .)",
    )
    parser.add_argument(
        "--time-format", help="for times like 01.02.2024 15:30: '%%d.%%m.%%Y %%H:%%M'"
    )
    parser.add_argument("--encoding", default="utf-8-sig")
    arguments = parser.parse_args()
    try:
        configure(timezone=arguments.zone)
        with connected(Room), all_or_nothing(Room):
            room = Room().save()
            import_csv(room, arguments)
            print_report(room.reload().temperature.all_values)
    except UnicodeError as error:
        sys.exit(f"Cannot read {arguments.file}: {error}. Save it as UTF-8, or give --encoding.")
    except (ValueError, LookupError, OSError, csv.Error) as error:
        sys.exit(f"Cannot read {arguments.file}: {error}")

"""Zones, cuts and dates as people type them. None of this needs a server."""

import asyncio
import os
import pickle
import subprocess
import sys
from datetime import date, datetime, timedelta, timezone
from importlib.metadata import requires
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz

from mongoengine_tracking import InputError, TrackingError, UsageError, configure, use_timezone
from mongoengine_tracking._time.moments import day_of, instant_of, span_of
from mongoengine_tracking._time.parsing import parse
from mongoengine_tracking._time.periods import period_days
from mongoengine_tracking._time.settings import zone_in_force
from mongoengine_tracking._time.spans import to_day
from mongoengine_tracking._time.zones import UTC, zone_of
from tests.support.helpers import utc

MADRID = zone_of("Europe/Madrid")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-04", date(2026, 3, 4)),
        (" 2026/3/4\n", date(2026, 3, 4)),
        ("20260304", date(2026, 3, 4)),
        ("4 March 2026", date(2026, 3, 4)),
        ("March 4th, 2026", date(2026, 3, 4)),
        ("13/04/2026", date(2026, 4, 13)),
        ("04/13/2026", date(2026, 4, 13)),
        ("04.04.2026", date(2026, 4, 4)),
        ("2026-03-04 00:00", datetime(2026, 3, 4)),
        ("2026-03-04 1am", datetime(2026, 3, 4, 1)),
        ("2026-03-04T10:00:00", datetime(2026, 3, 4, 10)),
        ("2026-03-04T10:00:00.250Z", utc("2026-03-04 10:00:00.250")),
        ("20260304T100000Z", utc("2026-03-04 10:00")),
        ("2012/03/11 15:20:24 -0700", utc("2012-03-11 22:20:24")),
        ("10/Oct/2000:13:55:36 -0700", utc("2000-10-10 20:55:36")),
        ("2026-03-04 10:00 UTC+3", utc("2026-03-04 07:00")),
        ("2026-03-04 10:00 UTC  +3", utc("2026-03-04 07:00")),
        ("2026-03-04T10:00:00GMT+0100", utc("2026-03-04 09:00")),
        ("Wed Mar 4 10:00:00 2026 +0100", utc("2026-03-04 09:00")),
        ("4-Mar-2026 3:30 PM -05:00", utc("2026-03-04 20:30")),
        ("10:00 2026-03-04", datetime(2026, 3, 4, 10)),
        ("2026-03-04 10:00 GMT-05:30", utc("2026-03-04 15:30")),
        ("Wed, 04 Mar 2026 10:00:00 GMT", utc("2026-03-04 10:00")),
        ("Wed Mar 04 2026 10:00:00 GMT+0100 (Central European Time)", utc("2026-03-04 09:00")),
    ],
)
def test_clear_text_is_read(text, expected):
    assert parse(text) == expected
    assert type(parse(text)) is type(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "either way round"),
        ("3.4.2026 10:00", "either way round"),
        ("March", "lacks"),
        ("5", "lacks"),
        ("March 2026", "lacks"),
        ("10:00", "lacks"),
        ("Monday", "lacks"),
        ("17 May 15", "four digits"),
        ("2026-03-04 10:00 EST", "abbreviation EST"),
        ("2026-13-04", "valid date|month must follow"),
        ("2026/13/04 10:00", "valid date|month must follow"),
        ("2026-02-30", "valid date"),
        ("2026-03-04 10:00 CET+1", "offset"),
        ("2026-03-04 10:00 Z+01:00", "offset"),
        ("2026-03-04T10:00:00 01:00", "one clock time"),
        ("2026-03-04-05:00", "one clock time"),
        ("2026-03-04 -0500", "one clock time"),
        ("2026-03-04 10-30-15", "one clock time"),
        ("03/04/2026 03-30-00", "either way round"),
        ("2026-02-30 10:00:00", "valid date"),
        ("1700000000", "valid date|four digits"),
        ("yesterday", "valid date"),
        ("", "valid date"),
        ("9" * 10_000, "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_unclear_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    "zone",
    [
        "europe/MADRID",
        " Europe/Madrid ",
        ZoneInfo("Europe/Madrid"),
        pytz.timezone("Europe/Madrid"),
        tz.gettz("Europe/Madrid"),
        tz.tzstr("CET-1CEST,M3.5.0,M10.5.0/3"),
        timezone(timedelta(hours=2)),
        pytz.FixedOffset(120),
    ],
    ids=str,
)
def test_every_kind_of_zone_is_understood(zone):
    assert span_of("2025-07-01", zone_of(zone)).start == utc("2025-06-30 22:00").timestamp()
    assert pickle.loads(pickle.dumps(zone_of(zone))).offset(1_751_328_000) == 7200


def test_pytz_zones_keep_daylight_saving_after_2037():
    zone = zone_of(pytz.timezone("Europe/Madrid"))
    assert span_of("2040-07-01", zone).start == utc("2040-06-30 22:00").timestamp()


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../../etc/passwd", "Madrid\0", "é", 2])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(TrackingError, match="time zone"):
        zone_of(zone)


@pytest.mark.parametrize(
    ("zone", "day", "start", "hours"),
    [
        ("America/Sao_Paulo", "2013-10-20", "2013-10-20 03:00", 23),
        ("America/Havana", "2024-11-03", "2024-11-03 04:00", 25),
        ("Australia/Lord_Howe", "2024-10-06", "2024-10-05 13:30", 23.5),
        ("America/Toronto", "1919-03-31", "1919-03-31 04:30", 23.5),
        ("Africa/Monrovia", "1970-06-01", "1970-06-01 00:44:30", 24),
    ],
)
def test_a_day_starts_at_its_first_instant(zone, day, start, hours):
    span = span_of(day, zone_of(zone))
    assert (span.start, span.end - span.start) == (utc(start).timestamp(), hours * 3600)


def test_a_skipped_day_cannot_be_written_to():
    with pytest.raises(InputError, match="skipped 2011-12-30"):
        instant_of("2011-12-30", zone_of("Pacific/Apia"))


@pytest.mark.parametrize(
    ("text", "cause"), [("2025-10-26 02:30", "repeated"), ("2025-03-30 02:30", "skipped")]
)
def test_a_wall_time_that_is_not_one_instant_is_refused_but_names_a_day(text, cause):
    with pytest.raises(InputError, match=cause):
        instant_of(text, MADRID)
    assert day_of(text, MADRID) == to_day(date.fromisoformat(text[:10]))


def test_a_naive_datetime_is_utc_only_where_everything_is(machine_zone):
    naive = datetime(2025, 1, 15, 10)
    machine_zone("UTC")
    assert instant_of(naive, MADRID) == utc("2025-01-15 10:00").timestamp()

    for machine, application in (("Europe/London", "UTC"), ("UTC", "Europe/Madrid")):
        machine_zone(machine)
        configure(timezone=application)
        with pytest.raises(InputError, match=r"configure\(naive="):
            instant_of(naive, MADRID)

    configure(naive="utc")
    assert instant_of(naive, MADRID) == utc("2025-01-15 10:00").timestamp()
    configure(naive="local")
    assert instant_of(naive, MADRID) == utc("2025-01-15 09:00").timestamp()
    repeated = datetime(2025, 10, 26, 2, 30)
    assert instant_of(repeated.replace(fold=1), MADRID) - instant_of(repeated, MADRID) == 3600


@pytest.mark.parametrize(
    ("at", "error", "cause"),
    [
        (5, UsageError, r"add\(5\)"),
        (1.5, UsageError, "not a time"),
        ([], UsageError, "not list"),
        (date.min, InputError, "year"),
        (datetime.max.replace(tzinfo=timezone.utc), InputError, "year"),
        (datetime(2025, 1, 1, tzinfo=pytz.timezone("Europe/Madrid")), InputError, "localize"),
    ],
)
def test_what_is_not_a_time_is_refused(at, error, cause):
    with pytest.raises(error, match=cause):
        instant_of(at, UTC)


@pytest.mark.parametrize("bad", [{"naive": "x"}, {"week_start": 6}, {"timezone": "Nowhere"}])
def test_a_bad_setting_changes_none(bad):
    with pytest.raises(InputError):
        configure(**{"timezone": "Europe/Madrid", **bad})
    assert zone_in_force().is_utc


def test_a_block_sets_the_zone_for_its_own_task_only():
    async def zone_seen(name):
        with use_timezone(name):
            await asyncio.sleep(0)
            return zone_in_force().info.key

    async def both():
        return await asyncio.gather(zone_seen("Asia/Tokyo"), zone_seen("America/Lima"))

    assert asyncio.run(both()) == ["Asia/Tokyo", "America/Lima"]
    assert zone_in_force().is_utc


def test_none_restores_the_default_start_of_the_week():
    configure(week_start="sunday")
    configure(week_start=None)
    assert period_days(to_day(date(2025, 6, 15)), "week")[0] == to_day(date(2025, 6, 9))


def test_zones_need_no_files_of_the_system():
    needed = requires("mongoengine-tracking")
    assert any(each.startswith("tzdata") and "extra" not in each for each in needed)
    code = "import mongoengine_tracking as m; m.configure(timezone='Europe/Madrid')"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONTZPATH": ""}, check=True)

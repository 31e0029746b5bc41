"""The brute-force model that property tests compare with: a plain list of events."""

from collections import defaultdict
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

# Each with a day on which its clocks do something awkward.
AWKWARD = [
    ("UTC", date(2025, 1, 1)),
    ("Asia/Kolkata", date(2025, 6, 1)),
    ("Asia/Kathmandu", date(2024, 2, 29)),
    ("America/New_York", date(2024, 3, 10)),
    ("Europe/London", date(2024, 10, 27)),
    ("America/St_Johns", date(2024, 11, 3)),
    ("America/Havana", date(2024, 11, 3)),
    ("America/Santiago", date(2024, 9, 8)),
    ("Australia/Lord_Howe", date(2024, 4, 7)),
    ("Australia/Lord_Howe", date(2024, 10, 6)),
    ("Pacific/Chatham", date(2024, 9, 29)),
    ("Pacific/Kiritimati", date(2025, 1, 1)),
]
zone_names = st.sampled_from(sorted({name for name, _ in AWKWARD}))
# Quarters add up exactly, so results can be compared with ==.
amounts = st.integers(-5, 9) | st.integers(-20, 20).map(lambda n: n / 4)


def instants(day, days=2):
    """Instants around a day, at and next to the quarter hours where cuts fall."""
    noon = datetime(day.year, day.month, day.day, 12, tzinfo=timezone.utc)
    return st.builds(
        lambda quarter, second: noon + timedelta(minutes=15 * quarter, seconds=second),
        st.integers(-96 * days, 96 * days),
        st.sampled_from([-1, 0, 1, 450]),
    )


def clock_hour(instant, zone):
    local = instant.astimezone(ZoneInfo(zone))
    return local.date(), local.hour, local.utcoffset()


def local_date(instant, zone):
    return clock_hour(instant, zone)[0]


class Events:
    def __init__(self):
        self.events = []

    def add(self, amount, at):
        self.events.append((at, amount))

    def erase(self, at, zone):
        same = self._same(at, zone)
        self.events = [event for event in self.events if not same(event[0])]

    def set(self, amount, at, zone):
        self.erase(at, zone)
        day = local_date(at, zone) if isinstance(at, datetime) else at
        ten = datetime(day.year, day.month, day.day, 10, tzinfo=timezone.utc)
        quarters = [ten + timedelta(minutes=15 * n) for n in range(-120, 120)]
        own = list(filter(self._same(at, zone), quarters))
        start = own[0] if isinstance(at, datetime) else min(own, key=lambda q: abs(q - ten))
        self.add(amount, start)

    def by_day(self, zone):
        days = defaultdict(list)
        for at, amount in sorted(self.events, key=lambda event: event[0]):
            days[local_date(at, zone)].append(amount)
        return days

    def between(self, first, last, zone):
        days = self.by_day(zone)
        return [value for day in sorted(days) if first <= day <= last for value in days[day]]

    def in_hour(self, instant, zone):
        same = self._same(instant, zone)
        return [value for at, value in sorted(self.events, key=lambda e: e[0]) if same(at)]

    def by_hour(self, day, zone):
        hours = [[] for _ in range(24)]
        for at, value in sorted(self.events, key=lambda event: event[0]):
            if local_date(at, zone) == day:
                hours[clock_hour(at, zone)[1]].append(value)
        return hours

    def totals(self, first, last, zone):
        days = self.by_day(zone)
        return [sum(days[first + timedelta(n)]) for n in range((last - first).days + 1)]

    def hourly(self, day, zone):
        return [sum(values) for values in self.by_hour(day, zone)]

    @property
    def sum(self):
        return sum(amount for _, amount in self.events)

    @staticmethod
    def _same(at, zone):
        if isinstance(at, datetime):
            return lambda other: clock_hour(other, zone) == clock_hour(at, zone)
        return lambda other: local_date(other, zone) == at

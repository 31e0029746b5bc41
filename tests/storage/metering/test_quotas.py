"""`consume`, billing months and `between`."""

import calendar
import random
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from bson import ObjectId
from hypothesis import given
from hypothesis import strategies as st
from pymongo.collection import Collection

from mongoengine_tracking import CorruptDataError, InputError, Quota, UsageError, buffered, track
from tests.support.helpers import NOW, TODAY, ago, collection, fresh, insert, key, race, utc
from tests.support.models import Account, Book
from tests.support.oracle import AWKWARD, clock_hour, instants, local_date
from tests.support.steps import at_step

MIDNIGHT, JULY = utc("2025-06-16 00:00"), utc("2025-07-01 00:00")


def test_only_what_fits_is_counted(account, commands):
    with commands() as sent:
        assert account.calls.consume(day=2, month=10) == Quota(True, 1, MIDNIGHT)
    assert sent == ["findAndModify"]
    assert [bool(account.calls.consume(day=2)) for _ in range(4)] == [True, False, False, False]
    assert account.calls.today == fresh(account).calls.today == 2


def test_the_answer_names_the_limit_that_decides(account):
    account.calls.add(8, ago(3))
    consume = account.calls.consume
    assert consume(0, day=5, month=10) == Quota(True, 2, JULY)
    assert consume(6, day=5, month=20) == Quota(False, 5, MIDNIGHT)
    assert consume(6, hour=1, day=5, month=13) == Quota(False, 1, JULY)
    assert consume(6, day=5, total=9) == Quota(False, 1, None)
    assert consume(0, week=3) == Quota(False, 0, MIDNIGHT)
    assert consume(2, day=None) == Quota(True, None, None)
    assert consume(3, at=ago(3), day=11, year=None) == Quota(True, 0, utc("2025-06-13 00:00"))
    assert fresh(account).calls.sum == 13


def test_buffered_writes_and_other_keys_count_towards_the_limit(account):
    with buffered():
        account.calls(endpoints="a").add(4)
        assert not account.calls(endpoints="b").consume(2, day=5)
        assert account.calls(endpoints="b").consume(1, day=5)
    assert account.calls.endpoints.sum == {"a": 4, "b": 1}


def test_a_key_is_used_up_only_by_a_call_that_is_allowed(account):
    consume = Account.calls.of(account.pk)(endpoints="a").consume
    assert [bool(consume(3, once="k", day=limit)) for limit in (2, 3, 3, 0)] == [0, 1, 1, 1]
    assert [consume(3, once=key, day=5).repeat for key in "km"] == [True, False]
    assert consume(0, day=float("inf")) == Quota(True, None, None)
    assert (fresh(account).calls.sum, account.calls.endpoints.sum) == (3, {"a": 3})


def test_upsert_and_children(db):
    calls = Account.calls.upsert(name="new")
    assert (calls.consume(0, day=1).remaining, Account.objects.count()) == (1, 0)
    assert [bool(calls.consume(day=1)) for _ in range(2)] == [True, False]
    section = {"_id": ObjectId(), "clicks_data": {key(TODAY): {"9": 2}}}
    clicks = insert(Book, sections=[section]).sections[0].clicks
    assert ([bool(clicks.consume(day=3)) for _ in range(2)], clicks.sum) == ([True, False], 3)


def test_money_and_floats(account):
    answers = [account.owed.consume(Decimal("0.1"), day=1) for _ in range(11)]
    assert list(map(bool, answers)) == [True] * 10 + [False]
    assert (answers[6].remaining, type(answers[10].remaining)) == (Decimal("0.3"), Decimal)
    account.brief.add(0.1)
    assert account.brief.consume(0.9, day=1)
    allowed = sum(bool(account.calls.consume(0.1, at=ago(hours=n), day=1)) for n in range(12))
    assert allowed in (9, 10)
    assert fresh(account).calls.sum == pytest.approx(allowed / 10)


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_large_calls_that_are_refused_do_not_keep_small_ones_out(account):
    account.calls.add(80)
    sizes = [50, 1] * 15
    answers = race(30, lambda n: Account.calls.of(account.pk).consume(sizes[n], day=100))
    assert list(map(bool, answers)) == [False, True] * 15


@pytest.mark.mongod("runs writes one at a time, and shows no races")
@pytest.mark.parametrize("earlier", [0, 150], ids=["the day decides", "the month decides"])
@pytest.mark.parametrize("name", ["calls", "brief"])
def test_racing_calls_never_pass_a_limit_and_never_miss_room(account, earlier, name):
    getattr(account, name).add(earlier, ago(8))
    Account.brief.archive()

    def work(index):
        chance, tracker = random.Random(index), getattr(Account, name).of(account.pk)
        sizes = [chance.choice([1, 2, 7, 30]) for _ in range(12)]
        return [(n, tracker(endpoints="a").consume(n, day=100, month=220)) for n in sizes]

    answers, room = [a for each in race(8, work) for a in each], min(100, 220 - earlier)
    allowed = sum(n for n, quota in answers if quota)
    assert allowed <= room
    assert all(n > room - allowed for n, quota in answers if not quota)
    tracker = getattr(fresh(account), name)
    assert tracker.today == tracker.endpoints("a").today == allowed


@pytest.mark.parametrize("step", [0, 2])
def test_a_float_is_allowed_while_another_process_archives(account, step):
    def archive_more():
        Account.brief.of(account.pk).add(0, ago(41))
        Account.brief.archive()

    account.brief.add(1, ago(40))
    account.brief.add(7, ago(39))
    Account.brief.archive()
    with at_step(step, archive_more):
        quota = account.brief.consume(0.5, at=ago(40), day=1000)
    assert (quota.allowed, quota.remaining) == (True, 998.5)


KOLKATA_NOON = utc("2025-06-15 06:40")
# What another process does after an account was loaded, and what that adds to the month's usage.
RIVALS = {
    "the same slot": (lambda calls: calls.add(5), 5),
    "another slot of the hour": (lambda calls: calls.add(5, "2025-06-15 06:05Z"), 5),
    "another hour": (lambda calls: calls.add(5, "2025-06-15 01:00Z"), 5),
    "a stored day": (lambda calls: calls.add(5, "2025-06-10 01:00Z"), 5),
    "a new day": (lambda calls: calls.add(5, "2025-06-05 01:00Z"), 5),
    "a later day": (lambda calls: calls.add(5, "2025-06-20 01:00Z"), 5),
    "just before the month": (lambda calls: calls.add(5, "2025-05-31 18:20Z"), 0),
    "across the month's start": (
        lambda calls: (calls.add(-5, "2025-05-31 18:20Z"), calls.add(5, "2025-05-31 18:40Z")),
        5,
    ),
    "an erase": (lambda calls: calls.erase("2025-06-10"), -3),
    "a clear": (lambda calls: calls.clear(), -6),
}


@pytest.mark.parametrize(("rival", "change"), RIVALS.values(), ids=RIVALS)
@pytest.mark.parametrize("spare", [0, -1], ids=["fits", "does not fit"])
def test_a_stale_instance_is_held_to_what_is_stored(account, clock, rival, change, spare):
    clock(KOLKATA_NOON)
    calls = account.calls.in_zone("Asia/Kolkata")
    for amount, at in ((1, None), (2, "2025-05-31 18:40Z"), (3, "2025-06-10 01:00Z")):
        calls.add(amount, at)
    rival(Account.calls.of(account.pk))
    quota = calls.consume(2, month=6 + change + 2 + spare)
    assert (quota.allowed, quota.remaining) == ((False, 1) if spare else (True, 0))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "Asia/Kathmandu"])
@pytest.mark.parametrize("minute", [5, 20, 40])
def test_others_counting_in_the_same_slot_cost_no_extra_command(
    account, clock, commands, zone, minute
):
    clock(NOW.replace(hour=18, minute=minute))
    calls = account.calls.in_zone(zone)
    calls.inc()
    Account.calls.of(account.pk).add(4)
    with commands() as sent:
        assert calls.consume(hour=9, day=10, month=11).remaining == 3
    assert (sent, calls.today) == (["findAndModify"], 6)


def test_a_late_call_gets_through_while_others_keep_counting_elsewhere(account, monkeypatch):
    send, rivals = Collection.find_one_and_update, []

    def after_a_rival(*arguments, **options):
        rivals.append(Account.calls.of(account.pk).inc(ago(len(rivals) % 5)))
        return send(*arguments, **options)

    monkeypatch.setattr(Collection, "find_one_and_update", after_a_rival)
    quota = Account.calls.of(account.pk).consume(at=ago(hours=3), month=100)
    assert (quota.allowed, quota.remaining, len(rivals)) == (True, 93, 6)


def test_new_hours_of_a_day_that_is_open_cause_no_conflict(account, monkeypatch):
    send, hours = Collection.find_one_and_update, [9, 3, 7, 1, 5]

    def after_a_rival(*arguments, **options):
        Account.calls.of(account.pk).inc(ago(1).replace(hour=hours.pop()))
        return send(*arguments, **options)

    monkeypatch.setattr(Collection, "find_one_and_update", after_a_rival)
    Account.calls.of(account.pk).inc()
    assert Account.calls.of(account.pk).consume(month=100).remaining == 96


def test_a_stale_instance_sees_that_a_negative_hour_was_erased(account):
    account.calls.add(10, ago(hours=3))
    account.calls.add(-5)
    Account.calls.of(account.pk).erase(NOW)
    assert not account.calls.consume(day=8)
    assert fresh(account).calls.sum == 10


@given(data=st.data(), edge=st.sampled_from(AWKWARD), name=st.sampled_from(["hour", "day", "week"]))
def test_the_guard_adds_up_open_slots_exactly(db, commands, data, edge, name):
    """The hits arrive after the last read, so only the server's sum can refuse."""
    (zone, day), send = edge, Collection.find_one_and_update
    at = data.draw(instants(day, 1))
    near = st.integers(-5, 5).map(lambda n: at + timedelta(minutes=15 * n))
    hits = data.draw(st.lists(near | instants(day, 2), max_size=12))
    own = period(name, at, zone, 1)
    used = sum(2**n for n, hit in enumerate(hits) if period(name, hit, zone, 1) == own)

    def consume(limit):
        calls = Account.calls.of(Account().save().pk).in_zone(zone)
        # Counts of 0 create each day, which makes the first attempt fail and opens those days.
        zeros = [(0, hit + timedelta(hours=hours)) for hit in (at, *hits) for hours in (-1, 0, 1)]
        rounds = [zeros, [(2**n, hit) for n, hit in enumerate(hits)]]

        def after_rivals(*arguments, **options):
            with buffered():
                for amount, hit in rounds.pop(0) if rounds else ():
                    calls.add(amount, hit)
            return send(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch, commands() as sent:
            patch.setattr(Collection, "find_one_and_update", after_rivals)
            return calls.consume(3, at=at, **{name: limit}), sent.count("findAndModify")

    assert not consume(used + 2)[0]
    quota, attempts = consume(used + 3)
    assert (quota.allowed, quota.remaining, attempts) == (True, 0, 2)


def period(name, at, zone, month_start):
    """What two instants of one period have in common, by brute force."""
    day = local_date(at, zone)
    if name == "month":
        while day.day != min(month_start, calendar.monthrange(day.year, day.month)[1]):
            day -= timedelta(1)
    same = {"hour": clock_hour(at, zone), "week": day.isocalendar()[:2], "year": day.year}
    return {**same, "total": 0}.get(name, day)


EDGES = [*AWKWARD, ("Asia/Kolkata", date(2024, 2, 29)), ("America/St_Johns", date(2023, 2, 28))]


@given(
    data=st.data(),
    edge=st.sampled_from(EDGES),
    name=st.sampled_from(["hour", "day", "week", "month", "year", "total"]),
    month_start=st.sampled_from([1, 3, 27, 29, 30, 31]),
    archived=st.booleans(),
)
def test_periods_against_brute_force(db, data, edge, name, month_start, archived, monkeypatch):
    (zone, day), account = edge, Account(billing_day=month_start).save()
    monkeypatch.setattr(Account._fields["brief"], "month_start", month_start)
    tracker = (account.brief if archived else account.calls).in_zone(zone)
    at = data.draw(instants(day, 1))
    near = st.integers(-5, 5).map(lambda n: at + timedelta(minutes=15 * n))
    hits = data.draw(st.lists(near | instants(day, 2) | instants(day, 35), max_size=15))
    with buffered():
        for index, hit in enumerate(hits):
            tracker.add(2**index, hit)
    Account.brief.archive()

    own = period(name, at, zone, month_start)
    used = sum(2**n for n, hit in enumerate(hits) if period(name, hit, zone, month_start) == own)
    assert not tracker.consume(3, at=at, **{name: used + 2})
    quota = tracker.consume(3, at=at, **{name: used + 3})
    assert (quota.allowed, quota.remaining) == (True, 0)
    if name != "total":
        end = quota.resets_at.astimezone(at.tzinfo)
        around = [period(name, end - timedelta(seconds=s), zone, month_start) for s in (1, 0)]
        assert around[0] == own != around[1]


@pytest.mark.parametrize(
    ("n", "limits", "error", "cause"),
    [
        (-1, {"day": 5}, InputError, "negative"),
        (1, {"day": -5}, InputError, "negative"),
        (1, {}, UsageError, "needs a limit"),
        (1, {"minute": 5}, UsageError, "no period 'minute'"),
        (1, {"day": "5"}, UsageError, "str"),
        (1, {"day": float("nan")}, InputError, "nan"),
    ],
)
def test_bad_input_writes_nothing(account, commands, n, limits, error, cause):
    with commands() as sent, pytest.raises(error, match=cause):
        account.calls.consume(n, **limits)
    assert sent == []


@pytest.mark.mongod("adds text and hashes as if they were 0")
@pytest.mark.parametrize(
    "stored", ["text", {key(TODAY): {"3": "5"}}, {"2025": {"6": {"15": 9}}}], ids=str
)
@pytest.mark.parametrize("period", ["day", "month", "total"])
def test_a_quota_is_not_checked_against_corrupt_data(db, stored, period):
    account = insert(Account, calls_data=stored)
    with pytest.raises(CorruptDataError):
        account.calls.consume(**{period: 5})
    assert collection(Account).find_one()["calls_data"] == stored


def test_months_start_on_the_billing_day(db, clock):
    clock("2026-06-10 12:00")
    account = Account(billing_day=17).save()
    for day in ("2026-05-16", "2026-05-17"):
        account.calls(endpoints="a").inc(day)
    for calls in (account.calls, Account.calls.of(account.pk), account.calls.endpoints("a")):
        assert (calls.this_month.dates[0], calls.this_month.sum) == (date(2026, 5, 17), 1)
        assert calls.last_month.dates[::29] == [date(2026, 4, 17), date(2026, 5, 16)]
        assert calls.all_values[:].by("month").to_dict() == {"2026-04-17": 1, "2026-05-17": 1}
        assert calls.all_values.by("quarter").dates == [date(2026, 4, 1)]

    across = Account.calls.across(Account.objects)
    assert across.last_days(30).sum == 2
    for guess in (lambda: across.this_month, lambda: across.last_days(30).by("month")):
        with pytest.raises(UsageError, match="own month_start"):
            guess()
    with pytest.raises(InputError, match="from 1 to 31"):
        track(month_start=32)


def test_a_period_between_two_instants(account):
    for amount, at in ((1, "05-17 03:00"), (10, "06-01 12:00"), (100, "06-17 20:00")):
        account.calls.add(amount, f"2026-{at}Z")
    for calls in (account.calls, Account.calls.across(Account.objects)):
        days = calls.between("2026-05-17 14:00Z", "2026-06-17 14:00Z")
        assert (days.sum, len(days), len(days.by("hour"))) == (10, 32, 31 * 24)
        assert calls.between("2026-05-17", "2026-06-17 21:00Z").sum == 111
        assert calls.between("2026-05-17", "2026-05-17") == []
    account.calls.inc()
    assert account.calls.between(ago(1)) == [0, 1]
    with pytest.raises(InputError, match=r"14:30\+05:30 or 2026-05-17 14:45\+05:30"):
        account.calls.in_zone("Asia/Kolkata").between("2026-05-17 09:05Z")
    with pytest.raises(InputError, match="earlier one first"):
        account.calls.between(NOW, TODAY)


@given(data=st.data(), awkward=st.sampled_from(AWKWARD), hour=st.integers(4, 23))
def test_consecutive_periods_share_nothing_and_miss_nothing(db, data, awkward, hour):
    (zone, day), hits = awkward, data.draw(st.lists(instants(awkward[1], 1), max_size=12))
    calls, cut = (
        Account().save().calls.in_zone(zone),
        datetime.combine(day, time(hour), ZoneInfo(zone)),
    )
    with buffered():
        for hit in hits:
            calls.inc(hit)
    halves = calls.between(day - timedelta(3), cut).sum, calls.between(cut, day + timedelta(3)).sum
    assert halves == (sum(hit < cut for hit in hits), sum(hit >= cut for hit in hits))

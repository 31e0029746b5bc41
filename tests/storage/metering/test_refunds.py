"""`refund`, and the other calls that release a `once` key."""

from datetime import date, timedelta
from decimal import Decimal, localcontext
from itertools import count

import bson
import pytest

from mongoengine_tracking import InputError, PartialWriteError, UsageError, buffered
from mongoengine_tracking._storage.ledger import ledger
from tests.support.helpers import NOW, TODAY, ago, collection, everything, fresh, race, stored
from tests.support.models import Account
from tests.support.once_keys import ANY_CASE, Member, fill
from tests.support.steps import EVERY_COMMAND, at_step, killed_at, time_out

REAL_LENGTH = ledger.MAX_LEDGER_ENTRIES
FULL = 4  # A short ledger, since many tests fill one for each command that they interrupt.
wherever_the_key_is = pytest.mark.parametrize(
    "others", [0, FULL - 1, FULL + 1], ids=["in the ledger", "in a full ledger", "moved out"]
)


@pytest.fixture(autouse=True)
def _short_ledger(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_LEDGER_ENTRIES", FULL)
    # A rival then repeats a spill that is under way, which is the harder case, and never waits.
    monkeypatch.setattr(ledger, "CLAIM_MILLISECONDS", 0)


def fill_earlier(tracker, number):
    """Use some other keys, on a day that no test looks at."""
    for n in range(number):
        tracker.add(0, ago(200), once=("other", n))


def totals(account):
    calls = fresh(account).calls
    return calls.sum, calls.endpoints.sum


@wherever_the_key_is
@pytest.mark.parametrize("way", ["loaded", "of", "upsert"])
def test_a_refunded_job_is_billed_when_it_is_retried(account, others, way):
    calls = {
        "loaded": account.calls,
        "of": Account.calls.of(account.pk),
        "upsert": Account.calls.upsert(name="a"),
    }[way]
    for _ in range(2):
        quota = calls(endpoints=["a", "b"]).consume(5, day=5, once="job")
        assert (quota.allowed, quota.repeat, calls.today) == (True, False, 5)
        assert totals(account) == (5, {"a": 5, "b": 5})
        fill_earlier(calls, others)
        assert [calls.refund("job"), calls.refund("job"), calls.today] == [5, 0, 0]
        assert totals(account) == (0, {"a": 0, "b": 0})
    assert not calls.consume(6, day=5, once="job")


def test_a_refund_goes_to_the_month_of_its_write(account, clock):
    clock("2025-05-31 23:50")
    assert account.calls(endpoints="a").consume(10, month=10, once="job")
    clock("2025-06-01 00:10")
    assert account.calls(endpoints="b").refund("job") == 10
    for calls in (account.calls, fresh(account).calls, account.calls.endpoints("a")):
        assert (calls.last_month.sum, calls.this_month.sum) == (0, 0)
        assert calls.in_zone("Asia/Kolkata").today.hourly == [0] * 24
    assert list(account.calls.endpoints.sum) == ["a"]
    assert [bool(account.calls.consume(10, month=10)) for _ in range(2)] == [True, False]


@wherever_the_key_is
def test_an_unknown_or_expired_key_refunds_nothing(account, db, clock, others):
    account.calls.add(5, once="job", within=timedelta(minutes=30))
    fill_earlier(account.calls, others)
    clock(NOW + timedelta(minutes=30))
    before = everything(db)
    assert [account.calls.refund(key) for key in ("job", "unknown")] == [0, 0]
    assert (account.brief.refund("job"), Account.calls.upsert(name="new").refund("job")) == (0, 0)
    assert everything(db) == before


@wherever_the_key_is
def test_decimals_floats_and_negative_amounts(account, others):
    price = Decimal("1234567.0000001")
    account.owed(endpoints="a").add(price, once="job")
    fill_earlier(account.owed, others)
    with localcontext() as context:
        context.prec = 3
        refunds = [account.owed.refund("job") for _ in range(2)]
    assert (refunds, set(map(type, refunds))) == ([price, 0], {Decimal})
    assert (fresh(account).owed.sum, account.owed.endpoints.sum) == (0, {"a": 0})
    account.calls.add(0.25, once=1)
    account.calls.dec(once=2)
    assert [account.calls.refund(1), account.calls.refund(2), totals(account)[0]] == [0.25, -1, 0]


def test_an_archived_day(account):
    account.brief(endpoints="a").add(5, ago(40), once="job")
    account.brief(endpoints="a").add(2, ago(40))
    Account.brief.archive()
    assert account.brief.refund("job") == 5
    for _ in range(2):
        for reader in (account.brief, fresh(account).brief, account.brief.endpoints("a")):
            assert (reader.on(ago(40)), reader.sum) == (2, 2)
        Account.brief.archive()
    assert account.brief.consume(0, total=3).remaining == 1


def test_each_child_refunds_its_own(book):
    first, second = (section.clicks for section in book.sections)
    first.add(5, once="job")
    second.add(3, once="job")
    fill(second, FULL)
    assert [first.refund("job"), second.refund("job"), first.refund("job")] == [5, 3, 0]
    second.erase(TODAY)
    fill(second, FULL)
    assert [section.clicks.sum for section in fresh(book).sections] == [0, FULL]


def test_an_instance_that_never_saw_the_write_shows_no_debt(account):
    fresh(account).calls.add(5, once="job")
    with buffered():
        account.calls.inc()
        assert (account.calls.refund("job"), account.calls.today) == (5, 1)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        ("", InputError),
        (" ", InputError),
        (None, InputError),
        (True, UsageError),
        ([1], UsageError),
    ],
)
def test_a_bad_key_sends_nothing(account, commands, key, error):
    with commands() as sent, pytest.raises(error, match="once key"):
        account.calls.refund(key)
    assert sent == []


def test_a_deleted_document_is_reported(account):
    fresh(account).delete()
    with pytest.raises(Account.DoesNotExist):
        account.calls.refund("job")


@wherever_the_key_is
@pytest.mark.parametrize("first_write_died", [False, True])
def test_interrupted_at_each_command_and_run_again(db, others, first_write_died):
    for step in count():
        account = Account().save()
        calls = account.calls(endpoints=["a", "b"])
        calls.add(2)
        killed_at(2 if first_write_died else 99, lambda calls=calls: calls.add(5, once="job"))
        fill_earlier(account.calls, others)
        died = killed_at(step, lambda calls=calls: calls.refund("job"), EVERY_COMMAND)
        was_refunded = totals(account)[0] == 2
        assert calls.refund("job") == (0 if was_refunded else 5)
        assert totals(account) == (2, {"a": 2, "b": 2})
        if not died:
            break
    assert step >= 6


def test_a_retried_job_completes_a_refund_that_failed_halfway(account):
    account.calls(endpoints="a").add(5, once="job")
    with at_step(2, time_out), pytest.raises(PartialWriteError, match="a refund"):
        account.calls.refund("job")
    assert account.calls(endpoints="b").add(3, once="job")
    assert totals(account) == (3, {"a": 0, "b": 3})


RIVALS = {
    "a refund": lambda calls: calls.refund("job"),
    "an erase": lambda calls: calls.erase(ago(1).date()),
    "a spill": lambda calls: [calls.add(0, once=n) for n in range(FULL)],
}


@pytest.mark.parametrize("others", [0, FULL + 1], ids=["in the ledger", "moved out"])
@pytest.mark.parametrize("rival", RIVALS.values(), ids=RIVALS)
def test_another_process_acts_at_any_step_of_a_refund(db, others, rival):
    for step in count():
        account, ran = Account().save(), []
        account.calls(endpoints="a").add(2)
        account.calls(endpoints="a").add(5, ago(1), once="job")
        fill_earlier(account.calls, others)
        other = Account.calls.of(account.pk)
        with at_step(step, lambda other=other, ran=ran: ran.append(rival(other)), EVERY_COMMAND):
            refunded = account.calls.refund("job")
        assert totals(account) == (2, {"a": 2})
        assert [refunded, *ran] != [5, 5]
        if not ran:
            break


@wherever_the_key_is
def test_a_late_spill_does_not_undo_a_refund(db, others):
    for step in count():
        account, ran = Account().save(), []
        account.calls.add(5, once="job")
        fill_earlier(account.calls, others)

        def refund_and_spill(calls=Account.calls.of(account.pk), ran=ran):  # noqa: B008
            ran.append(calls.refund("job"))
            calls.erase(ago(300))

        with at_step(step, refund_and_spill):
            account.calls.erase(ago(301))
        if not ran:
            break
        assert (ran, account.calls.refund("job"), totals(account)[0]) == ([5], 0, 0)
        assert account.calls.add(5, once="job")


CLEARS = {
    "the tracker": lambda calls: calls.clear(),
    "the key": lambda calls: calls.endpoints("a").clear(),
    "the day": lambda calls: calls.erase(ago(1).date()),
}


@pytest.mark.parametrize("clear", CLEARS.values(), ids=CLEARS)
def test_a_late_spill_does_not_bring_back_a_cleared_row(db, clear):
    for step in count():
        account, ran = Account().save(), []
        for n in range(FULL):
            account.calls(endpoints="a").inc(ago(1), once=n)
        other = Account.calls.of(account.pk)
        with at_step(step, lambda other=other, ran=ran: ran.append(clear(other)), EVERY_COMMAND):
            account.calls.inc(once="last")
        if not ran:
            break
        assert fresh(account).calls.endpoints("a").sum == 0
    assert step >= 10


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_racing_refunds_return_each_amount_once(account):
    for n in range(75):
        account.calls(endpoints=n % 3).add(n, once=n)
    refunds = race(6, lambda _: [Account.calls.of(account.pk).refund(n) for n in range(75)])
    assert [sum(each) for each in zip(*refunds, strict=True)] == list(range(75))
    assert totals(account) == (0, dict.fromkeys("012", 0))


def test_a_refund_is_at_most_six_commands_and_the_document_stays_small(
    account, commands, monkeypatch
):
    monkeypatch.setattr(ledger, "MAX_LEDGER_ENTRIES", REAL_LENGTH)
    for n in range(96):
        account.calls(endpoints="a").inc(once=n)
    lengths = set()
    for n in reversed(range(96)):
        with commands() as sent:
            assert Account.calls.of(account.pk).refund(n) == 1
        lengths.add(len(sent))
    assert (min(lengths), max(lengths)) == (3, 6)
    assert len(bson.encode(stored(account))) < 8000


@pytest.fixture(params=["of the unique index", "of the collection"])
def collated(db, request):
    """Return a function that gives a new member's counter, whose commands have a collation."""
    if request.param == "of the unique index":
        return lambda name: Member.calls.upsert(name=name)
    db.create_collection("member", collation=ANY_CASE)
    return lambda name: Member(name=name).save().calls


@pytest.mark.mongod("does not apply collations")
@pytest.mark.parametrize("keyed_every", [1, 3])
def test_a_refund_is_at_most_seven_commands_under_a_collation(collated, commands, keyed_every):
    calls, jobs, lengths = collated("Ann"), range(3 * FULL), set()
    for _ in range(2):  # The second time, each key has been used before.
        for n in jobs:
            (calls if n % keyed_every else calls(endpoints="a")).add(n, once=n)
        for n in jobs:
            with commands() as sent:
                assert calls.refund(n) == n
            lengths.add(len(sent))
    assert max(lengths) == 7
    again = Member.calls.upsert(name="ANN")
    assert (again.refund(1), again.sum, again.endpoints.sum) == (0, 0, {"a": 0})


@pytest.mark.mongod("does not apply collations")
def test_under_a_collation_a_refund_that_spills_completes_a_write_that_died(collated):
    for step in count():
        calls = collated(f"Ann {step}")
        fill_earlier(calls, FULL - 2)
        calls(endpoints="a").add(5, once="job")
        assert killed_at(2, lambda calls=calls: calls(endpoints="b").add(2, once="other job"))
        died = killed_at(step, lambda calls=calls: calls.refund("job"), EVERY_COMMAND)
        calls.refund("job")
        stored_calls = Member.objects.get(name=f"Ann {step}").calls
        assert (stored_calls.sum, stored_calls.endpoints.sum) == (2, {"a": 0, "b": 2})
        if not died:
            break
    assert step >= 12


REMOVALS = {
    "erase": lambda calls: calls.erase(ago(1).date()),
    "erase an hour": lambda calls: calls.erase(ago(1)),
    "erase before": lambda calls: calls.erase(before=TODAY),
    "reset": lambda calls: calls.reset(None, ago(1).date()),
}


@wherever_the_key_is
@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_removing_counts_releases_their_keys_and_no_others(account, others, remove):
    keyed = account.calls(endpoints="a")
    keyed.add(5, ago(1), once="removed")
    keyed.add(2, once="kept")
    fill_earlier(account.calls, others)
    remove(account.calls)
    assert (account.calls.refund("removed"), totals(account)) == (0, (2, {"a": 2}))
    assert [keyed.add(5, ago(1), once="removed"), keyed.add(2, once="kept")] == [True, False]
    assert totals(account) == (7, {"a": 7})
    assert (keyed.refund("removed"), keyed.refund("kept")) == (5, 2)


def test_a_backfill_that_erases_its_range_gives_the_same_total_again(account):
    first, last = date(2024, 1, 1), date(2024, 1, 3)
    for _ in range(2):
        account.calls.erase(first, last)
        for day in range(3):
            account.calls.inc(first + timedelta(day), once=day)
        assert fresh(account).calls.sum == 3


def test_only_the_erased_part_of_a_cut_hour_is_released(account):
    calls = account.calls.in_zone("Asia/Kolkata")
    for minute in (29, 30):
        calls.inc(f"2025-06-10 18:{minute}Z", once=minute)
    calls.erase("2025-06-11")
    assert (calls.refund(29), calls.refund(30)) == (1, 0)


@pytest.mark.parametrize("others", [0, FULL + 1], ids=["in the ledger", "moved out"])
@pytest.mark.parametrize("remove", [REMOVALS["erase"], lambda calls: calls.clear()])
def test_keys_and_counts_agree_wherever_an_erase_is_interrupted(db, others, remove):
    for step in count():
        account = Account().save()
        account.calls.add(5, ago(1), once="job")
        fill_earlier(account.calls, others)
        died = killed_at(step, lambda account=account: remove(account.calls))
        account.calls.add(5, ago(1), once="job")
        assert totals(account)[0] == 5
        if not died:
            break


@wherever_the_key_is
@pytest.mark.parametrize("keys", [("$a",), None], ids=["one key", "every key"])
def test_a_cleared_key_is_neither_refunded_nor_remembered(account, db, others, keys):
    account.calls(endpoints=["$a", "b"]).add(5, once="job")
    fill_earlier(account.calls, others)
    (account.calls.endpoints(*keys) if keys else account.calls.endpoints).clear()
    assert "$a" not in repr(everything(db))
    assert account.calls.refund("job") == 5
    assert totals(account) == (0, {"b": 0} if keys else {})


def test_clear_deletes_the_keys_that_moved_out(account):
    fill(account.calls, FULL + 1)
    fill(account.brief, FULL + 1)
    account.calls.clear()
    assert collection(Account, "_once").count_documents({}) == FULL
    assert (account.calls.refund("filler 0"), account.brief.refund("filler 0")) == (0, 1)


def test_an_erase_between_the_total_and_the_row_of_a_refund(account):
    account.calls(endpoints="a").add(5, once="job")
    with at_step(2, lambda: fresh(account).calls.erase(TODAY)):
        assert account.calls.refund("job") == 5
    assert totals(account) == (0, {})


@pytest.mark.mongod("has no profiler")
def test_an_erase_examines_only_the_keys_that_it_releases(account, db):
    account.calls.inc(ago(1), once="job")
    fill_earlier(account.calls, 10 * FULL)
    db.command("profile", 2)
    try:
        account.calls.erase(ago(1))
    finally:
        db.command("profile", 0)
    assert max(entry.get("docsExamined", 0) for entry in db.system.profile.find()) <= 2
    assert account.calls.refund("job") == 0

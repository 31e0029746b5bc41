"""A key counts once."""

from datetime import timedelta
from itertools import count

import bson
import pytest

from mongoengine_tracking import (
    InputError,
    PartialWriteError,
    UsageError,
    buffered,
)
from tests.support.helpers import NOW, ago, collection, fresh, race, stored
from tests.support.models import Account
from tests.support.once_keys import FULL, Member, fill
from tests.support.steps import EVERY_COMMAND, at_step, killed_at, time_out


@pytest.mark.parametrize("others", [0, 2 * FULL], ids=["in the document", "moved out"])
def test_a_repeat_counts_nothing_however_it_is_reached(account, others):
    assert account.calls.add(5, once="task") is True
    fill(account.calls, others)
    for calls in (account.calls, Account.calls.of(account.pk), Account.calls.upsert(name="a")):
        assert (calls.add(5, once="task"), calls.dec(once="task")) == (False, False)
        assert calls.inc(ago(3), once="task", refresh=True) == 0
    assert account.calls.today == fresh(account).calls.sum == 5 + others
    assert account.brief.inc(once="task")
    assert Account.calls.upsert(name="new").inc(once="task", refresh=True) == 1


@pytest.mark.parametrize("others", [0, 2 * FULL], ids=["in the document", "moved out"])
def test_the_window_runs_from_the_write_that_counted(account, clock, others):
    def read():
        return account.calls(endpoints="a").inc(ago(40), once=7, within=timedelta(minutes=30))

    seen = [read()]
    fill(account.brief, 1)
    fill(account.calls, others)
    for minutes in (29, 30, 59, 60):
        clock(NOW + timedelta(minutes=minutes))
        seen.append(read())
    assert seen == [True, False, True, False, True]
    assert account.calls.endpoints.sum == {"a": 3}


def test_keys_are_hashed_expire_and_do_not_make_the_document_grow(account, db):
    for n in range(100):
        account.calls(endpoints="a").inc(once=f"secret-{n}")
    everything = [stored(account), *db.account_aggregates.find(), *db.account_once.find()]
    assert not any(b"secret" in bson.encode(each) for each in everything)
    assert (len(everything), len(stored(account)["calls_once"]["keys"])) == (2 + 96, 4)
    assert db.account_once.index_information()["expires_at_1"]["expireAfterSeconds"] == 0
    account.delete()
    assert db.account_once.count_documents({}) == 0


def test_it_is_never_buffered_and_none_is_an_ordinary_write(account):
    with buffered():
        assert (account.calls.inc(once=None), account.calls.inc(once=0)) == (None, True)
        assert fresh(account).calls.sum == 1
    assert fresh(account).calls.sum == 2


@pytest.mark.parametrize("before", [0, FULL], ids=["with room", "when full"])
def test_a_caller_that_dies_at_any_step_can_call_again(db, before):
    for step in count():
        calls = Account().save().calls
        fill(calls(endpoints="filler"), before)
        died = killed_at(step, lambda calls=calls: calls(endpoints=["a", "b"]).add(100, once="k"))
        calls(endpoints=["a", "b"]).add(100, once="k")
        assert calls.inc(refresh=True) == 101 + before
        assert calls.endpoints.sum == {"a": 100, "b": 100} | ({"filler": before} if before else {})
        if not died:
            break
    assert step >= (8 if before else 4)


def test_a_repeat_completes_the_first_write_whatever_it_is_given(account, clock):
    with at_step(2, time_out), pytest.raises(PartialWriteError, match="once="):
        account.calls(endpoints="a").add(5, once="k")
    clock(ago(-1))
    assert account.calls(endpoints="b").add(9, once="k") is False
    assert account.calls.endpoints.last_days(2) == {"a": [5, 0]}


def test_rows_that_nobody_repeats_are_completed_later(account):
    assert killed_at(2, lambda: account.calls(endpoints="a").inc(once="k"))
    fill(account.calls)
    assert account.calls.endpoints.sum == {"a": 1}


def test_a_repeat_does_not_bring_back_a_key_that_was_cleared(account):
    account.calls(endpoints="a").inc(once="k")
    account.calls.endpoints("a").clear()
    assert (account.calls(endpoints="a").inc(once="k"), account.calls.endpoints.sum) == (False, {})
    assert account.calls(endpoints="a").inc(once="new")
    assert account.calls.endpoints.sum == {"a": 1}


def test_clear_forgets_the_keys_and_a_new_document_has_none(account):
    for start_again in (
        lambda: account.calls.clear(),
        lambda: collection(Account).delete_one({}) and Account(id=account.pk).save(),
    ):
        fill(account.calls(endpoints="a"), FULL + 2)
        start_again()
    fill(account.calls(endpoints="a"), FULL + 2)
    assert fresh(account).calls.sum == account.calls.endpoints("a").sum == FULL + 2


def test_a_replacing_save_keeps_the_keys(account):
    account.calls.inc(once="k")
    Account(id=account.pk).save()
    assert fresh(account).calls.inc(once="k") is False


def test_each_child_has_its_own_keys(book):
    first, second = (section.clicks for section in book.sections)
    assert [each.inc(once="k") for each in (first, second, first)] == [True, True, False]
    fill(first)
    assert (fresh(book).sections[0].clicks.inc(once="k"), first.sum) == (False, 1 + FULL)
    book.update(pop__sections=1)
    with pytest.raises(book.DoesNotExist, match="no stored child"):
        second.inc(once="other")


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_racing_callers_count_one_between_them(db):
    def deliver(_):
        calls = Account.calls.upsert(name="new")
        return sum(calls(endpoints=n % 3).inc(once=n) for n in range(75))

    assert sum(race(6, deliver)) == Account.objects.get().calls.sum == 75
    assert Account.objects.get().calls.endpoints.sum == dict.fromkeys("012", 25)


def test_the_side_collection_exists_before_a_key_is_looked_up_in_it(account, db, commands):
    """MongoDB 8.3 kills a lookup if a racing caller creates its collection meanwhile."""
    assert "account_once" not in db.list_collection_names()
    with commands() as sent:
        assert account.calls.inc(once="k") is True
    assert sent.index("createIndexes") < sent.index("aggregate")
    assert "account_once" in db.list_collection_names()


def test_what_it_costs(account, commands):
    fill(account.calls, FULL + 1)
    for key in ("new", "new"):
        with commands() as sent:
            for n in range(4 * FULL):
                account.calls.inc(once=(key, n))
        assert len(sent) <= 4 * (2 * FULL + 4)  # Two each, and four to move them out.
    assert len(sent) <= 4 * FULL * 1.1


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"once": ""}, InputError, "empty"),
        ({"once": " "}, InputError, "empty"),
        ({"once": True}, UsageError, "such as an id"),
        ({"once": object()}, UsageError, "does not say which"),
        ({"once": "k", "within": timedelta()}, InputError, "positive"),
        ({"once": None, "within": timedelta(-1)}, InputError, "positive"),
        ({"once": "k", "within": 30}, UsageError, "timedelta"),
    ],
)
def test_bad_input_writes_nothing(account, commands, options, error, cause):
    for write in (account.calls.inc, lambda **given: account.calls.consume(day=5, **given)):
        with commands() as sent, pytest.raises(error, match=cause):
            write(**options)
        assert sent == []


def test_a_deleted_document_is_reported(account):
    fresh(account).delete()
    for write in (lambda: account.calls.inc(once=1), lambda: account.calls.consume(day=1)):
        with pytest.raises(Account.DoesNotExist):
            write()


def test_a_row_that_cannot_be_written_holds_up_no_other_key(account, caplog):
    account.calls(endpoints="bad").inc()
    collection(Account, "_aggregates").update_one({}, {"$set": {"calls_data": None}})
    with pytest.raises(PartialWriteError):
        account.calls(endpoints="bad").inc(once="k")
    fill(account.calls, FULL + 1)
    account.calls.endpoints("bad").clear()
    assert (account.calls.inc(once="k"), account.calls.sum) == (False, FULL + 3)
    assert "Dropped a count under the endpoints row 'bad'" in caplog.text


def test_long_aggregate_keys_do_not_make_the_document_grow(account):
    for n in range(8):
        account.calls(endpoints=[f"{each}" * 300 for each in range(5)]).inc(once=n)
        assert len(bson.encode(stored(account))) < 8000
    assert set(account.calls.endpoints.sum.values()) == {8}


def test_rows_that_outlived_their_document_go_on_counting(account, clock):
    fill(account.calls(endpoints="a"), 40)
    clock(NOW + timedelta(minutes=1))
    collection(Account).delete_one({})  # As a TTL index would.
    collection(Account).update_one({"_id": account.pk}, {"$set": {"name": "a"}}, upsert=True)
    calls = fresh(account).calls
    fill(calls(endpoints="a"), 3)
    assert (calls.sum, calls.endpoints.sum) == (3, {"a": 43})


def restore(document):
    """Return an action that puts a stored account in place, as a rollback or a retry would."""
    return lambda: collection(Account).replace_one({"_id": document["_id"]}, document)


def test_a_write_that_is_rolled_back_and_retried_during_a_spill_drops_no_key(account):
    fill(account.calls, FULL - 1)
    rolled_back = stored(account)
    account.calls.inc(once="retried")
    retried = stored(account)
    with (
        at_step(1, restore(rolled_back), EVERY_COMMAND),  # After the ledger is read,
        at_step(3, restore(retried), EVERY_COMMAND),  # and after it is checked.
    ):
        assert account.calls.inc(once="new")
    assert [account.calls.inc(once=key) for key in ("filler 0", "retried", "new")] == [False] * 3
    assert fresh(account).calls.sum == FULL + 1


def test_a_spill_records_no_key_that_was_rolled_back(account):
    fill(account.calls, FULL - 2)
    rolled_back = stored(account)
    account.calls.inc(once="winner")
    account.calls.inc(once="retried")
    on_new_primary = stored(account)
    restore(rolled_back)()
    account.calls.inc(once="lost")
    on_old_primary = stored(account)
    on_old_primary["calls_once"]["keys"].append(on_new_primary["calls_once"]["keys"][-1])
    restore(on_old_primary)()
    with at_step(1, restore(on_new_primary), EVERY_COMMAND):
        assert account.calls.inc(once="new")
    assert [account.calls.inc(once=key) for key in ("winner", "lost")] == [False, True]


@pytest.mark.mongod("has no profiler")
def test_a_key_is_found_by_its_index_under_a_collation(db):
    calls = Member.calls.upsert(name="Ann")
    fill(calls, FULL + 1)
    others = ({"_id": {"ledger": bson.ObjectId(), "key": b"k"}} for _ in range(5000))
    db.member_once.insert_many(others)
    db.command("profile", 2)
    try:
        again = Member.calls.upsert(name="ANN")
        assert [again.inc(once=key) for key in ("filler 0", "new", "new")] == [False, True, False]
    finally:
        db.command("profile", 0)
    assert max(entry.get("docsExamined", 0) for entry in db.system.profile.find()) == 1

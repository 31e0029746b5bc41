"""What a decimal counter has beyond the contract."""

import copy
import pickle
from decimal import Decimal, localcontext

import pytest
from bson import Decimal128

from mongoengine_tracking import Day, InputError, UsageError, buffered
from tests.support.helpers import TODAY, ago, fresh, insert, key, stored
from tests.support.models import Account


def test_ten_dimes_are_one_and_every_figure_is_a_decimal(db):
    account = Account().save()
    for _ in range(10):
        account.owed(endpoints="a").add(Decimal("0.1"))
    assert stored(account)["owed_data"] == {key(TODAY): {"12": Decimal128("1.0")}}
    across = Account.owed.across(Account.objects)
    for owed in (account.owed, fresh(account).owed, across, across.endpoints("a")):
        week = owed.last_days(7)
        figures = [owed.today, owed.sum, week.sum, week.max, owed.today.hourly[12], owed.overall()]
        figures += [week.by("month")[0], week.to_dict()[str(TODAY)], owed.today + owed.yesterday]
        assert figures == [1] * 9
        assert all(isinstance(each, Decimal) for each in (*figures, owed.yesterday, week[:0].sum))
    assert repr([across.top()[0][1], next(across.records())["value"]]) == repr([Decimal("1.0")] * 2)
    for day in (pickle.loads(pickle.dumps(week[-1])), copy.deepcopy(week[-1])):
        assert (day, day.date, isinstance(day, Day)) == (1, TODAY, True)
    assert week.sparkline().startswith("<svg")


def test_the_applications_own_precision_rounds_nothing(db):
    account, large = Account().save(), Decimal("123456789012345678.0000000001")
    with localcontext() as context, buffered():
        context.prec = 4
        for at in (None, None, ago(minutes=20)):
            account.owed.in_zone("Asia/Kolkata").add(large, at)
        totals = [account.owed.in_zone("Asia/Kolkata").last_days(2).sum, account.owed.sum]
    assert [*totals, fresh(account).owed.sum] == [Decimal("370370367037037034.0000000003")] * 3


def test_it_keeps_what_a_plain_counter_stored(db):
    account = insert(Account, owed_data={key(TODAY): {"12": 3, "11": 0.1}})
    account.owed.add(Decimal("0.25"))
    account.owed.inc(ago(hours=1), once="k")
    assert account.owed.today == fresh(account).owed.sum == Decimal("4.35")


@pytest.mark.parametrize(
    ("amount", "error"),
    [
        (0.1, UsageError),
        ("0.1", UsageError),
        (True, UsageError),
        (Decimal("NaN"), InputError),
        (Decimal("1e30"), InputError),
        (Decimal("0." + "1" * 40), InputError),
    ],
)
def test_what_is_not_exact_is_refused(db, commands, amount, error):
    owed = Account().save().owed
    for write in (owed.add, owed.set, lambda n: owed.consume(n, day=5)):
        with commands() as sent, pytest.raises(error):
            write(amount)
        assert sent == []


def test_an_instance_has_the_decimal_places_that_the_server_has(db):
    account = Account().save()
    for text in ("1.0", "1.00"):
        account.owed.add(Decimal(text))
    assert str(account.owed.sum) == str(account.reload().owed.sum) == "2.00"

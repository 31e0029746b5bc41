"""What a `Quota` says of each limit, periods of the caller's own, and handles that are kept."""

from decimal import Decimal

import pytest
from mongoengine import Document, IntField, StringField

from mongoengine_tracking import InputError, Tracking, UsageError, aggregate, track
from tests.support.helpers import NOW, ago, everything, fresh, race, utc
from tests.support.models import Account

MIDNIGHT, JULY = utc("2025-06-16 00:00"), utc("2025-07-01 00:00")


class Customer(Tracking, Document):
    name = StringField(unique=True, sparse=True)
    tz = StringField()
    billing_day = IntField()
    calls = track(timezone=lambda c: c.tz, month_start=lambda c: c.billing_day)
    endpoints = aggregate()


def figures(usage):
    return usage.used, usage.limit, usage.remaining, usage.resets_at


def test_each_limit_has_its_own_figures(account):
    account.calls.add(8, ago(3))
    quota = account.calls.consume(2, day=5, month=100, total=20, week=None, once="k")
    repeat = account.calls.consume(2, day=5, month=100, total=20, week=None, once="k")
    for answer in (quota, repeat):
        assert figures(answer["day"]) == (2, 5, 3, MIDNIGHT)
        assert figures(answer["month"]) == (10, 100, 90, JULY)
        assert figures(answer["total"]) == (10, 20, 10, None)
        assert figures(answer["week"]) == (None, None, None, None)
        assert (answer.refused_by, "day" in answer, "year" in answer) == ((), True, False)
    with pytest.raises(UsageError, match=r"gave no limit 'year'\. It gave 'day', 'month'"):
        quota["year"]


def test_a_refusal_names_its_limits(account):
    account.calls.add(8, ago(3))
    quota = account.calls.consume(6, hour=6, day=5, month=13, year=None)
    assert (quota.refused_by, figures(quota["month"])) == (("day", "month"), (8, 13, 5, JULY))
    looked = account.calls.consume(0, day=0, month=5)
    assert (looked.refused_by, figures(looked["month"])) == (("month",), (8, 5, 0, JULY))


def test_a_customer_without_a_plan_has_no_limit(account):
    quota = account.calls.consume(limit=None, since=None, until=None)
    assert (quota.allowed, list(quota), quota["limit"].limit) == (True, ["limit"], None)


def test_decimals(account):
    usage = account.owed.consume(Decimal("0.8"), day=1)["day"]
    assert figures(usage)[:3] == (Decimal("0.8"), 1, Decimal("0.2"))
    assert {type(figure) for figure in figures(usage)[:3]} == {Decimal}
    assert (usage.crossed(0.8), usage.crossed(Decimal("0.81"))) == (True, False)


def test_a_template_reads_a_quota(account, django_settings):
    from django.template import Context, Template

    page = Template("{{ quota.remaining }} {{ quota.month.used }}")
    assert page.render(Context({"quota": account.calls.consume(2, month=5)})) == "3 2"


@pytest.mark.parametrize(
    ("amount", "limit", "share", "call"),
    [(1, 10, 0.8, 8), (3, 10, 0.8, 3), (1, 100, 0.07, 7), (0.1, 1, 0.8, 8), (5, 10, 1, 2)],
)
def test_exactly_one_call_crosses_a_share(account, amount, limit, share, call):
    answers = [account.calls.consume(amount, day=limit) for _ in range(12)]
    assert [n for n, quota in enumerate(answers, 1) if quota["day"].crossed(share)] == [call]


def test_only_a_call_that_counts_crosses(account):
    consume = account.calls.consume
    answers = [consume(8, day=10, once=1), consume(8, day=10, once=1), consume(8, day=10)]
    answers += [consume(0, day=10), consume(8, day=None)]
    assert [quota["day"].crossed(0.8) for quota in answers] == [True] + [False] * 4


@pytest.mark.parametrize(
    ("share", "error"),
    [(80, InputError), (0, InputError), (float("nan"), InputError), ("80%", UsageError)],
)
def test_a_bad_share(account, share, error):
    with pytest.raises(error, match=r"such as 0\.8"):
        account.calls.consume(day=1)["day"].crossed(share)


@pytest.mark.mongod("runs writes one at a time, and shows no races")
def test_one_of_many_racing_calls_crosses(account):
    def work(index):
        calls = fresh(account).calls
        return [calls.consume(at=ago(hours=index % 2), day=50)["day"] for _ in range(10)]

    usages = [usage for each in race(6, work) for usage in each]
    assert [usage.used for usage in usages if usage.crossed(0.8)] == [40]


@pytest.mark.parametrize("name", ["calls", "brief", "owed"])
@pytest.mark.parametrize("way", ["loaded", "of", "upsert"])
@pytest.mark.parametrize("until", [None, "2025-06-15 12:15Z"])
def test_a_period_of_the_callers_own(account, name, way, until):
    tracker = getattr(account, name)
    for amount, at in ((100, "2025-04-20 14:29Z"), (3, "2025-04-20 14:30Z"), (4, ago(1))):
        tracker.add(amount, at)
    Account.brief.archive()
    if way != "loaded":
        on_class = getattr(Account, name)
        tracker = on_class.of(account.pk) if way == "of" else on_class.upsert(name="a")
    period = {"limit": 10, "since": "2025-04-20 14:30Z", "until": until}
    quota = tracker(endpoints="a").consume(2, day=50, **period)
    assert figures(quota["limit"]) == (9, 10, 1, until and utc("2025-06-15 12:15"))
    assert (quota.remaining, quota["day"].used) == (1, 2)
    assert tracker.consume(2, day=50, **period).refused_by == ("limit",)
    assert tracker.consume(1, day=2, **period).refused_by == ("day",)

    getattr(fresh(account), name).add(1, "2025-04-20 14:45Z")  # Behind a loaded tracker's back.
    assert not tracker.consume(1, **period)
    getattr(fresh(account), name).add(-1, "2025-04-20 14:45Z")
    assert tracker.consume(1, **period)


def test_dates_as_bounds_are_their_first_instants_in_the_zone(book):
    clicks = book.sections[0].clicks.in_zone("Asia/Kolkata")
    for at in ("2025-06-09 18:29Z", "2025-06-09 18:30Z", "2025-06-15 18:30Z"):
        clicks.inc(at)
    usage = clicks.consume(limit=5, since="2025-06-10", until="2025-06-16")["limit"]
    assert figures(usage) == (2, 5, 3, utc("2025-06-15 18:30"))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"since": ago(1), "day": 5}, UsageError, "limit=, which is missing"),
        ({"until": ago(-1), "day": 5}, UsageError, "limit=, which is missing"),
        ({"limit": 5}, UsageError, "needs since="),
        ({"limit": 5, "until": ago(-1)}, UsageError, "needs since="),
        ({"limit": 5, "since": ago(1), "until": ago(2)}, InputError, "not after since"),
        ({"limit": 5, "since": NOW, "until": NOW}, InputError, "not after since"),
        ({"limit": 5, "since": ago(-1)}, InputError, "outside its period"),
        ({"limit": None, "since": ago(1), "until": NOW}, InputError, "outside its period"),
        ({"limit": 5, "since": ago(1), "at": ago(2)}, InputError, "outside its period"),
        ({"limit": 5, "since": ago(1, minutes=7)}, InputError, "divided at :00, :15 and :30"),
        ({"limit": -5, "since": ago(1)}, InputError, "negative"),
    ],
)
def test_a_bad_period_writes_nothing(db, options, error, cause):
    with pytest.raises(error, match=cause):
        Account.calls.upsert(name="new").consume(once="k", **options)
    assert everything(db) == {}


def test_a_limit_on_one_key_is_refused_with_the_recipe(account):
    with pytest.raises(UsageError, match=r"apply to the total.*A quota for each API key"):
        account.calls.endpoints("k2").consume(day=5)
    assert fresh(account).calls.sum == 0


@pytest.mark.parametrize("way", ["of", "upsert"])
def test_a_handle_that_is_kept_follows_the_billing_day_and_the_zone(db, commands, way):
    customer = Customer(name="a", tz="UTC", billing_day=1).save()
    calls = Customer.calls.of(customer.pk) if way == "of" else Customer.calls.upsert(name="a")
    one_key = calls.endpoints("a")
    calls(endpoints="a").add(7, ago(10))
    assert (calls.consume(month=10).resets_at, one_key.this_month.sum) == (JULY, 7)

    customer.update(billing_day=10, tz="Asia/Tokyo")
    with commands() as sent:
        quota = calls.consume(month=10)
    assert (quota["month"].used, quota.resets_at) == (2, utc("2025-07-09 15:00"))
    assert sent == ["find", "findAndModify"]
    with commands() as sent:
        assert calls.this_month.sum == 2
    assert sent == ["find", "find"]
    assert (one_key.this_month.sum, calls.today.hourly[21]) == (0, 2)


def test_a_stale_instance_notices_a_history_that_was_cleared_and_rebuilt(account):
    for amount in (1, 9):
        stale = fresh(account)
        account.brief.clear()
        account.brief.add(amount, ago(40))
        Account.brief.archive()
    assert not stale.brief.consume(2, total=10)

"""What format 4 added must mean the same for good. Add fixtures; never edit one."""

import pytest

from mongoengine_tracking import InputError
from tests.support.helpers import fixture_text, insert_fixture
from tests.support.models import Account


@pytest.fixture
def calls(db, clock):
    """A counter with one finished `set`, and another whose process died after claiming a spill."""
    clock("2100-01-01 12:00")
    insert_fixture(db, fixture_text("format-4-corrections.json"))
    return Account.objects.get().calls


@pytest.mark.parametrize(("key", "charged"), [("replaced", 5), ("being replaced", 3)])
def test_the_key_of_a_replaced_write_holds_until_it_is_erased(calls, key, charged):
    assert (calls.refund(key), calls.consume(charged, day=99, once=key).repeat) == (0, True)
    with pytest.raises(InputError, match=f"was charged {charged}"):
        calls.consume(charged + 1, day=99, once=key)
    assert (calls.last_days(2), calls.endpoints("a").sum) == ([9, 1], 9)
    calls.erase("2099-12-31", "2100-01-01")
    assert (calls.inc(once=key), calls.sum) == (True, 1)

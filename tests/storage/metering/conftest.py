import pytest

from tests.support.models import Account


@pytest.fixture
def account(db):
    return Account(name="a").save()

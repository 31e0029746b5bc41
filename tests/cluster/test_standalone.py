import pytest

from tests.cluster.outages import write_while_down


@pytest.fixture(scope="module")
def server(standalone):
    return standalone.uri


def test_the_server_is_down_for_a_while(proxy, standalone):
    assert write_while_down(standalone) == (3, {"firefox": 3})

import pytest

from tests.web.dashboard_support import Story


@pytest.fixture
def story(db):
    return Story(url="/a").save()

"""numpy and pandas."""

import numpy as np
import pandas as pd
import pytest

from tests.support.helpers import TODAY, ago
from tests.support.models import Page


@pytest.fixture
def page(page):
    page.visits(browsers="a").add(np.int64(1), ago(1))
    page.visits(browsers="b").add(np.float32(4.5), pd.Timestamp(ago(0)))
    return page


def test_numpys_functions_take_a_series(page, room):
    days = page.visits.last_days(np.int64(2))
    assert [f(days) for f in (np.sum, np.mean, np.max, np.min, np.median)] == [
        5.5,
        2.75,
        4.5,
        1,
        2.75,
    ]
    assert np.concatenate([days, days]).tolist() == [1, 4.5, 1, 4.5]
    assert (np.average(days, weights=days), np.sqrt(days)[0]) == (pytest.approx(21.25 / 5.5), 1)
    assert Page.visits.top(np.int32(1), days=np.int64(7), at_least=np.float64(1)) == [(page, 5.5)]
    assert Page.objects.with_tracking(days=np.int64(2)).get().visits.last_hours(np.int8(1)) == [4.5]
    room.temperature.set(3)
    assert np.sum(room.temperature.last_days(1)) == 3


def test_pandas_takes_series_and_records(page):
    days = page.visits.last_days(2)
    assert pd.Series(days, index=days.dates)[TODAY] == pd.Series(days.to_dict()).iloc[-1] == 4.5
    assert pd.DataFrame(page.visits.browsers.last_days(2)).sum().to_dict() == {"a": 1, "b": 4.5}
    frame = pd.DataFrame(Page.visits.across(Page.objects).records(days=30, per="browsers"))
    assert frame.groupby("browsers")["value"].sum().to_dict() == {"a": 1, "b": 4.5}

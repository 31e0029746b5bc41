"""What `by` refuses."""

import pytest

from mongoengine_tracking import InputError, UsageError


def test_a_series_with_a_replaced_value_cannot_be_regrouped(page):
    series = page.visits.last_days(14)
    series[0] = 99
    with pytest.raises(UsageError, match="was replaced"):
        series.by("week")


def test_two_centuries_by_the_hour_are_refused_with_the_limit(page):
    series = page.visits.last_days(200 * 365)
    with pytest.raises(InputError, match=r"at most [\d,]+ hours, not 1,752,000"):
        series.by("hour")

"""What histograms have beyond the contract."""

import random
from math import ceil
from statistics import fmean

import pytest

from mongoengine_tracking import (
    CorruptDataError,
    InputError,
    UsageError,
    buffered,
    flush,
    histogram,
)
from tests.support import access_log
from tests.support.helpers import ago, collection
from tests.support.models import Meter

SHAPES = {
    "uniform": lambda chance: chance.uniform(0, 1000),
    "log-normal": lambda chance: chance.lognormvariate(0, 3),
    "constant": lambda chance: 0.231,
    "two peaks": lambda chance: chance.gauss(chance.choice([0.05, 30]), 0.01),
    "signed": lambda chance: chance.choice([0, 1, 1, -1, -1]) * chance.lognormvariate(0, 9),
}


@pytest.fixture
def meter(db):
    return Meter().save()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_every_percentile_is_within_one_percent(meter, shape):
    chance = random.Random(1)
    values = sorted(shape(chance) for _ in range(10_000))
    for value in values:
        meter.latency.observe(value, ago(chance.randrange(3)))
    week = meter.latency.last_days(7)
    for tenths in range(0, 1001, 3):
        exact = values[max(ceil(tenths * 10), 1) - 1]
        assert week.percentile(tenths / 10) == pytest.approx(exact, rel=0.01, abs=1e-9)
    assert (week.min, week.max, week.readings) == (values[0], values[-1], 10_000)
    assert (week.percentile(0), week.percentile(100)) == (values[0], values[-1])
    assert week.mean == pytest.approx(fmean(values))
    assert meter.latency.overall() == week.by("month")[0] == week.percentile(95)


def test_a_day_is_its_declared_percentile(meter):
    assert (meter.latency.today, meter.latency.last_days(2).percentile(50)) == (None, None)
    for value in (-5, 0, 0, 0, 10):
        meter.latency.observe(value)
    day = meter.latency.today
    assert (day, day.percentile(50), day.min, day.mean, day.readings) == (10, 0, -5, 1, 5)
    assert (Meter.latency.kind, Meter.latency.percentile) == ("histogram", 95)
    with pytest.raises(UsageError, match="no sum"):
        _ = meter.latency.last_days(2).sum


def test_bad_input_loses_nothing(meter):
    meter.latency.observe(1)
    for bad in (float("nan"), float("inf"), None, "5"):
        with pytest.raises((InputError, UsageError)):
            meter.latency.observe(bad)
    for percent in (-1, 100.5, float("nan")):
        for misuse in (meter.latency.today.percentile, lambda p: histogram(percentile=p)):
            with pytest.raises(InputError):
                misuse(percent)
    assert meter.latency.today.readings == 1


def test_a_damaged_slot_is_an_error(meter):
    for reading in (1, 2, 3):
        meter.latency.observe(reading)
    flush()
    collection(Meter, "_sketches").update_one({}, {"$inc": {"log.sketches.0.count": 1}})
    with pytest.raises(CorruptDataError, match="do not add up"):
        _ = meter.latency.today


@pytest.mark.mongod("takes minutes over this much data")
def test_the_response_sizes_of_a_real_access_log(db, real_data):
    meter = Meter().save()
    with buffered():
        for line in access_log.lines(real_data):
            if line.size != "-":
                meter.latency.observe(int(line.size), line.time)
    sizes = meter.latency.all_values
    middle = [pytest.approx(size, rel=0.01) for size in (12_292, 171_717, 1_199_558)]
    assert [sizes.percentile(n) for n in (0, 50, 95, 99, 100)] == [35, *middle, 69_192_717]
    assert sizes.readings == 9331

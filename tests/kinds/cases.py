"""What the shared tests need to know of each kind. A new kind joins them with one entry."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property, partial
from math import ceil
from statistics import fmean

import pytest
from hypothesis import strategies as st
from mongoengine import Decimal128Field, Document, FloatField, IntField, StringField

from mongoengine_tracking import Tracking, aggregate, gauge, histogram, track, unique
from tests.support import oracle


@dataclass(repr=False)
class Case:
    name: str
    declare: Callable
    write: Callable  # (tracker, value, at)
    values: st.SearchStrategy
    # The figure of some values in time order, by brute force. It gets [] for an empty period.
    figure: Callable
    # What `top` ranks by: {the argument `by`: a function like `figure`}.
    ranks: dict
    # What a series knows of all its values: {attribute: a function like `figure`}.
    overall: dict
    # A call that replaces an hour or a day with one value, like `write`.
    replace: Callable | None = None
    all_time: tuple = ()  # Those of `overall` that the tracker itself has.
    samples: tuple = (3, 8, 5)
    options: dict = field(default_factory=lambda: {"keep_days": 10})
    total_field: type | None = None  # The class of the field `total`, which a counter then keeps.
    is_packed: bool = False  # Whether a sketch's log is packed after every few writes.

    @cached_property
    def model(self):
        members = {
            "title": StringField(),
            "it": self.declare(**self.options),
            "browsers": aggregate(),
            "countries": aggregate(cross=["browsers"]),
            "meta": {"collection": "contract"},
        }
        if self.total_field:
            members["total"] = self.total_field(default=self.total_field().to_python(0))
            members["it"] = self.declare(**self.options, total_field="total")
        name = "Contract" + self.name.title()
        globals()[name] = type(name, (Tracking, Document), {**members, "__module__": __name__})
        return globals()[name]  # Where pickle looks for it.


def or_none(function):
    return lambda values: function(values) if values else None


def different(values):
    return len(set(values))


last = or_none(lambda values: values[-1])
mean = or_none(lambda values: pytest.approx(fmean(values)))
upper_quartile = or_none(lambda v: pytest.approx(sorted(v)[ceil(len(v) * 0.75) - 1], rel=0.01))
OF_READINGS = {"min": or_none(min), "max": or_none(max), "mean": mean, "readings": len}

CASES = [
    Case(
        "counter",
        track,
        lambda it, value, at: it.add(value, at),
        oracle.amounts,
        figure=sum,
        ranks={None: lambda values: sum(values) or None},
        overall={"sum": sum},
        all_time=("sum",),
        replace=lambda it, value, at: it.set(value, at),
    ),
    Case(
        "gauge",
        gauge,
        lambda it, value, at: it.set(value, at),
        oracle.amounts,
        figure=last,
        ranks={None: or_none(fmean), "max": or_none(max), "min": or_none(min), "last": last},
        overall=OF_READINGS,
    ),
    Case(
        "decimal",
        partial(track, decimal=True),
        lambda it, value, at: it.add(value, at),
        st.integers(-5, 9) | st.integers(-200, 200).map(lambda n: Decimal(n) / 100),
        figure=sum,
        ranks={None: lambda values: sum(values) or None},
        overall={"sum": sum},
        all_time=("sum",),
        replace=lambda it, value, at: it.set(value, at),
    ),
    Case(
        "unique",
        unique,
        lambda it, value, at: it.add(value, at),
        st.sampled_from(["ann", "Ann", "bob", 1, 2, 3]),
        figure=different,
        ranks={None: lambda values: different(values) or None},
        overall={"distinct": different},
        all_time=("distinct",),
        options={},
    ),
    Case(
        "histogram",
        partial(histogram, percentile=75),
        lambda it, value, at: it.observe(value, at),
        oracle.amounts,
        figure=upper_quartile,
        ranks={None: upper_quartile, "mean": or_none(fmean), "max": or_none(max)},
        overall=OF_READINGS,
        options={},
    ),
]
every_kind = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
_COUNTER, _DECIMAL = CASES[0], CASES[2]
WITH_TOTALS = [
    replace(_COUNTER, name="int_total", total_field=IntField, values=st.integers(-5, 9)),
    replace(_COUNTER, name="float_total", total_field=FloatField),
    replace(_DECIMAL, name="decimal_total", total_field=Decimal128Field),
]
PACKED = [replace(case, name=f"{case.name}_packed", is_packed=True) for case in CASES[3:]]


def assert_reads(case, reader, events, first, last, zone):
    """Hold a reader's days, and what its series knows of them, against a list of events."""
    series = reader.in_zone(zone).on(first, last)
    days = events.by_day(zone)
    assert series == [case.figure(days[day]) for day in series.dates]
    values = [value for day in series.dates for value in days[day]]
    for name, expected in case.overall.items():
        assert getattr(series, name) == expected(values), name
    return series


def assert_ranks(case, top, candidates, first, last, zone):
    """`candidates` are pairs of a document or a key and its events, in the order of a tie."""
    for by, measure in case.ranks.items():
        figures = [(name, measure(e.between(first, last, zone))) for name, e in candidates]
        expected = {name: figure for name, figure in figures if figure is not None}
        found = top(first=first, last=last, by=by)
        assert {name: float(figure) for name, figure in found} == {
            name: pytest.approx(float(f)) if isinstance(f, int | float | Decimal) else f
            for name, f in expected.items()
        }
        order = [name for name, _ in candidates]
        assert found == sorted(found, key=lambda pair: (-pair[1], order.index(pair[0])))

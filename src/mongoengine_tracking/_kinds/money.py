"""The decimal counter, for money. It stores Decimal128 values, and its readers give `Decimal`s."""

from __future__ import annotations

from decimal import Context, Decimal, DecimalException
from fractions import Fraction
from numbers import Integral
from typing import cast

from bson import Decimal128

from .._api.kind import Kind, checked_number
from .._results.day import Day
from .._results.series import Series
from .._results.timeline import Figure
from .._storage.encoding.codec import Holder, finite
from .._storage.encoding.counter_codec import CounterCodec
from .._storage.in_document.layout import InDocument
from .._storage.values.bson_values import BsonValue, Doc
from ..errors import InputError, UsageError

_DECIMAL128 = Context(prec=34)


class Exact(Decimal):
    """The amount: a `Decimal` that adds with the server's 34 digits.

    A plain `Decimal` would round to whatever precision the application has set for itself.
    """

    __slots__ = ()

    def __add__(self, other: Decimal | int) -> Exact:
        return Exact(_DECIMAL128.add(self, other))

    __radd__ = __add__

    def __sub__(self, other: Decimal | int) -> Exact:
        return Exact(_DECIMAL128.subtract(self, other))

    def __rsub__(self, other: Decimal | int) -> Exact:
        return Exact(_DECIMAL128.subtract(other, self))


def _from_stored(stored: BsonValue) -> Exact:
    if isinstance(stored, Decimal128):
        return Exact(stored.to_decimal())
    if isinstance(stored, str):
        raise TypeError(stored)
    if isinstance(stored, float):
        # The counter held floats before it became decimal. The server also keeps 15 digits of each.
        return Exact(f"{stored:.15g}")
    return Exact(stored)


def _checked_decimal(value: object) -> Exact:
    if isinstance(value, Integral):
        return Exact(checked_number(value))
    if not isinstance(value, Decimal):
        raise UsageError(
            f"A decimal counter takes a Decimal or an int, not the {type(value).__name__} "
            f"{value!r:.100}. Write it as Decimal('0.10'), from text."
        )
    try:
        if value.is_finite() and value.copy_abs() < 2**63:
            return _from_stored(Decimal128(value))
    except DecimalException:
        pass
    raise InputError(f"Cannot store {value:.60}. It must be within ±2**63, with at most 34 digits.")


class _DecimalCodec(CounterCodec):
    def numbers(self, cells: Holder) -> Holder:
        return {cell: _from_stored(stored) for cell, stored in super().numbers(cells).items()}

    def encode(self, day: str, minute: int, amount: object) -> Doc:
        stored = Decimal128(amount if isinstance(amount, Decimal) else str(amount))
        return super().encode(day, minute, stored)

    def merge_cells(self, cell: BsonValue, other: BsonValue) -> Decimal128:
        return Decimal128(_from_stored(cell) + _from_stored(other))

    def amount(self, fields: Holder) -> Exact:
        return finite(_from_stored(fields["total"]))


class DecimalDay(Decimal, Day):  # type: ignore[misc]  # To a type checker, a `Day` is a float.
    """A decimal counter's `Day`, which is a real `Decimal`."""

    @property
    def hourly(self) -> list[Decimal]:  # type: ignore[override]
        """The 24 totals by local clock hour."""
        return cast("list[Decimal]", self._hourly_figures())

    def __add__(self, other: Decimal | int) -> Decimal:  # type: ignore[override]
        if not isinstance(other, DecimalDay):
            return Decimal(self) + other
        total = self._new(Exact(self) + Exact(other), self.date, self._pieces + other._pieces)
        return cast("DecimalDay", total)

    def __reduce__(self) -> tuple[object, ...]:  # type: ignore[override]
        return type(self), (str(self),), vars(self)  # `Decimal` would drop the date and the hours.

    @classmethod
    def _from_number(cls, number: Figure) -> DecimalDay:
        return cls(number)

    @classmethod
    def _plain(cls, number: Figure) -> Decimal:
        return Decimal(number)


class DecimalSeries(Series[DecimalDay, Decimal]):
    """A decimal counter's `Series`."""

    _day = DecimalDay

    @property
    def sum(self) -> Decimal:
        return Decimal(sum(map(Exact, self._numbers())))


def _total(amount: Exact | None) -> Decimal:
    return Decimal(0 if amount is None else amount)


def _share_of(amount: Exact, share: Fraction) -> Exact:
    """Return a share of an amount, with as many decimal places as the amount has."""
    exponent = min(int(Decimal(amount).as_tuple().exponent), 0)
    smallest_units = round(Fraction(amount) * share * 10**-exponent)
    return Exact(_DECIMAL128.scaleb(smallest_units, exponent))


def decimal_kind(counter: Kind[float]) -> Kind[Exact]:
    """Return the kind that is like the plain counter's, but counts in decimals."""
    return Kind(
        counter.name,
        InDocument(lambda name: [_DecimalCodec(name)]),
        DecimalSeries,
        measures={"sum": _total},
        columns={"total": _total},
        empty_figure=Decimal(0),
        share_of=_share_of,
        auto_keep_days=counter.auto_keep_days,
        check_number=_checked_decimal,
        options={"decimal": True},
    )

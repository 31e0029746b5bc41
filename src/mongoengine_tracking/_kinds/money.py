"""The counter in decimals: its amounts are stored as Decimal128, and read as `Decimal`s."""

from __future__ import annotations

from decimal import Context, Decimal, DecimalException
from fractions import Fraction
from numbers import Integral
from typing import TYPE_CHECKING, Any

from bson import Decimal128

from .._api.kind import Kind, number
from .._results.day import Day
from .._results.series import Series
from .._storage.codec import Holder, finite
from .._storage.in_document import InDocument
from .._storage.trackoid import TrackoidCodec
from ..errors import InputError, UsageError

_AS_THE_SERVER = Context(prec=34)


class Exact(Decimal):
    """Adds as Decimal128 does, whatever precision the application has set for itself."""

    __slots__ = ()

    def __add__(self, other: Any) -> Exact:
        return Exact(_AS_THE_SERVER.add(self, other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> Exact:
        return Exact(_AS_THE_SERVER.subtract(self, other))

    def __rsub__(self, other: Any) -> Exact:
        return Exact(_AS_THE_SERVER.subtract(other, self))


def _exact(stored: Any) -> Exact:
    """The server turns a float that a counter held before into 15 digits, and so do we."""
    if isinstance(stored, Decimal128):
        return Exact(stored.to_decimal())
    if isinstance(stored, str):
        raise TypeError(stored)
    return Exact(f"{stored:.15g}" if isinstance(stored, float) else stored)


def _checked(value: object) -> Exact:
    if isinstance(value, Integral):
        return Exact(number(value))
    if not isinstance(value, Decimal):
        raise UsageError(
            f"A decimal counter takes a Decimal or an int, not the {type(value).__name__} "
            f"{value!r:.100}. Write it as Decimal('0.10'), from text."
        )
    try:
        if value.is_finite() and value.copy_abs() < 2**63:
            return _exact(Decimal128(value))
    except DecimalException:
        pass
    raise InputError(f"Cannot store {value:.60}. It must be within ±2**63, with at most 34 digits.")


class _Codec(TrackoidCodec):
    def numbers(self, cells: Holder) -> Holder:
        return {cell: _exact(stored) for cell, stored in super().numbers(cells).items()}

    def encode(self, day: str, minute: int, amount: Any) -> dict[str, Any]:
        return super().encode(
            day, minute, Decimal128(amount if isinstance(amount, Decimal) else str(amount))
        )

    def merge_cells(self, cell: Any, other: Any) -> Any:
        return Decimal128(_exact(cell) + _exact(other))

    def amount(self, fields: Holder) -> Any:
        return finite(_exact(fields["total"]))  # type: ignore[arg-type]


class _Amount(Day):
    @classmethod
    def _plain(cls, number: Any) -> Any:
        return Decimal(number)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, _Amount):
            return Decimal(self) + other
        return self._new(Exact(self) + Exact(other), self.date, self._pieces + other._pieces)


if not TYPE_CHECKING:

    class DecimalDay(_Amount, Decimal):
        def __reduce__(self):
            return type(self), (str(self),), vars(self)


class DecimalSeries(Series[Day]):
    _day = _Amount

    @property
    def sum(self) -> Any:
        return Decimal(sum(map(Exact, self._numbers())))


def _total(amount: Exact | None) -> Decimal:
    return Decimal(0 if amount is None else amount)


def _share_of(amount: Exact | int, share: Fraction) -> Exact:
    """A share of an amount has as many decimal places as the amount."""
    exponent = min(int(Decimal(amount).as_tuple().exponent), 0)
    units = round(Fraction(amount) * share * 10**-exponent)
    return Exact(_AS_THE_SERVER.scaleb(units, exponent))


def in_decimals(counter: Kind) -> Kind:
    return counter._replace(
        storage=InDocument(lambda name: [_Codec(name)]),
        series=DecimalSeries,
        measures={"sum": _total},
        columns={"total": _total},
        nothing=Decimal(0),
        share_of=_share_of,
        number=_checked,
        options={"decimal": True},
    )

"""Documents that stay bytes until they are read."""

from collections.abc import ItemsView, Iterator
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument


class LazyDocument(RawBSONDocument):
    """A `RawBSONDocument` that is four times cheaper to make: opening a hash makes one a day."""

    __slots__ = ("_fields", "_options", "raw")

    def __init__(self, raw: bytes, codec_options: Any = None) -> None:
        self.raw = raw  # type: ignore[misc]
        self._options = codec_options
        self._fields: dict[str, Any] | None = None

    def _opened(self) -> dict[str, Any]:
        if self._fields is None:
            self._fields = dict(RawBSONDocument(self.raw, self._options).items())
        return self._fields

    def __getitem__(self, field: str) -> Any:
        return self._opened()[field]

    def get(self, field: str, default: Any = None) -> Any:
        return self._opened().get(field, default)

    def __contains__(self, field: object) -> bool:
        return field in self._opened()

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened())

    def __len__(self) -> int:
        return len(self._opened())

    def __bool__(self) -> bool:
        return len(self.raw) > 5  # The size of an empty document.

    def items(self) -> ItemsView[str, Any]:
        return self._opened().items()

    def __eq__(self, other: object) -> bool:
        return bool(decoded(self) == decoded(other))

    def __repr__(self) -> str:
        return repr(decoded(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a dict. The server's error about a query also arrives packed."""
        return dict, (decoded(self),)


def decoded(value: Any) -> Any:
    """Return one of our values with nothing in it left as bytes."""
    if type(value) is LazyDocument:
        return bson.decode(value.raw)
    if type(value) is dict and not {LazyDocument, dict}.isdisjoint(map(type, value.values())):
        return {key: decoded(item) for key, item in value.items()}
    return value

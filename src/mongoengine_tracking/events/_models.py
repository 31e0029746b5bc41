"""The tracked models behind rollups and live counters."""

from itertools import count
from typing import Any

from mongoengine import Document, StringField

from .._mixin import Tracking

_numbers = count(1)


def tracked_model(label: str, members: dict[str, Any], **meta: Any) -> Any:
    """Return a model with a text key, whose first use does not wait for the server."""
    # Numbered, because `disconnect()` resets only the last class that took each name.
    return type(
        f"{label}{next(_numbers)}",
        (Tracking, Document),
        {
            **members,
            "id": StringField(primary_key=True),
            "meta": {**meta, "auto_create_index": False},
            "__module__": __name__,
        },
    )

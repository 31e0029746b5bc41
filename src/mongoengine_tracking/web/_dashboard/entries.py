"""A tail's entries as text."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from typing import Any
from uuid import UUID

from bson import Decimal128, ObjectId, json_util

from .wording import day_text


def entry_texts(entry: Mapping[str, Any], zone: tzinfo | None) -> dict[str, str]:
    """Return text as it is, a time in a zone, and any other value as JSON."""
    return {key: _text(value, zone) for key, value in entry.items() if value not in (None, {})}


def _text(value: Any, zone: tzinfo | None) -> str:
    if isinstance(value, datetime):
        with suppress(OverflowError):  # The first and last days have no other zone.
            value = _aware(value).astimezone(zone)
        return f"{day_text(value)}, {value:%H:%M:%S}"
    if isinstance(value, str | ObjectId | Decimal128 | UUID):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return _aware(value).isoformat()
    if isinstance(value, ObjectId | Decimal128 | UUID):
        return str(value)
    return json_util.default(value)


def _aware(value: datetime) -> datetime:
    return value if value.tzinfo else value.replace(tzinfo=timezone.utc)

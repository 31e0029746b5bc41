"""Checking the body of a request to the collector."""

import json
from collections.abc import Collection
from math import isfinite
from typing import Any

from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, UnprocessableEntity

from .._storage.documents import INT64

Event = dict[str, Any]

_FIELDS = {"type", "eventId", "data"}


def parse_events(
    body: bytes, types: Collection[str], max_events: int, max_depth: int
) -> list[Event]:
    """Return the events of a body, all of which MongoDB can store, or raise a 4xx."""
    try:
        payload = json.loads(body)
    except RecursionError:
        raise _too_deep(max_depth) from None
    except ValueError as error:
        raise BadRequest(f"The body is not JSON: {error}") from None
    events = payload if isinstance(payload, list) else [payload]
    if len(events) > max_events:
        raise RequestEntityTooLarge(
            f"A request holds at most {max_events} events, not {len(events)}."
        )

    for number, event in enumerate(events, 1):
        if not isinstance(event, dict) or event.keys() - _FIELDS:
            raise UnprocessableEntity(
                f"Event {number} must be an object of type, eventId and data."
            )
        if not isinstance(event.get("type"), str) or event["type"] not in types:
            raise UnprocessableEntity(f"The type of event {number} must be one of {sorted(types)}.")
        if type(event.get("eventId")) not in (str, int) or event["eventId"] == "":
            raise UnprocessableEntity(f"Event {number} needs an eventId: text or a whole number.")
        if not isinstance(event.get("data"), dict | None):
            raise UnprocessableEntity(f"The data of event {number} must be an object.")
        _check_storable(event, 0, max_depth)
    return events


def _check_storable(value: Any, depth: int, max_depth: int) -> None:
    """`data` is at depth 1."""
    if isinstance(value, dict | list):
        if depth > max_depth:
            raise _too_deep(max_depth)
        if isinstance(value, dict) and any("\0" in key for key in value):
            raise UnprocessableEntity("A field's name has a NUL character.")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(item, depth + 1, max_depth)
    elif isinstance(value, str):
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise UnprocessableEntity("Some text has half of a surrogate pair.")
    elif isinstance(value, int):
        if not -INT64 <= value < INT64:
            raise UnprocessableEntity("A whole number does not fit in 64 bits.")
    elif isinstance(value, float) and not isfinite(value):
        raise UnprocessableEntity("A number is not finite.")


def _too_deep(max_depth: int) -> UnprocessableEntity:
    return UnprocessableEntity(f"An event's data is nested more than {max_depth} levels deep.")

"""What a key is: of an aggregate, and of anything else that is kept apart by name."""

import re
from collections.abc import Mapping, Set
from enum import Enum
from operator import is_
from typing import Any

from bson import DBRef, ObjectId
from mongoengine import Document
from mongoengine.base import BaseDocument

from .._storage.documents import check_storable
from ..errors import InputError, UsageError

LONGEST_KEY = 8192
# The default texts of Python's objects and of MongoEngine's, also inside another object's.
_DEFAULT_TEXT = re.compile(r"<.* at 0x[0-9a-fA-F]+>|<(\w+): \1 object>")


def key_text(name: str, key: object) -> str:
    """Return the text that stands for one thing, and for no other."""
    if type(key) is str:
        text = key
    elif type(key) in (int, ObjectId):
        text = str(key)
    elif key is None:
        raise InputError(f"None is not a key of {name}. It only skips the aggregate in a write.")
    elif isinstance(key, list | Set):
        raise UsageError(f"{name} takes one key here, not a {type(key).__name__}. A tuple is one.")
    else:
        text = str(_identity(name, key))
    if len(text) > LONGEST_KEY:
        raise InputError(
            f"A key of {name} has {len(text):,} characters, and the most is {LONGEST_KEY:,}. "
            f"Shorten it: {text[:60]!r}..."
        )
    if not text.isascii():
        check_storable({"key": text}, f"the {name} key {text!r:.100}")
    return text


def nonempty_key(name: str, key: object) -> str:
    """For a key that stands for one event or one person, where a blank would merge them all."""
    if isinstance(key, bool):
        raise UsageError(f"{key} cannot be {name}. Pass what tells them apart, such as an id.")
    if key is None or not (text := key_text(name, key)).strip() or text == "b''":
        raise InputError(f"{key!r} is empty, so it cannot be {name}. Pass what tells them apart.")
    return text


def key_texts(name: str, keys: object) -> list[str]:
    """Return the different keys in a list or a set; of anything else, the one. `None` is none."""
    several = keys if isinstance(keys, list | Set) else [keys]
    return list({key_text(name, key): None for key in several if key is not None})


def keys_to_read(name: str, keys: tuple[object, ...]) -> tuple[str, ...]:
    """Return the different keys among the arguments of `visits.browsers(...)`."""
    for key in keys:
        if isinstance(key, list | Set):
            shown = ", ".join(f'"{each!s:.50}"' for each in list(key)[:5]) or "key"
            raise UsageError(
                f"{name} takes each key as an argument of its own, not a {type(key).__name__}. "
                f"To read several as one, write {name}({shown}), or {name}(*keys)."
            )
    return tuple({key_text(name, key): None for key in keys})


def _identity(name: str, key: Any, show: Any = str) -> Any:
    """Return what a thing is. Inside a container, its text will be its `repr`."""
    if isinstance(key, Document | DBRef):
        id_ = key.pk if isinstance(key, Document) else key.id
        if id_ is None:
            raise InputError(f"An unsaved {type(key).__name__} is no key of {name}. Save it first.")
        return _identity(name, id_, show)
    if isinstance(key, Enum):
        return _identity(name, key.value, show)
    if isinstance(key, Mapping):
        entries = {_identity(name, k, repr): _identity(name, v, repr) for k, v in key.items()}
        return {k: entries[k] for k in sorted(entries, key=repr)}  # Equal mappings are one key.
    if isinstance(key, Set):  # Its own order differs from one process to the next.
        return sorted((_identity(name, item, repr) for item in key), key=repr)
    if isinstance(key, tuple | list):
        items = [_identity(name, item, repr) for item in key]
        if all(map(is_, items, key)):
            return key
        return items if isinstance(key, list) else getattr(key, "_make", tuple)(items)
    unnamed = isinstance(key, BaseDocument) and str(key) == f"{type(key).__name__} object"
    if unnamed or (not isinstance(key, str | bytes) and _DEFAULT_TEXT.search(show(key))):
        raise UsageError(
            f"{show(key):.100} is no key of {name}: that text does not say which "
            f"{type(key).__name__} it is. Pass its id, or give its class a __{show.__name__}__."
        )
    return key

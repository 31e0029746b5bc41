"""Turning what a user passes as a key into the text that is stored.

The same rules apply to an aggregate's key, a `once` key, a visitor's id and a tail's scope. In each
function, `name` says what the key is for, and is used only in error messages.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from enum import Enum

from bson import DBRef, ObjectId
from mongoengine import Document
from mongoengine.base import BaseDocument

from .._storage.values.bson_values import check_storable
from ..errors import InputError, UsageError

LONGEST_KEY = 8192
# One command of at most 16 MB names all the keys of a call, and may name each key several times.
_MAX_KEYS = 50_000
_MAX_BYTES_OF_KEYS = 2_000_000
# Matches Python's and MongoEngine's default text for an object, also inside another object's text.
_DEFAULT_TEXT = re.compile(r"<.* at 0x[0-9a-fA-F]+>|<(\w+): \1 object>")


def key_text(name: str, key: object) -> str:
    """Return the text of one key. Raise if the text would not identify the key."""
    if type(key) is str:
        text = key
    elif type(key) in (int, ObjectId):
        text = str(key)
    elif key is None:
        raise InputError(f"None is not a key of {name}. It only skips the aggregate in a write.")
    elif isinstance(key, list | Set):
        raise UsageError(f"{name} takes one key here, not a {type(key).__name__}. A tuple is one.")
    else:
        text = str(_identity(name, key, str))
    if len(text) > LONGEST_KEY:
        raise InputError(
            f"A key of {name} has {len(text):,} characters, and the most is {LONGEST_KEY:,}. "
            f"Shorten it: {text[:60]!r}..."
        )
    if not text.isascii():
        check_storable({"key": text}, f"the {name} key {text!r:.100}")
    return text


def nonempty_key(name: str, key: object) -> str:
    """Return the text of a key that identifies an event or a person.

    A blank key is refused, because all the events or people without a key would count as one.
    """
    if isinstance(key, bool):
        raise UsageError(f"{key} cannot be {name}. Pass what tells them apart, such as an id.")
    text = "" if key is None else key_text(name, key)
    if not text.strip() or text == "b''":
        raise InputError(f"{key!r} is empty, so it cannot be {name}. Pass what tells them apart.")
    return text


def key_texts(name: str, keys: object) -> list[str]:
    """Return the keys of a write, which are one key, or a list or a set. `None` is skipped."""
    if not isinstance(keys, list | Set):
        return [] if keys is None else [key_text(name, keys)]
    return _different_texts(name, [key for key in keys if key is not None])


def keys_to_read(name: str, keys: tuple[object, ...]) -> tuple[str, ...]:
    """Return the different keys among the arguments of a call such as `visits.browsers(...)`."""
    for key in keys:
        if isinstance(key, list | Set):
            shown = ", ".join(f'"{item!s:.50}"' for item in list(key)[:5]) or "key"
            raise UsageError(
                f"{name} takes each key as an argument of its own, not a {type(key).__name__}. "
                f"To read several as one, write {name}({shown}), or {name}(*keys)."
            )
    return tuple(_different_texts(name, keys))


def _different_texts(name: str, keys: Iterable[object]) -> list[str]:
    """Return the text of each different key. Refuse more keys than one command can hold."""
    texts = list(dict.fromkeys(key_text(name, key) for key in keys))
    size = sum(len(text.encode()) for text in texts)
    if len(texts) > _MAX_KEYS or size > _MAX_BYTES_OF_KEYS:
        raise InputError(
            f"One call takes at most {_MAX_KEYS:,} keys of {name}, with {_MAX_BYTES_OF_KEYS:,} "
            f"bytes of text in all. This call has {len(texts):,} keys, with {size:,} bytes. Split "
            "them among several calls or, to read every key, name none."
        )
    return texts


def _identity(name: str, key: object, to_text: Callable[[object], str]) -> object:
    """Return a value whose text identifies a key, and is the same in every process.

    A document becomes its id, and an enum member becomes its value. `to_text` is how the result
    will be turned into text: `str` for a whole key, and `repr` for an item inside a container.
    """
    if isinstance(key, Document | DBRef):
        id_ = key.pk if isinstance(key, Document) else key.id
        if id_ is None:
            raise InputError(f"An unsaved {type(key).__name__} is no key of {name}. Save it first.")
        return _identity(name, id_, to_text)
    if isinstance(key, Enum):
        return _identity(name, key.value, to_text)

    # Mappings and sets are sorted, so that equal containers give the same text.
    if isinstance(key, Mapping):
        entries = {_identity(name, k, repr): _identity(name, v, repr) for k, v in key.items()}
        return {k: entries[k] for k in sorted(entries, key=repr)}
    if isinstance(key, Set):
        return sorted((_identity(name, item, repr) for item in key), key=repr)
    if isinstance(key, tuple | list):
        items = [_identity(name, item, repr) for item in key]
        if all(new is old for new, old in zip(items, key, strict=True)):
            return key
        if isinstance(key, list):
            return items
        make_tuple = getattr(key, "_make", tuple)  # A named tuple keeps its class.
        return make_tuple(items)

    if _has_default_text(key, to_text):
        raise UsageError(
            f"{to_text(key):.100} is no key of {name}: that text does not say which "
            f"{type(key).__name__} it is. Pass its id, or give its class a __{to_text.__name__}__."
        )
    return key


def _has_default_text(key: object, to_text: Callable[[object], str]) -> bool:
    if isinstance(key, str | bytes):
        return False
    if isinstance(key, BaseDocument) and str(key) == f"{type(key).__name__} object":
        return True
    return _DEFAULT_TEXT.search(to_text(key)) is not None

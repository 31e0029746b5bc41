"""Finding a root's tracked children, and the key and the position of each."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote
from uuid import UUID

from bson import ObjectId
from mongoengine import (
    DynamicEmbeddedDocument,
    EmbeddedDocument,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
)
from mongoengine.base import ComplexBaseField

from .._storage.child_store import Position
from .._storage.documents import equal_to
from .schema import Model, family, schema_of
from .state import ChildState, State

_CONTAINERS = (EmbeddedDocument, list, tuple, dict)


def bind(root: Any, written: Container[str] = ()) -> None:
    """Tie a root's tracked children to it, as it is stored.

    `written` names the stored fields that a save has just replaced whole, ids and all.
    """
    for name in _containers(root):
        children = _in_field(root, name, written)
        if any(_belongs_elsewhere(state, root) for state, _ in children):
            # One object cannot count for two documents, so this one gets copies.
            field = root._fields.get(name) or root._dynamic_fields[name]
            setattr(root, name, field.to_python(field.to_mongo(root._data[name])))
            children = _in_field(root, name, written)
        for state, position in children:
            state.root, state.position = root, position


def bind_late(child: Any) -> None:
    """Tie a loaded child to its root, if MongoEngine built it only when it was first used."""
    with suppress(ReferenceError):
        root = child
        while isinstance(root, EmbeddedDocument):
            root = root._instance
        if isinstance(getattr(root, "_tracking", None), State):
            root = root._tracking.document()  # The document behind the weak proxy.
            for name in _containers(root):
                for state, position in _in_field(root, name, ()):
                    if state is child._tracking:
                        state.root, state.position = root, position


def tracked_in(field: Any) -> set[Model]:
    """Return the embedded classes that a field can hold, if any of them tracks."""
    found: set[Model] = set()
    waiting = [field]
    while waiting:
        field = waiting.pop()
        if isinstance(field, EmbeddedDocumentField | GenericEmbeddedDocumentField):
            new = set(family(getattr(field, "document_type", EmbeddedDocument))) - found
            found |= new
            waiting += [inner for model in new for inner in getattr(model, "_fields", {}).values()]
        elif isinstance(field, ComplexBaseField):
            waiting.append(field.field)
    return (
        found - {EmbeddedDocument, DynamicEmbeddedDocument}
        if any(schema_of(m).trackers for m in found)
        else set()
    )


def take_over(root: Any) -> Any:
    """Tie the children that came from another load of a document to `root`. Return that load."""
    other = None
    for state, _ in _walk(root._data, Position(), False, False):
        if state.root is not root and type(state.root) is type(root) and state.root.pk == root.pk:
            other, state.root = state.root, root
    return other


def id_field(child: Any) -> Any:
    fields = child._fields
    return fields.get("id") or fields.get(child._reverse_db_field_map.get("_id"))


def _containers(root: Any) -> list[str]:
    """Return the names of the fields whose values can hold children."""
    return [name for name, value in root._data.items() if isinstance(value, _CONTAINERS)]


def _in_field(root: Any, name: str, written: Container[str]) -> list[tuple[ChildState, Position]]:
    value, stored_name = root._data[name], root._db_field_map.get(name, name)
    return list(_walk(value, _under(Position(), stored_name), False, stored_name in written))


def _belongs_elsewhere(state: ChildState, root: Any) -> bool:
    other = state.root
    if other is None or other is root or other == root:
        return False
    return any(each is state for each, _ in _walk(other._data, Position(), False, False))


def _walk(
    value: Any, at: Position, listed: bool, written: bool
) -> Iterator[tuple[ChildState, Position]]:
    if isinstance(value, list | tuple):
        at = _unreachable(at) if listed else at
        for item in value:
            if isinstance(item, _CONTAINERS):
                yield from _walk(item, at, True, written)
        return

    if isinstance(value, dict):
        members, names = value, {}
        at = _unreachable(at) if listed else at
    else:
        state = getattr(value, "_tracking", None)
        if state and written:
            state.invented_id = None
        at, listed = _enter(value, state, at, listed), False
        members, names = value._data, value._db_field_map
        if state:
            yield state, at
    for name, member in members.items():
        if isinstance(member, _CONTAINERS):
            yield from _walk(member, _under(at, str(names.get(name, name))), listed, written)


def _under(at: Position, name: str) -> Position:
    """Step into a field, or into a mapping's key, which may be any text."""
    if not name or "." in name or "\0" in name or name.startswith("$"):
        at = _unreachable(at)
    return replace(
        at,
        key=_joined(at.key, name),
        path=None if at.path is None else f"{at.path}{name}.",
        update_path=None if at.update_path is None else f"{at.update_path}{name}.",
    )


def _enter(child: Any, state: ChildState | None, at: Position, listed: bool) -> Position:
    """Step into a child: by its id if it has one, else by the field that holds it."""
    field = id_field(child)
    value = field and child._data.get(field.name)
    if value is None and not listed:
        exists = {} if at.path is None else {at.path[:-1]: {"$type": "object"}}
        return replace(at, conditions=at.conditions | exists)
    if value is None or (state and state.invented_id == value):
        return replace(at, key=None, update_path=None)

    stored_id = equal_to(field.to_mongo(value))
    exists = {} if at.path is None else {at.path + field.db_field: stored_id}
    certain = state is not None or field.default is None
    if listed and at.update_path is not None:
        label = f"i{len(at.array_filters)}"
        filters = (*at.array_filters, {f"{label}.{field.db_field}": stored_id})
        at = replace(at, update_path=f"{at.update_path}$[{label}].", array_filters=filters)
    if isinstance(value, ObjectId | UUID):  # Unique anywhere, so its counts follow it anywhere.
        return replace(at, key=str(value), conditions=exists, certain=certain)
    return replace(
        at,
        key=_joined(at.key, str(value)),
        conditions=at.conditions | exists,
        certain=certain and at.certain,
    )


def _unreachable(at: Position) -> Position:
    return replace(at, path=None, update_path=None)


def _joined(key: str | None, name: str) -> str | None:
    step = quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    return key and f"{key}/{step}" if key != "" else step

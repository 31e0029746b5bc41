"""Finding the children of a root, and working out where each child is.

A child's counts are stored on its root, under a *key* that identifies the child. The key must not
change when a list is reordered, so it is never a list index. It is the child's id if that is an
ObjectId or a UUID. Otherwise it is the route to the child, such as `chapters/intro`, made of
field names, mapping keys and ids.

To *bind* a child is to give its `ChildState` the root and a `Position`, which has the key and
the paths by which MongoDB can reach the child.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote
from uuid import UUID

from bson import ObjectId
from mongoengine import (
    Document,
    DynamicEmbeddedDocument,
    EmbeddedDocument,
    EmbeddedDocumentField,
    GenericEmbeddedDocumentField,
)
from mongoengine.base import BaseField, ComplexBaseField

from .._storage.in_document.child_store import Position
from .._storage.values.bson_values import equal_to
from .schema import Model, schema_of, with_subclasses
from .state import ChildState, State

# The types of the values that can be a child or contain one.
_CONTAINERS = (EmbeddedDocument, list, tuple, dict)


def bind(root: Document, written_fields: Container[str] = ()) -> None:
    """Bind all of a root's children. Call this only when the instance matches what is stored.

    `written_fields` has the stored names of the fields that a save writes whole. Any id that
    MongoEngine invented for a child in those fields is stored too, and so becomes usable.
    """
    for name in _container_fields(root):
        children = _children_in_field(root, name, written_fields)
        if any(_belongs_to_another_root(state, root) for state, _ in children):
            # One child object cannot count for two roots, so this root gets copies.
            field = root._fields.get(name) or root._dynamic_fields[name]
            setattr(root, name, field.to_python(field.to_mongo(root._data[name])))
            children = _children_in_field(root, name, written_fields)
        for state, position in children:
            state.root = root
            state.position = position


def bind_late(child: EmbeddedDocument) -> None:
    """Bind a loaded child that `bind` missed, because MongoEngine built it only on first use."""
    # `_instance` is a weak proxy of the parent. It raises ReferenceError if the parent is gone.
    with suppress(ReferenceError):
        ancestor = child
        while isinstance(ancestor, EmbeddedDocument):
            ancestor = ancestor._instance
        root_state = getattr(ancestor, "_tracking", None)
        if not isinstance(root_state, State):
            return
        root = root_state.document()  # The instance itself, in place of the proxy.
        for name in _container_fields(root):
            for state, position in _children_in_field(root, name, written_fields=()):
                if state is child._tracking:
                    state.root = root
                    state.position = position


def take_over(root: Document) -> Document | None:
    """Rebind to `root` the children that it got from another instance of the same document.

    Reloading and unpickling move children in that way. Return the other instance, or `None` if
    no child came from one.
    """
    previous_root = None
    for state, _ in _walk(root._data, Position()):
        owner: Document = state.root
        if owner is not root and type(owner) is type(root) and owner.pk == root.pk:
            previous_root = owner
            state.root = root
    return previous_root


def models_in_tracked_field(field: BaseField | None) -> set[Model]:
    """Return the embedded models that a field can hold at any depth, if any has a tracker.

    If none of those models has a tracker, the result is empty.
    """
    models: set[Model] = set()
    pending = [field]
    while pending:
        field = pending.pop()
        if isinstance(field, EmbeddedDocumentField | GenericEmbeddedDocumentField):
            declared_type = getattr(field, "document_type", EmbeddedDocument)
            for model in set(with_subclasses(declared_type)) - models:
                models.add(model)
                pending += getattr(model, "_fields", {}).values()
        elif isinstance(field, ComplexBaseField):  # A list or a mapping.
            pending.append(field.field)
    if not any(schema_of(model).trackers for model in models):
        return set()
    return models - {EmbeddedDocument, DynamicEmbeddedDocument}


def id_field_of(embedded: EmbeddedDocument | Model) -> BaseField | None:
    """Return the field that is named `id` or stored as `_id`, if the embedded model has one."""
    fields = embedded._fields
    return fields.get("id") or fields.get(embedded._reverse_db_field_map.get("_id"))


def _container_fields(root: Document) -> list[str]:
    """Return the names of the fields whose values can hold children."""
    return [name for name, value in root._data.items() if isinstance(value, _CONTAINERS)]


def _children_in_field(
    root: Document, name: str, written_fields: Container[str]
) -> list[tuple[ChildState, Position]]:
    stored_name = root._db_field_map.get(name, name)
    position = _step_into_field(Position(), stored_name)
    return list(_walk(root._data[name], position, is_written=stored_name in written_fields))


def _belongs_to_another_root(state: ChildState, root: Document) -> bool:
    """Return whether a child is bound to a different document, which still contains the child."""
    owner = state.root
    if owner is None or owner is root or owner == root:
        return False
    return any(contained is state for contained, _ in _walk(owner._data, Position()))


def _walk(
    value: EmbeddedDocument | list[object] | tuple[object, ...] | dict[str, object],
    position: Position,
    in_list: bool = False,
    is_written: bool = False,
) -> Iterator[tuple[ChildState, Position]]:
    """Yield the state and the position of every child in a value, at any depth.

    Args:
        value: An embedded document, a list or a mapping.
        position: Where the value is, or for an item of a list, where the list is.
        in_list: Whether the route has entered a list since the last embedded document.
        is_written: Whether a save stores the value whole. If so, this clears each `invented_id`.
    """
    # MongoDB can pick an item of a list by the item's id, but a nested list or mapping has no id.
    if isinstance(value, list | tuple):
        if in_list:
            position = _without_paths(position)
        for item in value:
            if isinstance(item, _CONTAINERS):
                yield from _walk(item, position, in_list=True, is_written=is_written)
        return

    if isinstance(value, dict):
        if in_list:
            position = _without_paths(position)
        members = value
        stored_names = {}
    else:
        state = getattr(value, "_tracking", None)  # `None` if its model lacks the mixin.
        if state and is_written:
            state.invented_id = None
        position = _step_into_document(position, value, state, in_list)
        in_list = False
        members = value._data
        stored_names = value._db_field_map
        if state:
            yield state, position

    for name, member in members.items():
        if isinstance(member, _CONTAINERS):
            member_position = _step_into_field(position, str(stored_names.get(name, name)))
            yield from _walk(member, member_position, in_list, is_written)


def _step_into_field(position: Position, name: str) -> Position:
    """Return the position of a field, or of a mapping's key, which may be any text."""
    if not name or "." in name or "\0" in name or name.startswith("$"):
        position = _without_paths(position)  # A dotted path cannot contain this name.
    return replace(
        position,
        key=_extended_key(position.key, name),
        path=None if position.path is None else f"{position.path}{name}.",
        update_path=None if position.update_path is None else f"{position.update_path}{name}.",
    )


def _step_into_document(
    position: Position, embedded: EmbeddedDocument, state: ChildState | None, in_list: bool
) -> Position:
    """Return the position of an embedded document, given the position of the field that holds it.

    The document is identified by its id if it has one, and otherwise by the field.
    """
    id_field: BaseField = id_field_of(embedded)
    id_value = embedded._data.get(id_field.name) if id_field else None
    path = position.path
    if id_value is None and not in_list:
        exists: dict[str, object] = {} if path is None else {path[:-1]: {"$type": "object"}}
        return replace(position, conditions=position.conditions | exists)
    if id_value is None or (state and state.invented_id == id_value):
        return replace(position, key=None, update_path=None)  # Nothing stored identifies it.

    has_id = equal_to(id_field.to_mongo(id_value))
    exists = {} if path is None else {path + id_field.db_field: has_id}
    # Without a `ChildState`, nothing has recorded whether a default invented the id.
    id_is_certain = state is not None or id_field.default is None
    if in_list and position.update_path is not None:
        label = f"i{len(position.array_filters)}"
        position = replace(
            position,
            update_path=f"{position.update_path}$[{label}].",
            array_filters=(*position.array_filters, {f"{label}.{id_field.db_field}": has_id}),
        )
    if isinstance(id_value, ObjectId | UUID):
        # Such an id is unique everywhere, so the counts follow the child if it moves in the root.
        return replace(position, key=str(id_value), conditions=exists, certain=id_is_certain)
    return replace(
        position,
        key=_extended_key(position.key, str(id_value)),
        conditions=position.conditions | exists,
        certain=id_is_certain and position.certain,
    )


def _without_paths(position: Position) -> Position:
    """Mark a position as one that MongoDB's filters and updates cannot reach."""
    return replace(position, path=None, update_path=None)


def _extended_key(key: str | None, name: str) -> str | None:
    """Append one step to a child's key, escaped so that the key stays a valid field name."""
    if key is None:
        return None
    step = quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    return f"{key}/{step}" if key else step

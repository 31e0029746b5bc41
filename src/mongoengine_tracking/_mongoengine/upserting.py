"""Supports `Page.visits.upsert(url=...)`, which counts in a document that may not exist yet.

The keyword arguments are a unique *key*. They become the filter that finds the document, and
together with `defaults` they become the document that the first write creates if there is none.
"""

from mongoengine import Document, FieldDoesNotExist, ValidationError

from .._storage.server.refs import DocumentRef
from .._storage.values.bson_values import Doc, check_storable
from ..errors import InputError
from .locating import class_filter, collections_of, owner_ref, valid_value
from .schema import Model, schema_of


def new_document(model: Model, key: Doc, defaults: Doc) -> Document:
    """Return a valid, unsaved instance of the document that an upsert would create."""
    values = dict(defaults)  # The arguments for the model's constructor.
    key_names = [_field_name(model, argument) for argument in key]
    for name, (argument, value) in zip(key_names, key.items(), strict=True):
        values[name] = valid_value(model, argument, value)
        if name not in model._fields:
            raise InputError(f"upsert() takes fields of {model.__name__}, and not {argument}.")

    for total in schema_of(model).totals:
        if total.name in key_names or values.get(total.name):
            raise InputError(
                f"{total.name} is a counter's total_field and starts at 0, so upsert() cannot "
                "take it as a key or a default. To start it elsewhere, save() the document."
            )

    try:
        document = model(**values)
        document.validate()
    except (FieldDoesNotExist, ValidationError) as error:
        raise InputError(
            f"upsert() could not create a valid {model.__name__}: {error}. "
            "Give the other fields in defaults={...}."
        ) from error
    return document


def upsert_ref(document: Document, key: Doc) -> DocumentRef:
    """Return a ref that finds a `new_document` by its key, and creates it if it is missing.

    The key's values are taken from the document, because the model's `clean()` may change them.
    """
    model = type(document)
    collections = collections_of(model)
    tracked = schema_of(model).stored_fields
    fields = {name: value for name, value in document.to_mongo().items() if name not in tracked}
    check_storable(fields, "this document", collections.documents.codec_options)

    # The same key in another order of arguments must give an equal ref.
    paths = {model._fields[_field_name(model, argument)].db_field for argument in key}
    match = {path: fields.pop(path, None) for path in sorted(paths, key=_by_name_with_id_last)}
    if any(value is None or isinstance(value, list) for value in match.values()):
        raise InputError(f"upsert() needs one value for each of {list(key)}, not None or a list.")
    return owner_ref(model, collections, match, class_filter(model), lambda: fields)


def _field_name(model: Model, argument: str) -> str:
    return str(model._meta["id_field"]) if argument == "pk" else argument


def _by_name_with_id_last(path: str) -> tuple[bool, str]:
    return path == "_id", path

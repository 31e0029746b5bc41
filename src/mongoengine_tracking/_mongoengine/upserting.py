"""From a unique key to its document, and to the document that the first write would create."""

from functools import cached_property, lru_cache
from typing import Any

from mongoengine import FieldDoesNotExist, ValidationError, signals

from .._storage.documents import Doc, check_storable
from .._storage.refs import DocumentRef
from ..errors import InputError
from .locating import collections_of, of_class, owner_ref, valid_value
from .schema import Model, schema_of

# The methods by which a model can change a new document's values, and so its key.
_HOOKS = {"__init__", "__setattr__", "clean", "validate", "to_mongo"}  # A field has `__set__`.
_LIBRARIES = ("builtins", "mongoengine", __package__.partition(".")[0])


class Upsert:
    """One call of `upsert`. Most find their document, so a new one is built only when needed."""

    def __init__(self, model: Model, key: Doc, defaults: Doc) -> None:
        self._model = model
        self._collections = collections_of(model)
        self._values = defaults
        self._match: Doc = {}
        for given, value in key.items():
            name = model._meta["id_field"] if given == "pk" else given
            self._values[name] = valid = valid_value(model, given, value)
            field = model._fields.get(name)
            if field is None:
                raise InputError(f"upsert() takes fields of {model.__name__}, and not {given}.")
            self._match[field.db_field] = field.to_mongo(valid)

        for total in schema_of(model).totals:
            if total.name in self._values and (total.name in key or self._values[total.name]):
                raise InputError(
                    f"{total.name} is a counter's total_field and starts at 0, so upsert() cannot "
                    "take it as a key or a default. To start it elsewhere, save() the document."
                )
        if self._needs_document():
            self._match = {field: self._stored.get(field) for field in self._match}
        for value in self._match.values():
            if value is None or isinstance(value, list):
                raise InputError(
                    f"upsert() needs one value for each of {list(key)}, not None or a list."
                )
        if len(self._match) > 1:  # So that the order of the arguments makes no other ref.
            self._match = dict(sorted(self._match.items(), key=lambda f: (f[0] == "_id", f[0])))
        check_storable(self._match, "this document", self._collections.documents.codec_options)

    def ref(self) -> DocumentRef:
        model = self._model
        return owner_ref(model, self._collections, self._match, of_class(model), self._other_fields)

    @cached_property
    def document(self) -> Any:
        """The document that the first write would create."""
        try:
            document = self._model(**self._values)
            document.validate()
        except (FieldDoesNotExist, ValidationError) as error:
            raise InputError(
                f"upsert() could not create a valid {self._model.__name__}: {error}. "
                "Give the other fields in defaults={...}."
            ) from error
        return document

    @cached_property
    def _stored(self) -> Doc:
        ours = schema_of(self._model).stored_fields
        stored = {f: value for f, value in self.document.to_mongo().items() if f not in ours}
        check_storable(stored, "this document", self._collections.documents.codec_options)
        return stored

    def _other_fields(self) -> Doc:
        return {field: value for field, value in self._stored.items() if field not in self._match}

    def _needs_document(self) -> bool:
        """Whether building it cannot wait, as when it may change the key or lack a field."""
        model, given = self._model, self._values.keys()
        if _has_own_hooks(model) or not _required(model) <= given <= model._fields.keys():
            return True
        for value in self._values.values():
            if type(value).__hash__ is None:  # The caller may change it before the first write.
                return True
        if not signals.signals_available:
            return False
        before, after = signals.pre_init, signals.post_init
        return bool(before.has_receivers_for(model) or after.has_receivers_for(model))


@lru_cache(maxsize=1024)
def _has_own_hooks(model: Model) -> bool:
    for each in (model, *map(type, model._fields.values())):
        for base in each.__mro__:
            is_own = base.__module__.partition(".")[0] not in _LIBRARIES
            if is_own and vars(base).keys() & (_HOOKS if each is model else {"__set__"}):
                return True
    return False


@lru_cache(maxsize=1024)
def _required(model: Model) -> set[str]:
    fields = model._fields.items()
    return {name for name, field in fields if field.required and field.default is None}

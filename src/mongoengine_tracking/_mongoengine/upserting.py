"""Supports `Page.visits.upsert(url=...)`, which counts in a document that may not exist yet.

The keyword arguments are a unique *key*. They become the filter that finds the document, and
together with `defaults` they become the document that the first write creates if there is none.
"""

from functools import cached_property, lru_cache

from mongoengine import Document, FieldDoesNotExist, ValidationError, signals

from .._storage.documents import Doc, check_storable
from .._storage.refs import DocumentRef
from ..errors import InputError
from .locating import class_filter, collections_of, owner_ref, valid_value
from .schema import Model, schema_of

# The methods with which a model or a field can change a new instance's values, and so its key.
_MODEL_HOOKS = {"__init__", "__setattr__", "clean", "validate", "to_mongo"}
_FIELD_HOOKS = {"__set__"}
# The packages whose versions of those methods are known to leave the key as it is.
_KNOWN_PACKAGES = ("builtins", "mongoengine", __package__.partition(".")[0])


class Upsert:
    """The checked arguments of one call of `upsert`.

    Most calls find an existing document, and building an instance is slow. So the new document is
    built only when a write has to create it, unless `_must_build_now` says otherwise.

    Args:
        model: The model that `upsert` was called on.
        key: The values of the unique key, by field name.
        defaults: The other values of a new document. The key is added to this dict in place.
    """

    def __init__(self, model: Model, key: Doc, defaults: Doc) -> None:
        self._model = model
        self._collections = collections_of(model)
        self._values = defaults  # The arguments for the model's constructor.
        self._match: Doc = {}  # The key, by stored names and with stored values.

        for argument, value in key.items():
            name = model._meta["id_field"] if argument == "pk" else argument
            self._values[name] = checked_value = valid_value(model, argument, value)
            field = model._fields.get(name)
            if field is None:
                raise InputError(f"upsert() takes fields of {model.__name__}, and not {argument}.")
            self._match[field.db_field] = field.to_mongo(checked_value)

        for total in schema_of(model).totals:
            if total.name in self._values and (total.name in key or self._values[total.name]):
                raise InputError(
                    f"{total.name} is a counter's total_field and starts at 0, so upsert() cannot "
                    "take it as a key or a default. To start it elsewhere, save() the document."
                )

        if self._must_build_now():  # The model's `clean()`, for example, may change the key.
            self._match = {name: self._new_document.get(name) for name in self._match}
        for value in self._match.values():
            if value is None or isinstance(value, list):
                raise InputError(
                    f"upsert() needs one value for each of {list(key)}, not None or a list."
                )
        if len(self._match) > 1:
            # The same key in another order of arguments must give an equal ref.
            self._match = dict(sorted(self._match.items(), key=_by_name_with_id_last))
        check_storable(self._match, "this document", self._collections.documents.codec_options)

    def ref(self) -> DocumentRef:
        """Return a ref that finds the document by its key, and that can create the document."""
        model = self._model
        return owner_ref(
            model, self._collections, self._match, class_filter(model), self._other_fields
        )

    @cached_property
    def document(self) -> Document:
        """A valid, unsaved instance of the document that the first write would create."""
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
    def _new_document(self) -> Doc:
        """The stored form of `document`, without tracked fields."""
        tracked = schema_of(self._model).stored_fields
        converted = self.document.to_mongo()
        stored = {name: value for name, value in converted.items() if name not in tracked}
        check_storable(stored, "this document", self._collections.documents.codec_options)
        return stored

    def _other_fields(self) -> Doc:
        """Return the fields of a new document that are not part of the key."""
        fields = self._new_document
        return {name: value for name, value in fields.items() if name not in self._match}

    def _must_build_now(self) -> bool:
        """Return whether building the instance later could change the key, or fail too late."""
        model: type = self._model  # mypy does not see that `Model` is hashable.
        if _application_has_hooks(model):
            return True
        names = self._values.keys()
        if not _required_fields(model) <= names <= self._model._fields.keys():
            return True  # A required field is missing, or a name is not a declared field.
        for value in self._values.values():
            if type(value).__hash__ is None:  # It is mutable, so the caller may yet change it.
                return True
        if not signals.signals_available:
            return False
        return bool(
            signals.pre_init.has_receivers_for(model) or signals.post_init.has_receivers_for(model)
        )


def _by_name_with_id_last(item: tuple[str, object]) -> tuple[bool, str]:
    name, _ = item
    return name == "_id", name


@lru_cache(maxsize=1024)
def _application_has_hooks(model: Model) -> bool:
    """Return whether the application's code takes part in building an instance of a model."""
    if _application_overrides(model, _MODEL_HOOKS):
        return True
    fields = model._fields.values()
    return any(_application_overrides(type(field), _FIELD_HOOKS) for field in fields)


def _application_overrides(cls: type, method_names: set[str]) -> bool:
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if package not in _KNOWN_PACKAGES and vars(base).keys() & method_names:
            return True
    return False


@lru_cache(maxsize=1024)
def _required_fields(model: Model) -> set[str]:
    """Return the names of the fields that are required and have no default."""
    fields = model._fields.items()
    return {name for name, field in fields if field.required and field.default is None}

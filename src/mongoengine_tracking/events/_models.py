"""Builds the hidden MongoEngine models in which rollups and live counters store their counts."""

from collections.abc import Mapping
from itertools import count

from mongoengine import Document, StringField

from .._mixin import Tracking

_class_numbers = count(1)


def tracked_model(prefix: str, attributes: Mapping[str, object], **meta: object) -> type[Document]:
    """Return a new tracked model whose primary key is a string.

    Args:
        prefix: The start of the class's name. A number follows it, because MongoEngine's
            `disconnect()` resets only the last class that was defined under each name.
        attributes: The model's trackers, aggregates and fields.
        **meta: The entries of the model's `meta`.
    """
    return type(
        f"{prefix}{next(_class_numbers)}",
        (Tracking, Document),
        {
            **attributes,
            "id": StringField(primary_key=True),
            # Creating indexes would make the model's first use wait for the server.
            "meta": {**meta, "auto_create_index": False},
            "__module__": __name__,
        },
    )

"""Support for mongomock, the in-memory imitation of MongoDB on which many applications' tests run.

Reading, and adding to a counter, work on mongomock. It lacks the operators that other calls need,
or gives wrong results for them. So those calls raise `UsageError` before they write anything.
"""

from collections.abc import Iterator, Sequence

from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions

from ...errors import UsageError
from ..values.bson_values import BsonValue, Doc
from .gateway import BulkResult, Change, Gateway, Target, TargetT, Update


class MockGateway(Gateway):
    """The gateway to a mongomock collection. It refuses the commands that mongomock gets wrong."""

    codec_options: CodecOptions[Doc] = CodecOptions(uuid_representation=UuidRepresentation.STANDARD)

    def require_server(self) -> None:
        raise _server_needed_error()

    def find(
        self, query: Doc, projection: Doc | None = None, **options: BsonValue
    ) -> Iterator[Doc]:
        if "$expr" in query:
            raise _server_needed_error()
        return super().find(query, projection, **options)

    def stream(self, query: Doc, projection: Doc, **options: BsonValue) -> Iterator[Doc]:
        return super().find(query, projection, **options)  # mongomock cannot return raw BSON.

    def find_each(
        self,
        refs: Sequence[TargetT],
        projection: Doc | None,
        conditions: Doc | None = None,
        **options: BsonValue,
    ) -> dict[TargetT, Doc]:
        """Find nothing if there are conditions. Upkeep gives them, and a test needs no upkeep."""
        return {} if conditions else super().find_each(refs, projection, **options)

    def aggregate(self, pipeline: list[Doc], **options: BsonValue) -> Iterator[Doc]:
        if any(stage.keys() - {"$match", "$group"} for stage in pipeline):
            raise _server_needed_error()
        return super().aggregate(pipeline, **options)

    def update_many(self, query: Doc, update: Update, **options: BsonValue) -> int:
        raise _server_needed_error()

    def update_one(
        self, ref: Target, update: Update, conditions: Doc, upsert: bool, returning: Doc | None
    ) -> Doc | None:
        _check_is_plain_addition(update, conditions)
        return super().update_one(ref, update, conditions, upsert, returning)

    def _send_bulk(self, changes: Sequence[Change]) -> BulkResult:
        """Check all of the changes first, and then send them one at a time."""
        for change in changes:
            _check_is_plain_addition(change.update, change.conditions)
        applied = 0
        failures = {}
        for index, change in enumerate(changes):
            result = self.apply([change], flush_first=False)
            applied += result.applied
            if result.failures:
                failures[index] = result.failures[0]
        return BulkResult(applied, failures)


def _check_is_plain_addition(update: Update, conditions: Doc) -> None:
    """Raise `UsageError` for a pipeline, a gauge's update, or an update with a complex guard."""
    is_pipeline = isinstance(update, list)
    if is_pipeline or "$max" in update or "$and" in conditions or "$expr" in conditions:
        raise _server_needed_error()


def _server_needed_error() -> UsageError:
    return UsageError(
        "This call needs MongoDB itself, and nothing was written. mongomock can only read, and "
        "add to a counter. For a throw-away server in your tests, "
        "put pytest_plugins = ['mongoengine_tracking.testing'] in conftest.py."
    )

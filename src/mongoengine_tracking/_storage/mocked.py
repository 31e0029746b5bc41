"""What works on mongomock, which many applications' own tests run on."""

from collections.abc import Iterator, Sequence
from typing import Any

from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions

from ..errors import UsageError
from .documents import Doc
from .gateway import BulkResult, Change, Gateway, Target, TargetT, Update


class MockGateway(Gateway):
    """It adds and reads. mongomock lacks the other operators, or gives wrong results for them."""

    codec_options: CodecOptions[Any] = CodecOptions(uuid_representation=UuidRepresentation.STANDARD)

    def find(self, query: Doc, projection: Doc | None = None, **options: Any) -> Iterator[Doc]:
        if "$expr" in query:
            raise _needs_a_server()
        return super().find(query, projection, **options)

    def stream(self, query: Doc, projection: Doc, **options: Any) -> Iterator[Doc]:
        return super().find(query, projection, **options)  # It has no bytes to keep.

    def find_each(
        self, refs: Sequence[TargetT], projection: Doc | None, conditions: Doc | None = None
    ) -> dict[TargetT, Doc]:
        """Only upkeep has conditions, and a test's database needs none."""
        return {} if conditions else super().find_each(refs, projection)

    def aggregate(self, pipeline: list[Doc], **options: Any) -> Iterator[Doc]:
        if any(stage.keys() - {"$match", "$group"} for stage in pipeline):
            raise _needs_a_server()
        return super().aggregate(pipeline, **options)

    def update_many(self, query: Doc, update: Update, **options: Any) -> int:
        raise _needs_a_server()

    def require_server(self) -> None:
        raise _needs_a_server()

    def update_one(
        self, ref: Target, update: Update, conditions: Doc, upsert: bool, returning: Doc | None
    ) -> Doc | None:
        _check_only_adds(update, conditions)
        return super().update_one(ref, update, conditions, upsert, returning)

    def _send_bulk(self, changes: Sequence[Change]) -> BulkResult:
        for change in changes:
            _check_only_adds(change.update, change.conditions)
        applied, failures = 0, {}
        for index, change in enumerate(changes):
            result = self.apply([change], flush_first=False)
            applied += result.applied
            if result.failures:
                failures[index] = result.failures[0]
        return BulkResult(applied, failures)


def _check_only_adds(update: Update, conditions: Doc) -> None:
    if (
        isinstance(update, list)
        or "$max" in update
        or "$and" in conditions
        or "$expr" in conditions
    ):
        raise _needs_a_server()


def _needs_a_server() -> UsageError:
    return UsageError(
        "This call needs MongoDB itself, and nothing was written. mongomock can only read, and "
        "add to a counter. For a throw-away server in your tests, "
        "put pytest_plugins = ['mongoengine_tracking.testing'] in conftest.py."
    )

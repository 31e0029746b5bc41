"""What works on mongomock, which many applications' own tests run on."""

from collections.abc import Iterator, Sequence
from typing import Any

from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions

from ..errors import UsageError
from .documents import Doc
from .gateway import Change, Gateway, Result
from .refs import DocumentRef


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
        self, refs: Sequence[DocumentRef], projection: Doc | None, conditions: Doc | None = None
    ) -> dict[DocumentRef, Doc]:
        """Only upkeep has conditions, and a test's database needs none."""
        return {} if conditions else super().find_each(refs, projection)

    def aggregate(self, pipeline: list[Doc], **options: Any) -> Iterator[Doc]:
        if any(stage.keys() - {"$match", "$group"} for stage in pipeline):
            raise _needs_a_server()
        return super().aggregate(pipeline, **options)

    def update_many(self, query: Doc, update: Doc | list[Doc], **options: Any) -> int:
        raise _needs_a_server()

    def require_server(self) -> None:
        raise _needs_a_server()

    def add(self, ref: DocumentRef, update: Doc) -> bool:
        return bool(self._send([Change(ref, update, {})], None).applied)

    def _send(self, changes: Sequence[Change], returning: Doc | None) -> Result:
        if any(
            isinstance(c.update, list) or "$max" in c.update or "$and" in c.conditions
            for c in changes
        ):
            raise _needs_a_server()
        results = [Gateway._send(self, [change], returning) for change in changes]
        failures = {
            index: error for index, r in enumerate(results) for error in r.failures.values()
        }
        return Result(sum(result.applied for result in results), failures, results[0].document)


def _needs_a_server() -> UsageError:
    return UsageError(
        "This call needs MongoDB itself, and nothing was written. mongomock can only read, and "
        "add to a counter. For a throw-away server in your tests, "
        "put pytest_plugins = ['mongoengine_tracking.testing'] in conftest.py."
    )

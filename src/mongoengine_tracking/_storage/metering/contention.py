"""Giving up when other writers keep winning."""

from __future__ import annotations

from ...errors import RefusedError
from ..refs import DocumentRef

# Each attempt that fails does so because another writer's has succeeded.
ATTEMPTS = 200


def contention_error(ref: DocumentRef) -> RefusedError:
    return RefusedError(
        f"Other writers kept changing {ref.label}, so nothing was counted. Try again."
    )

"""When to give up a guarded write that keeps losing to other writers."""

from ...errors import RefusedError
from ..refs import DocumentRef

# An attempt fails only because another writer has succeeded, so the writers as a whole always
# make progress, and the limit can be high.
MAX_ATTEMPTS = 200


def contention_error(ref: DocumentRef) -> RefusedError:
    return RefusedError(
        f"Other writers kept changing {ref.label}, so nothing was counted. Try again."
    )

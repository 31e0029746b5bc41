"""Reporting on a job that changes many documents."""

from collections.abc import Callable, Iterable

from ..errors import UsageError

# It is called with the number of documents that have changed so far.
Progress = Callable[[int], object]


def count_changes(changes: Iterable[int], progress: Progress | None) -> int:
    """Run a job, each of whose steps yields how many documents it changed. Return their sum."""
    if progress is not None and not callable(progress):
        raise UsageError(f"progress takes a function, such as print, and not {progress!r:.100}.")
    count = 0
    for changed in changes:
        count += changed
        if progress is not None:
            progress(count)
    return count

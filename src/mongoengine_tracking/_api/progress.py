"""Reporting the progress of a job that changes many documents."""

from collections.abc import Callable, Iterable

from ..errors import UsageError

# The user's function, which is called with the number of documents that have changed so far.
Progress = Callable[[int], object]


def count_changes(steps: Iterable[int], progress: Progress | None) -> int:
    """Run a job that yields how many documents each step changed, and return the total."""
    if progress is not None and not callable(progress):
        raise UsageError(f"progress takes a function, such as print, and not {progress!r:.100}.")
    count = 0
    for changed in steps:
        count += changed
        if progress is not None:
            progress(count)
    return count

"""The embedded server, SecantusDB, tuned so that the whole suite runs in a few minutes.

The server is written in Python and runs in the test process. It spends much of its time in a few
functions whose result depends only on their arguments, so this module puts a shortcut in front of
each of them. A shortcut changes no answer: a request that is not plainly valid still goes to the
server's own check.
"""

from contextlib import contextmanager
from functools import lru_cache

import bson
import pytest

SIMPLE_OPERATORS = {
    "$setOnInsert",
    "$addToSet",
    "$inc",
    "$max",
    "$min",
    "$pull",
    "$push",
    "$set",
    "$unset",
}


@contextmanager
def embedded_server():
    """Start a server that keeps its data in memory, and yield its URI."""
    from secantus import SecantusDBServer, commands, projection, update
    from wiredtiger import swig_wiredtiger

    shortcuts = [
        (projection, "_path_collision_error", _accept_separate_projected_paths),
        (update, "_validate_update_paths", _accept_separate_updated_paths),
        (commands, "expression_problem_in_pipeline", _accept_stages_seen_before),
        (swig_wiredtiger, "pack", _remember_keys),
        (swig_wiredtiger, "unpack", _remember_keys),
    ]
    options = {"replica_set_name": None, "ttl_sweep_seconds": 0}
    with pytest.MonkeyPatch.context() as patch:
        for module, name, shortcut in shortcuts:
            if hasattr(module, name):  # A release without this function runs without the shortcut.
                patch.setattr(module, name, shortcut(getattr(module, name)))
        with SecantusDBServer(storage_path=":memory:", port=0, **options) as server:
            yield server.uri


def _are_separate(paths):
    """Return whether dotted paths are well formed, and none repeats or contains another.

    The server finds this out by comparing every pair, and a request can have thousands of paths.
    """
    parents = set()
    for path in paths:
        if "" in path.split("."):
            return False
        while (path := path.rpartition(".")[0]) and path not in parents:
            parents.add(path)
    return len(set(paths)) == len(paths) and parents.isdisjoint(paths)


def _accept_separate_projected_paths(check):
    return lambda projection: None if _are_separate(projection) else check(projection)


def _accept_separate_updated_paths(check):
    def quick_check(update):
        paths = []
        for operator, fields in update.items():
            if operator not in SIMPLE_OPERATORS or not isinstance(fields, dict):
                return check(update)
            paths += fields
        return None if _are_separate(paths) else check(update)

    return quick_check


def _accept_stages_seen_before(check):
    """Check each different stage of a pipeline for errors only once."""
    accepted = set()

    def quick_check(pipeline, bound_names, variables=None):
        if not isinstance(pipeline, list):
            return check(pipeline, bound_names, variables)
        for stage in pipeline:
            arguments = bson.encode({"all": [stage, sorted(bound_names), variables]})
            if arguments not in accepted:
                if problem := check([stage], bound_names, variables):
                    return problem
                accepted.add(arguments)
        return None

    return quick_check


def _remember_keys(convert):
    """Cache the storage engine's conversion of keys to and from bytes."""
    cached = lru_cache(maxsize=50_000, typed=True)(convert)

    def quick_convert(layout, *values):
        # A key's layout begins with "S", for the database's name. Documents are too large to keep.
        if not layout.startswith("S"):
            return convert(layout, *values)
        return cached(layout, *values)[:]  # A copy, because the caller may change a list.

    return quick_convert

"""Connects the examples to a database. It is a helper for them, and not an example itself."""

import os
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from mongoengine import connect, disconnect

from mongoengine_tracking import flush


@contextmanager
def connected(*scratch_models):
    """Connect to MONGODB_URI, or else to an embedded server that lasts as long as the block.

    The collections of `scratch_models` are DROPPED first, so that each run starts empty. Their
    names all begin with `example_`.
    """
    with ExitStack() as stack:
        uri = os.environ.get("MONGODB_URI")
        if not uri:
            from secantus import SecantusDBServer

            folder = stack.enter_context(TemporaryDirectory())
            server = SecantusDBServer(storage_path=folder, port=0, replica_set_name=None)
            uri = stack.enter_context(server).uri
        connect("tracking_examples", host=uri, uuidRepresentation="standard")
        stack.callback(disconnect)
        stack.callback(flush)  # Callbacks run in reverse order, so this one comes first.
        for model in scratch_models:
            model.drop_collection()
        yield


@contextmanager
def all_or_nothing(*models):
    """Drop the models' collections if the block fails, so that no partial import remains."""
    try:
        yield
    except BaseException:
        for model in models:
            model.drop_collection()
        raise

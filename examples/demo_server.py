"""The database that the examples share."""

import os
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from mongoengine import connect, disconnect

from mongoengine_tracking import flush


@contextmanager
def connected(*scratch_models):
    """Connect to MONGODB_URI, or else to an embedded server that lasts as long as the block.

    The models' collections, all named `example_...`, are dropped first, so a rerun starts afresh.
    """
    with ExitStack() as stack:
        if not (uri := os.environ.get("MONGODB_URI")):
            from secantus import SecantusDBServer

            folder = stack.enter_context(TemporaryDirectory())
            server = SecantusDBServer(storage_path=folder, port=0, replica_set_name=None)
            uri = stack.enter_context(server).uri
        connect("tracking_examples", host=uri, uuidRepresentation="standard")
        stack.callback(disconnect)
        stack.callback(flush)
        for model in scratch_models:
            model.drop_collection()
        yield


@contextmanager
def all_or_nothing(*models):
    """Drop some models' collections if the block fails, so that no part passes for the whole."""
    try:
        yield
    except BaseException:
        for model in models:
            model.drop_collection()
        raise

"""Finding the session that the caller has bound, on which every check for a transaction rests."""

import sys
from contextvars import ContextVar

import pytest
from pymongo import MongoClient
from pymongo.client_session import ClientSession

from mongoengine_tracking._storage.server.sessions import bound_session, in_transaction

needs_bind = pytest.mark.skipif(not hasattr(ClientSession, "bind"), reason="Needs session.bind()")


@pytest.fixture
def client():
    with MongoClient("mongodb://127.0.0.1:1", connect=False) as client:
        yield client


@needs_bind
@pytest.mark.parametrize("renamed", [False, True])
def test_a_bound_session_is_found_whatever_pymongo_calls_its_variable(client, monkeypatch, renamed):
    if renamed:
        variable = ContextVar("another name", default=None)
        monkeypatch.setattr(sys.modules[ClientSession.__module__], "_SESSION", variable)
    with client.start_session() as session, session.bind():
        assert (bound_session(client), in_transaction(client)) == (session, False)
        session.start_transaction()
        assert (in_transaction(client), bound_session(object())) == (True, None)
        session.abort_transaction()
    assert bound_session(client) is None


@needs_bind
def test_a_session_in_the_applications_own_variable_is_not_bound(client):
    variable = ContextVar("SESSION")
    with client.start_session() as session:
        token = variable.set(session)
        assert (bound_session(client), session.has_ended) == (None, False)
        variable.reset(token)

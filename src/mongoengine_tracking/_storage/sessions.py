"""The caller's session, and how the library's own work stays outside it."""

from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import TypeVar

from pymongo.client_session import ClientSession

T = TypeVar("T")

is_detached = ContextVar("detached", default=False)


def detached(work: Callable[[], T]) -> T:
    """Do the process's own work: outside the caller's session and timeout, and with no flush.

    PyMongo keeps both in context variables, so an empty context has neither.
    """
    if is_detached.get():  # The timeout in force is then our own.
        return work()
    context = Context()
    context.run(is_detached.set, True)
    return context.run(work)


def bound_session(client: object) -> ClientSession | None:
    """Return the session that `session.bind()` has put in force for a client, if any.

    PyMongo has no call that tells, so its context variable is found by name. Commands are given
    the session explicitly, or PyMongo would send a write concern inside a transaction.
    """
    for variable, value in copy_context().items():
        if type(value) is ClientSession and variable.name == "SESSION" and value.client is client:
            return value
    return None


def in_transaction(client: object) -> bool:
    """Whether this thread's commands through a client are part of a transaction."""
    session = bound_session(client)
    return session is not None and session.in_transaction

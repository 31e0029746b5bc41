"""Finding the caller's MongoDB session, and keeping the library's own work outside that session.

Work such as flushing a buffer, archiving or creating an index belongs to the process, and not to
the call that happens to trigger it. Such work runs *detached*, so that the caller's transaction
cannot roll it back and the caller's timeout cannot cut it short.
"""

from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import TypeVar

from pymongo.client_session import ClientSession

T = TypeVar("T")

is_detached = ContextVar("detached", default=False)


def detached(work: Callable[[], T]) -> T:
    """Call `work` outside the caller's session and timeout. Its commands do not flush the buffer.

    PyMongo keeps the session and the timeout in context variables, so an empty context has neither.
    """
    if is_detached.get():  # Any timeout that is in force is then the library's own, and must stay.
        return work()
    context = Context()
    context.run(is_detached.set, True)
    return context.run(work)


def bound_session(client: object) -> ClientSession | None:
    """Return the session that `session.bind()` has put in force for a client, or `None`.

    Each command is given the session explicitly, because PyMongo would otherwise send a write
    concern inside a transaction.
    """
    for variable, value in copy_context().items():
        # The application may keep a session that is not bound in a context variable of its own.
        if type(value) is not ClientSession or value.client is not client:
            continue
        if variable in Context().run(_context_after_binding, value):
            return value
    return None


def _context_after_binding(session: ClientSession) -> Context:
    """Run this in an empty context to learn in which variable PyMongo keeps the bound session.

    PyMongo has no public call that returns the bound session, and the variable's name is private.
    """
    if not hasattr(session, "bind"):  # PyMongo has had this method since version 4.17.
        return Context()
    with session.bind(end_session=False):
        return copy_context()


def in_transaction(client: object) -> bool:
    """Return whether the caller's commands through a client are part of a transaction."""
    session = bound_session(client)
    return session is not None and session.in_transaction

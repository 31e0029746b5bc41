"""`buffered()`, as a `with` statement and as a decorator."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from types import TracebackType
from typing import ParamSpec, TypeVar, cast

from ...errors import FlushError, RefusedError
from .collection import SHORT_TIMEOUT
from .process import buffers, flush_buffers
from .writes import Block

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")

# The innermost block of this thread or task. A task inherits the block in which it was created,
# so the block may have ended: ask `Block.is_open`.
current_block: ContextVar[Block | None] = ContextVar("buffered", default=None)


def is_in_block() -> bool:
    block = current_block.get()
    return block is not None and block.is_open()


class Buffered:
    """The context manager and decorator that `buffered()` returns.

    Each `with` statement, and each call of a decorated function, is a block of its own: its
    writes are merged in memory, and sent when it ends.
    """

    def __init__(self) -> None:
        # A stack, because the same object may be entered again inside its own block.
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        """Begin a block."""
        context = run_block(Block())
        self._entered.append(context)
        context.__enter__()

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """End the block, and send its writes."""
        self._entered.pop().__exit__(error_type, error, traceback)

    def __call__(self, function: Callable[Params, ResultT]) -> Callable[Params, ResultT]:
        """Decorate a function, so that each call of it runs in a block.

        Args:
            function: A plain function or an `async` function.

        Returns:
            A function with the same arguments and the same result.
        """

        def call(*args: Params.args, **kwargs: Params.kwargs) -> ResultT:
            with run_block(Block()):
                return function(*args, **kwargs)

        async def call_async(*args: Params.args, **kwargs: Params.kwargs) -> object:
            with run_block(Block()):
                return await cast("Awaitable[object]", function(*args, **kwargs))

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast("Callable[Params, ResultT]", wraps(function)(wrapper))


def buffered() -> Buffered:
    """Merge the writes of this thread or task in memory, and send them when the block ends.

    Use it in a `with` statement, or as the decorator `@buffered()` on a plain or `async` function,
    where each call is a block of its own. The block buffers the writes that only add, for trackers
    of any kind, and sends them in bulk. They are sent even if the block raises, and each is stored
    exactly once, even if it has to be sent again.

    The instance that wrote reads its own buffered counts. `set`, `erase`, `consume`, a write with
    `refresh=True`, `reload`, `delete` and every reader that queries send the collection's buffer
    first. An ordinary query, such as `Page.objects.get()`, does not.

    A buffered write does no I/O until its collection's buffer is full. The buffer holds 50,000
    sums, each for one time slot of one tracker of one document or key, however many calls have
    added to them. It holds them for at most 20,000 documents. The buffer belongs to the process, so
    aborting a transaction undoes no buffered count.

    Returns:
        A context manager that is also a decorator.

    Raises:
        FlushError: At the end of the block, some of its writes could not be sent. They are kept
            and sent again each second, so do not repeat them.
        RefusedError: At the end of the block, the server has refused some of its writes for good.
            Those amounts are dropped and logged, and all others are stored.

    Examples:
        >>> from mongoengine_tracking import buffered
        >>> with buffered():
        ...     for _ in range(1000):
        ...         page.visits.inc()
        >>> page.reload().visits.today
        1000

        As a decorator:

        >>> @buffered()
        ... def count_calls(sizes):
        ...     for size in sizes:
        ...         account.calls.add(size)
        >>> count_calls([2, 3])
        >>> account.reload().calls.today
        5
    """
    return Buffered()


@contextmanager
def run_block(block: Block, timeout: float | None = None) -> Iterator[None]:
    """Make `block` the current block, and at the end flush the buffers that it wrote to.

    Args:
        block: A new block. Afterwards, the caller can read `block.refused`.
        timeout: The longest that the flush waits for the server each time, in seconds. With
            `None`, PyMongo's own timeouts apply.
    """
    outer_block = current_block.get()
    current_block.set(block)
    suppressed: tuple[type[Exception], ...] = ()
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            # This is Ctrl-C or an exit, which the flush must neither delay nor replace.
            timeout = SHORT_TIMEOUT
            suppressed = (FlushError, RefusedError)
        raise
    finally:
        current_block.set(outer_block)
        began_in_this_process = block.is_open()
        block.has_ended = True
        if began_in_this_process:
            all_buffers = buffers()
            with suppress(*suppressed):
                used = [all_buffers[identity] for identity in list(block.collection_ids)]
                flush_buffers(used, block, timeout)

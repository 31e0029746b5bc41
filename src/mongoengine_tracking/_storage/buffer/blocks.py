"""`buffered()`, as a `with` block and as a decorator."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, cast

from ...errors import FlushError, RefusedError
from .collection import SHORT_TIMEOUT
from .process import buffers, flush_each
from .writes import Block

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

current_block: ContextVar[Block | None] = ContextVar("buffered", default=None)


class Buffered:
    """What `buffered()` returns. Each entry, and each call of a decorated function, is a block."""

    def __init__(self) -> None:
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        self._entered.append(entry := opened(Block()))
        entry.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._entered.pop().__exit__(kind, error, traceback)

    def __call__(self, function: FunctionT) -> FunctionT:
        def call(*args: Any, **kwargs: Any) -> Any:
            with opened(Block()):
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with opened(Block()):
                return await function(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast(FunctionT, wraps(function)(wrapper))


def buffered() -> Buffered:
    """Merge the writes of this thread or task, and send them when the block ends.

    They are sent even if the block raises. If sending fails, they are kept for the next flush.

    Returns:
        A context manager. As a decorator, it makes a block of each call of a function.

    Example:
        with buffered():
            for page in pages:
                page.visits.inc()
    """
    return Buffered()


@contextmanager
def opened(block: Block, timeout: float | None = None) -> Iterator[None]:
    """`buffered()`, for a caller that will ask the block what was refused, or cannot wait long."""
    outer = current_block.get()
    current_block.set(block)
    unheard: tuple[type[Exception], ...] = ()
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):  # Ctrl-C or an exit: neither delay nor replace it.
            timeout, unheard = SHORT_TIMEOUT, (FlushError, RefusedError)
        raise
    finally:
        current_block.set(outer)
        is_own_process = block.is_open()
        block.has_ended = True
        if is_own_process:
            own = buffers()
            with suppress(*unheard):
                flush_each([own[identity] for identity in list(block.buffers)], block, timeout)

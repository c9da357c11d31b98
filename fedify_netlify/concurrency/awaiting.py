"""Notices a call that was never awaited, which would otherwise do nothing and look like success."""

import sys
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NoReturn, TypeVar, cast

from fedify_netlify.errors import DoNotRetry

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])

_dropped: ContextVar[list[str] | None] = ContextVar("dropped_calls", default=None)


class NotAwaitedError(DoNotRetry, TypeError):
    """A retry would drop the same call."""


def must_be_awaited(method: F) -> F:
    """For an async method. Within `awaits_checked`, a call of it that is dropped is an error."""
    return cast(F, update_wrapper(_CheckedMethod(method), method))


@contextmanager
def awaits_checked() -> Iterator[None]:
    """Around the user's code for one attempt, step or request."""
    mark = _dropped.set([])
    try:
        yield
        check_awaits()
    finally:
        _dropped.reset(mark)


def check_awaits() -> None:
    """Raises for the first call that has been dropped so far."""
    if dropped := _dropped.get():
        raise NotAwaitedError(dropped[0])


class _CheckedMethod(partial[Any]):
    """A partial, so that frameworks still see an async function when they inspect it."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        work, dropped = self.func(*args, **kwargs), _dropped.get()
        if dropped is None:
            return work
        caller = sys._getframe(1)
        return _CheckedCall(work, f"{caller.f_code.co_filename}, line {caller.f_lineno}", dropped)


class _CheckedCall(Coroutine[Any, Any, Any]):
    def __init__(self, work: Any, line: str, dropped: list[str]) -> None:
        self._work, self._line, self._dropped = work, line, dropped
        self._is_used = False

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._use().__await__()  # type: ignore[no-any-return]

    def send(self, value: Any) -> Any:
        return self._use().send(value)

    def throw(self, *error: Any) -> Any:
        return self._use().throw(*error)

    def close(self) -> None:
        self._use().close()

    def __bool__(self) -> NoReturn:
        """`if ctx.wait_for(...)` must not take the branch for yes."""
        self._drop()
        raise NotAwaitedError(self._complaint)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)

    def __del__(self) -> None:
        self._drop()

    def _use(self) -> Any:
        self._is_used = True
        return self._work

    def _drop(self) -> None:
        if not self._is_used:
            self._dropped.append(self._complaint)
            self.close()

    @property
    def _complaint(self) -> str:
        return (
            f"{self._work.__name__}() was never awaited at {self._line}, so it did nothing. Put "
            "`await` before it. A plain function uses the blocking form, as in "
            "`task.blocking.enqueue(...)`."
        )

"""Lets other code surround each stretch of a coroutine, from one `await` to the next."""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Coroutine, Generator
from typing import Any


class Surrounded(Coroutine[Any, Any, Any]):
    """No `async def`, whose inner coroutine would be left unstarted if it were cancelled early."""

    def __init__(self, work: Any, around: Callable[..., Any]) -> None:
        """`around` gets the method that resumes `work`, and that method's arguments."""
        self._work, self._around = work, around

    def send(self, value: Any) -> Any:
        return self._around(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._around(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        """A task factory, such as Sentry's, may await it from a coroutine of its own."""
        return self

    def __next__(self) -> Any:
        return self._around(self._work.send, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


class LoopHooks:
    """For one stretch of a coroutine, takes that code's calls of some of the loop's methods.

    asyncio has no hook for one task's children. Its task factory is the host's, and is for all
    tasks. No other task runs during a stretch, but a thread may pick a hook up to be called later.
    """

    __slots__ = ("_attributes", "_earlier", "_hooks")

    def __init__(self, loop: AbstractEventLoop, **hooks: Callable[..., Any]) -> None:
        self._attributes, self._hooks = vars(loop), hooks
        self._earlier = {name: self._attributes.get(name) for name in hooks}

    def __enter__(self) -> None:
        self._attributes.update(self._hooks)

    def __exit__(self, *exception: object) -> None:
        for name, earlier in self._earlier.items():
            if earlier is None:
                del self._attributes[name]
            else:
                self._attributes[name] = earlier

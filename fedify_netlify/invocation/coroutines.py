"""Lets other code surround each stretch of a coroutine, from one `await` to the next."""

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
        return self._work.__await__()  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)

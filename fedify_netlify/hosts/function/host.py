"""What a function's Python process does with any request, be it for a queue or for an app."""

import asyncio
import gc
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from fedify_netlify.hosts.function.environment import Environment
from fedify_netlify.invocation.log_records import with_task_facts
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import describe_error

logger = get_logger()

T = TypeVar("T")
# Plain JSON, since an app's start would otherwise pay for pydantic.
ChannelLine = dict[str, Any]
Reply = Callable[[ChannelLine], None]


class FunctionHost(ABC, Generic[T]):
    """`T` is what importing the user's code gives."""

    def __init__(self, root: Path, environment: Environment) -> None:
        self._root = root
        self._environment = environment
        self._loop = asyncio.new_event_loop()
        self._loaded: dict[str, T] = {}
        self._imports: list[tuple[str, asyncio.Future[T | BaseException]]] = []
        self._answering: set[asyncio.Task[None]] = set()

    def run(self, listening: Coroutine[Any, Any, None]) -> None:
        """Stops the loop for each import: a module may set signals, or call `asyncio.run`."""
        listener = self._loop.create_task(listening)
        listener.add_done_callback(lambda _: self._loop.stop())
        while not listener.done():
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
            while self._imports:
                name, imported = self._imports.pop(0)
                imported.set_result(self._import(name))
        listener.result()

    def start(self, request: ChannelLine, reply: Reply) -> None:
        task = self._loop.create_task(self._begin(request, reply))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    def inspect(self, name: str) -> Iterable[str]:
        """For `build`: imports the code, and gives warnings. It raises what the import raises."""
        if isinstance(error := self._import(name), BaseException):
            raise error
        return ()

    def consumed_tasks(self) -> dict[str, dict[str, str]]:
        """For `build`: see config/stray_tasks.py."""
        return {}

    @abstractmethod
    def _load(self, name: str) -> T: ...

    @abstractmethod
    async def _answer(self, request: ChannelLine, reply: Reply) -> ChannelLine:
        """Gives the last reply."""

    async def _begin(self, request: ChannelLine, reply: Reply) -> None:
        reply({"kind": "began"})
        try:
            if "environ" in request:
                self._environment.follow(request["environ"])
            last = await self._answer(request, reply)
        except Exception as error:
            last = {"kind": "failed", "reason": describe_error(error, None)}
        _flush_unfinished_lines()
        reply(last)

    async def _imported(self, name: str) -> T | BaseException:
        if name in self._loaded:
            return self._loaded[name]
        self._imports.append((name, self._loop.create_future()))
        self._loop.stop()
        return await self._imports[-1][1]

    def _import(self, name: str) -> T | BaseException:
        try:
            if name not in self._loaded:
                # What a module binds to `get_event_loop()` must be on the loop that then runs it.
                asyncio.set_event_loop(self._loop)
                self._loaded[name] = self._load(name)
        except BaseException as error:
            return error
        finally:
            # After the import, so that the user's own logging set-up comes first.
            _start_logging()
            gc.enable()
        # Not after a failure, whose garbage would then stay for good, once for each event.
        gc.freeze()
        return self._loaded[name]


def _start_logging() -> None:
    """Netlify marks whatever comes by stderr as an error."""
    notes, problems = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    notes.addFilter(lambda record: record.levelno < logging.WARNING)
    problems.setLevel(logging.WARNING)
    handlers = [with_task_facts(each, "%(levelname)s: %(message)s") for each in (notes, problems)]
    logging.basicConfig(handlers=handlers)
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)


def _flush_unfinished_lines() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            with suppress(OSError):
                stream.flush()

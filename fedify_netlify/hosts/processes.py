"""Runs the user's code in a child process, which shares no module or loop with its parent."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from contextvars import ContextVar, copy_context
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

from fedify_netlify.errors import ConfigError, FedifyNetlifyError
from fedify_netlify.invocation.exits import ctrl_c_raises
from fedify_netlify.text.secrets import describe_error

# Windows passes no descriptor on.
IS_POSSIBLE = os.name == "posix"

Emit = Callable[[Any], None]
Answer = Callable[[Any, Emit], Awaitable[Any]]
"""The child's side of `Child.request`."""
Start = Callable[["Parent", Any], tuple[Any, Answer]]
"""Imports the user's code in the child. Its first value becomes `Child.imported`."""

_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as child; child.main()"

_current_call: ContextVar[int | None] = ContextVar("current_call", default=None)


class _Channel:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.Lock()

    def send(self, kind: str, id: int | None, value: object) -> None:
        # If the other side has ended, whoever listens to it finds that out.
        with self._lock, suppress(OSError):
            self.connection.send((kind, id, value))


class Child:
    """It starts at once. `respond` answers what it asks, on the loop of the call that asks."""

    def __init__(
        self,
        start: Start,
        arguments: object,
        *,
        environ: Mapping[str, str] | None = None,
        path: Sequence[str] | None = None,
        respond: Callable[[Any], Awaitable[Any]] | None = None,
    ) -> None:
        self.has_ended = False
        self.imported: Future[Any] = _uncancellable()
        """Raises ConfigError if the code cannot be imported."""
        self._respond = respond
        self._calls: dict[int, tuple[Emit, Callable[..., object], Future[Any]]] = {}
        self._ids = count()
        self._lock = threading.Lock()
        ours, theirs = Pipe()
        self._channel = _Channel(ours)
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), *(path or sys.path)]
            self._process = subprocess.Popen(command, env=environ, pass_fds=[theirs.fileno()])
        threading.Thread(target=self._listen, name="fedify-netlify-child", daemon=True).start()
        self._channel.send("start", None, (f"{start.__module__}:{start.__name__}", arguments))

    @property
    def is_idle(self) -> bool:
        return self.imported.done() and not self._calls

    async def request(self, call: object, emit: Emit = lambda part: None) -> Any:
        """`emit` is called on another thread. Cancelling this kills the process."""
        loop, context = asyncio.get_running_loop(), copy_context()
        id, ended = next(self._ids), _uncancellable()

        def begin(work: Callable[[], Any]) -> None:
            loop.call_soon_threadsafe(lambda: _keep(loop.create_task(work())), context=context)

        with self._lock:
            if self.has_ended:
                raise FedifyNetlifyError("Python has ended.")
            self._calls[id] = emit, begin, ended
        try:
            await asyncio.wrap_future(self.imported)
            self._channel.send("call", id, call)
            return await asyncio.wrap_future(ended)
        except asyncio.CancelledError:
            self.kill()
            raise

    def kill(self) -> None:
        self.has_ended = True
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        refusal = None
        with suppress(EOFError, OSError), self._channel.connection as connection:
            while refusal is None:
                kind, id, value = connection.recv()
                if kind == "refused":
                    refusal = value
                elif kind == "imported":
                    self.imported.set_result(value)
                elif kind == "question":
                    self._take_question(id, *value)
                elif kind == "part" and id in self._calls:
                    self._calls[id][0](value)
                elif kind == "ended":
                    _settle(self._calls.pop(id)[2], *value)
        with self._lock:
            self.has_ended = True
        reason = f"Python exited with status {self._process.wait()}."
        if not self.imported.done():
            problem = refusal or f"The project's code cannot be imported: {reason}"
            self.imported.set_exception(ConfigError(problem))
        while self._calls:
            self._calls.popitem()[1][2].set_exception(FedifyNetlifyError(reason))

    def _take_question(self, id: int, call: int, question: object) -> None:
        async def answer() -> None:
            assert self._respond is not None
            try:
                self._channel.send("answer", id, (await self._respond(question), None))
            except Exception as error:
                self._channel.send("answer", id, (None, error))

        if call in self._calls:
            with suppress(RuntimeError):
                self._calls[call][1](answer)
        else:
            # It comes from an import, or from a thread of the user's.
            threading.Thread(target=asyncio.run, args=(answer(),), daemon=True).start()


class Parent:
    """What a child has of its parent."""

    def __init__(self, channel: _Channel) -> None:
        self.loop = asyncio.new_event_loop()
        self.lifetime = ExitStack()
        """What is entered on it holds until the process ends."""
        self._channel = channel
        self._questions: dict[int, Future[Any]] = {}
        self._ids = count()
        self._answer: Answer

    async def ask(self, question: object) -> Any:
        return await asyncio.wrap_future(self.asked(question))

    def asked(self, question: object) -> "Future[Any]":
        id = next(self._ids)
        answered = self._questions[id] = _uncancellable()
        self._channel.send("question", id, (_current_call.get(), question))
        return answered

    def _serve(self, start: Start, arguments: object) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        # What a module binds to `get_event_loop()` must be on the loop that then runs it.
        asyncio.set_event_loop(self.loop)
        try:
            imported, self._answer = start(self, arguments)
        except ConfigError as error:
            self._channel.send("refused", None, str(error))
            os._exit(1)
        self._channel.send("imported", None, imported)
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def _listen(self) -> None:
        """On a thread, so that the process ends with its parent even while the code blocks."""
        with suppress(EOFError, OSError):
            while True:
                kind, id, value = self._channel.connection.recv()
                if kind == "answer":
                    _settle(self._questions.pop(id), *value)
                else:
                    asyncio.run_coroutine_threadsafe(self._run(id, value), self.loop)
        os._exit(0)

    async def _run(self, id: int, call: object) -> None:
        _keep(asyncio.current_task())
        _current_call.set(id)
        ctrl_c_raises.set(False)
        try:
            result = await self._answer(call, lambda part: self._channel.send("part", id, part))
            self._channel.send("ended", id, (result, None))
        except Exception as error:
            self._channel.send("ended", id, (None, FedifyNetlifyError(describe_error(error, None))))


def main() -> NoReturn:
    """The child. Its parent ends it, so a signal to their whole group is not for it."""
    usual = {each: signal.signal(each, lambda *_: None) for each in (signal.SIGINT, signal.SIGTERM)}
    descriptor = int(sys.argv[1])
    del sys.argv[1:]
    os.set_inheritable(descriptor, False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    channel = _Channel(Connection(descriptor))

    def leave_to_the_child() -> None:
        """A fork of the user's can be terminated, and does not hide that this process has ended."""
        if not usual:
            return
        while usual:
            signal.signal(*usual.popitem())
        # Not closed, as its number could then be another file's.
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)

    os.register_at_fork(after_in_child=leave_to_the_child)
    start, arguments = channel.connection.recv()[2]
    Parent(channel)._serve(resolve_name(start), arguments)


_tasks: set["asyncio.Task[Any]"] = set()


def _keep(task: "asyncio.Task[Any] | None") -> None:
    """A loop holds its tasks only weakly."""
    if task:
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


def _uncancellable() -> "Future[Any]":
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def _settle(future: "Future[Any]", result: object, error: BaseException | None) -> None:
    future.set_exception(error) if error else future.set_result(result)

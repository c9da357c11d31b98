"""Runs an app in a process of its own, as Netlify does: it shares no module or loop with a task."""

import asyncio
import io
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Part
from fedify_netlify.config import Site, load
from fedify_netlify.config.apps import site_apps
from fedify_netlify.config.stray_tasks import DefinedTasks, defined_tasks
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.errors import ConfigError, FedifyNetlifyError
from fedify_netlify.hosts.local.app_thread import AppThread
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.lines import LOG_FORMAT, LOG_TIME

_START = f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as app; app.main()"


class AppProcess:
    """It starts to import the app at once, and `tasks` waits for that."""

    def __init__(self, site: Site, declared: SiteApp, clock: VirtualClock) -> None:
        self._arguments = (str(site.path), declared.name)
        self._clock = clock
        self._child = _Child(*self._arguments)

    def tasks(self) -> DefinedTasks:
        """Those that the app defines. Raises ConfigError if it cannot be imported."""
        return self._child.imported.result()

    async def ready(self) -> None:
        if self._child.has_ended:
            self._child = _Child(*self._arguments)
        await asyncio.wrap_future(self._child.imported)

    async def serve(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        child = self._child
        try:
            await asyncio.wrap_future(child.request(call, emit, self._clock.skipped))
        except asyncio.CancelledError:
            child.kill()
            raise

    def close(self) -> None:
        self._child.kill()


class _Child:
    def __init__(self, config: str, app: str) -> None:
        self.has_ended = False
        self.imported: Future[DefinedTasks] = _uncancellable()
        self._calls: dict[int, tuple[Callable[[Part], None], Future[None]]] = {}
        self._ids = count()
        self._lock = threading.Lock()
        self._channel, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), config, app, *sys.path]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        threading.Thread(target=self._listen, name="fedify-netlify-app", daemon=True).start()

    def request(
        self, call: AppRequest, emit: Callable[[Part], None], skipped: float
    ) -> "Future[None]":
        id, ended = next(self._ids), _uncancellable()
        with self._lock:
            if self.has_ended:
                raise FedifyNetlifyError("Python has ended.")
            self._calls[id] = emit, ended
        # If the process has just ended, the listener fails the call.
        with suppress(OSError):
            self._channel.send((id, call, skipped))
        return ended

    def kill(self) -> None:
        self.has_ended = True
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        with suppress(EOFError, OSError), self._channel:
            if isinstance(first := self._channel.recv(), str):
                self.imported.set_exception(ConfigError(first))
            else:
                self.imported.set_result(first)
            while True:
                id, part = self._channel.recv()
                if part is None:
                    self._calls.pop(id)[1].set_result(None)
                else:
                    self._calls[id][0](part)
        with self._lock:
            self.has_ended = True
        reason = f"Python exited with status {self._process.wait()}."
        if not self.imported.done():
            self.imported.set_exception(ConfigError(f"The app cannot be imported: {reason}"))
        for _, ended in self._calls.values():
            ended.set_exception(FedifyNetlifyError(reason))


def _uncancellable() -> "Future[Any]":
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def main() -> NoReturn:
    """The child. `dev` ends it, so Ctrl-C is not for it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    descriptor, config, name = sys.argv[1:4]
    del sys.argv[1:]
    os.set_inheritable(int(descriptor), False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    channel, clock = Connection(int(descriptor)), VirtualClock(flowing=True)
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    with default_runtime(Runtime(clock=clock)):
        try:
            site = load(config)
            [declared] = (app for app in site_apps(site.config) if app.name == name)
            app = AppThread(site, declared, loop)
        except ConfigError as error:
            channel.send(str(error))
            os._exit(1)
        # As in a function, after the user's own set-up.
        logging.basicConfig(format=LOG_FORMAT, datefmt=LOG_TIME)
        channel.send(defined_tasks())

        async def answer(id: int, call: AppRequest) -> None:
            await app.serve(call, lambda part: channel.send((id, part)))
            channel.send((id, None))

        def listen() -> None:
            """On a thread, so that the process ends with `dev` even while the app blocks."""
            with suppress(EOFError, OSError):
                while True:
                    id, call, clock.skipped = channel.recv()
                    asyncio.run_coroutine_threadsafe(answer(id, call), loop)
            os._exit(0)

        threading.Thread(target=listen, daemon=True).start()
        while True:
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

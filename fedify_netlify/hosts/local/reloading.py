"""Starts `dev` afresh in the same process and on the same socket, as only that drops old code."""

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from importlib.util import cache_from_source
from itertools import count
from pathlib import Path
from typing import Any, NoReturn, Self

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import Asgi
from fedify_netlify.backend_api.settings import setting
from fedify_netlify.backends.netlify.settings import netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.config.stray_tasks import consumed_tasks, defined_tasks, refuse_stray_tasks
from fedify_netlify.core.events import Handler
from fedify_netlify.generated.models.dev_reload import ReloadState
from fedify_netlify.hosts.local.app_process import AppProcess
from fedify_netlify.hosts.local.app_thread import AppThread
from fedify_netlify.hosts.local.apps import Host
from fedify_netlify.hosts.local.database import LocalDatabase
from fedify_netlify.hosts.local.front import Front
from fedify_netlify.hosts.local.platform import LocalPlatform
from fedify_netlify.hosts.local.queue_process import QueueProcess
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.hosts.local.skipping import Skipping

# Elsewhere a process cannot replace itself.
IS_POSSIBLE = os.name == "posix"
_POLL_SECONDS, _POLLS_UNSAID = 0.02, 25
_VARIABLE = "FEDIFY_NETLIFY_RELOAD"


def take_reload_state() -> ReloadState | None:
    if (text := os.environ.pop(_VARIABLE, None)) is None:
        return None
    state = ReloadState.from_wire(json.loads(text))
    os.set_inheritable(state.socket, False)
    return state


def restart(state: ReloadState, command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    for file in state.suspects:
        # Python tells an edit by its size and its whole second, which may both be unchanged.
        with suppress(OSError):
            os.unlink(cache_from_source(file))
    os.set_inheritable(state.socket, True)
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(command[0], list(command), {**environ, _VARIABLE: json.dumps(state.to_wire())})


class DevPlatform(LocalPlatform):
    def __init__(self, site: Site | None, handover: ReloadState | None, **options: Any) -> None:
        super().__init__(site, real_time=True, **options)
        self.mounts: dict[str, Asgi] = {}
        self.outage: str | None = None
        self.skipping = Skipping(self.clock, handover.skipping_until if handover else None)
        self._handover = handover
        self._queues: dict[str, QueueProcess] = {}
        self.clock.skipped = handover.skipped if handover else 0
        self._slots_since = handover.slots_since if handover else None

    def __enter__(self) -> Self:
        # As in a function, `get_event_loop()` gives a module the loop that will run its tasks.
        self._loop_of_imports = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop_of_imports)
        try:
            return super().__enter__()
        except BaseException:
            self._loop_of_imports.close()
            raise
        finally:
            asyncio.set_event_loop(None)

    def finish_running(self, on_wait: Callable[[], None]) -> bool:
        """Starts no more events, and lets each running one end, so that none uses an attempt.

        False if code that never awaits holds the handlers' loop past its deadline.
        """
        self._dispatcher.paused = True
        for polls in count():
            time.sleep(_POLL_SECONDS)
            if (left := self._dispatcher.seconds_left()) is None or left < -1:
                break
            if polls == _POLLS_UNSAID:
                on_wait()
        return left is None

    def hand_over(self, suspects: Iterable[Path]) -> ReloadState:
        """Call it while the platform is open."""
        kept = self._handover.socket if self._handover else os.dup(self._listener.fileno())
        files, since = sorted(map(str, suspects)), self._dispatcher.schedules.since
        return ReloadState(
            socket=kept,
            skipped=self.clock.skipped,
            suspects=files,
            slots_since=since,
            skipping_until=self.skipping.until_ms,
        )

    async def _start(self) -> None:
        await super()._start()
        if self.site:
            self.skipping.attach(self._dispatcher)

    async def _stop(self) -> None:
        self.skipping.stop()
        await super()._stop()

    def _from_dotenv(self, variables: dict[str, str]) -> dict[str, str]:
        """Unlike a test, `dev` may use outside stores. What is a real site's goes afterwards."""
        return variables

    def _handlers(self, site: Site, lifetime: ExitStack) -> Callable[[str], Handler]:
        """No two share a process that would not once deployed. This one is the worker's, if any."""
        kinds = {name: setting(q, "consumer", "type") for name, q in netlify_queues(site).items()}
        apart = [name for name, kind in kinds.items() if kind == "python" and IS_POSSIBLE]
        for name in apart if "remote" in kinds.values() else apart[1:]:
            process = QueueProcess(site, name, self.clock, self.runtime)
            self._queues[name] = lifetime.enter_context(closing(process))
        return lambda name: (
            self._queues[name].handle if name in self._queues else site.handler(name)
        )

    def _new_front(self, service: PlatformService) -> Front:
        processes: list[AppProcess] = []

        def host(site: Site, app: SiteApp) -> Host:
            # A built-in app has no code of the user's, and Windows passes no descriptor on.
            if app.place[0] != "apps" or not IS_POSSIBLE:
                return AppThread(site, app)
            processes.append(AppProcess(site, app, self.clock))
            return processes[-1]

        with ExitStack() as on_failure:
            front = on_failure.enter_context(closing(Front(service, self.site, self.clock, host)))
            if self.site:
                self._refuse_stray_tasks(self.site, processes)
            on_failure.pop_all()
        front.mounts, front.outage = self.mounts, self.outage
        return front

    def _refuse_stray_tasks(self, site: Site, apps: Iterable[AppProcess]) -> None:
        consumed = consumed_tasks(site, site.queue_configs.keys() - self._queues.keys())
        definitions = [defined_tasks(), *(app.tasks() for app in apps)]
        for defined, own in (queue.tasks() for queue in self._queues.values()):
            definitions.append(defined)
            consumed |= own
        for defined in definitions:
            refuse_stray_tasks(site, consumed, defined)

    def _listen(self, database: LocalDatabase) -> socket.socket:
        if self._handover:
            self._listener = socket.socket(fileno=os.dup(self._handover.socket))
        else:
            self._listener = super()._listen(database)
        return self._listener

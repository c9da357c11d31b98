"""Starts `dev` afresh in the same process and on the same socket, as only that drops old code."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib.util import cache_from_source
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from fedify_netlify.apps.exchange import Asgi
from fedify_netlify.config import Site
from fedify_netlify.config.site import InConsumer
from fedify_netlify.core.events import Handler
from fedify_netlify.generated.models.dev_reload import ReloadState
from fedify_netlify.hosts.local.database import LocalDatabase
from fedify_netlify.hosts.local.dev.processes import Processes
from fedify_netlify.hosts.local.edge.front import Front
from fedify_netlify.hosts.local.platform import LocalPlatform
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.hosts.local.workloads.skipping import Skipping

# Elsewhere a process cannot replace itself.
IS_POSSIBLE = os.name == "posix"
_POLL_SECONDS, _POLLS_UNSAID = 0.02, 25
_KILLING_SECONDS = 3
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
    def __init__(
        self, site: Site | None, handover: ReloadState | None, *, isolated: bool, **options: Any
    ) -> None:
        super().__init__(site, real_time=True, **options)
        self.mounts: dict[str, Asgi] = {}
        self.outage: str | None = None
        self.skipping = Skipping(self.clock, handover.skipping_until if handover else None)
        self._handover = handover
        self._isolated = isolated
        self._processes: Processes | None = None
        self.clock.skipped = handover.skipped if handover else 0
        self._slots_since = handover.slots_since if handover else None

    @property
    def in_consumer(self) -> InConsumer:
        return self._in_consumer

    def finish_running(self, on_wait: Callable[[], None]) -> None:
        """Starts no more events, and lets each running one end, so that none uses an attempt."""
        self._dispatcher.paused = True
        for polls in count():
            time.sleep(_POLL_SECONDS)
            if (left := self._dispatcher.seconds_left()) is None or left < -_KILLING_SECONDS:
                break
            if polls == _POLLS_UNSAID:
                on_wait()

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
        if not IS_POSSIBLE:
            return site.handler
        processes = Processes(site, self.clock, self.runtime, isolated=self._isolated)
        self._processes = lifetime.enter_context(closing(processes))
        self._in_consumer = processes.in_consumer
        return lambda name: partial(processes.queues[name].handle, name)

    def _new_front(self, service: PlatformService) -> Front:
        if processes := self._processes:
            processes.check_imports()
            front = Front(service, self.site, self.clock, lambda _, app: processes.apps[app.name])
        else:
            front = super()._new_front(service)
        front.mounts, front.outage = self.mounts, self.outage
        return front

    def _listen(self, database: LocalDatabase) -> socket.socket:
        if self._handover:
            self._listener = socket.socket(fileno=os.dup(self._handover.socket))
        else:
            self._listener = super()._listen(database)
        return self._listener

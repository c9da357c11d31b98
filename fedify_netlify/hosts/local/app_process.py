"""Runs an app in a process of its own, as Netlify does: it shares no module or loop with a task."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Part
from fedify_netlify.config import Site, load
from fedify_netlify.config.apps import site_apps
from fedify_netlify.config.stray_tasks import DefinedTasks, defined_tasks
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.hosts.local.app_thread import AppThread
from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.lines import LOG_FORMAT, LOG_TIME
from fedify_netlify.hosts.processes import Answer, Child, Emit, Parent


class AppProcess:
    """It starts to import the app at once, and `tasks` waits for that."""

    def __init__(self, site: Site, declared: SiteApp, clock: VirtualClock) -> None:
        self._new_child = partial(Child, _start, (str(site.path), declared.name))
        self._clock = clock
        self._child = self._new_child()

    def tasks(self) -> DefinedTasks:
        """Those that the app defines. Raises ConfigError if it cannot be imported."""
        defined: DefinedTasks = self._child.imported.result()
        return defined

    async def ready(self) -> None:
        if self._child.has_ended:
            self._child = self._new_child()
        await asyncio.wrap_future(self._child.imported)

    async def serve(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        await self._child.request((call, self._clock.skipped), emit)

    def close(self) -> None:
        self._child.kill()


def _start(parent: Parent, arguments: tuple[str, str]) -> tuple[DefinedTasks, Answer]:
    (config, name), clock = arguments, VirtualClock(flowing=True)
    parent.lifetime.enter_context(default_runtime(Runtime(clock=clock)))
    site = load(config)
    [declared] = (app for app in site_apps(site.config) if app.name == name)
    app = AppThread(site, declared, parent.loop)
    # As in a function, after the user's own set-up.
    logging.basicConfig(format=LOG_FORMAT, datefmt=LOG_TIME)

    async def answer(request: tuple[AppRequest, float], emit: Emit) -> None:
        call, clock.skipped = request
        await app.serve(call, emit)

    return defined_tasks(), answer

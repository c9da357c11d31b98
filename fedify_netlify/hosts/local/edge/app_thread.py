"""Runs an app in this process, where a test can patch it and see its state."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pydantic_core import MISSING

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Exchange, Part
from fedify_netlify.apps.instance import Instance
from fedify_netlify.apps.loading import as_asgi, import_app
from fedify_netlify.config.site import Site, hosting
from fedify_netlify.hosts.local.server import loop_on_thread

_CLOSING_SECONDS = 1.0


class AppThread:
    """It imports the user's module."""

    def __init__(self, site: Site, declared: SiteApp) -> None:
        self._site = site
        self._declared = declared
        django = site.config.django
        settings = None if django is MISSING else django.settings
        with hosting(site):
            self._app = import_app(site.root, declared.config.app, settings)
        self._instance = self._new_instance()
        self._overrun: list[Instance] = []
        """Kept, or the garbage collector would run their lifespans' clean-up at any time."""
        self._threads = ExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def ready(self) -> None:
        pass

    async def serve(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        if self._loop is None:
            thread = loop_on_thread(f"fedify-netlify-app-{self._declared.name}")
            self._loop = self._threads.enter_context(thread)
        loop, instance = self._loop, self._instance
        exchange = Exchange(self._declared.name, call, emit)
        work = asyncio.run_coroutine_threadsafe(self._serve(instance, exchange), loop)
        try:
            await asyncio.wrap_future(work)
        except asyncio.CancelledError:
            loop.call_soon_threadsafe(exchange.abandon)
            if self._instance is instance:
                self._overrun.append(instance)
                self._loop, self._instance = None, self._new_instance()
            raise

    def close(self) -> None:
        with self._threads, suppress(TimeoutError):
            if self._loop:
                # Connections belong to the loop that opened them.
                closing = asyncio.run_coroutine_threadsafe(self._site.aclose(), self._loop)
                closing.result(_CLOSING_SECONDS)

    def _new_instance(self) -> Instance:
        return Instance(as_asgi(self._app, self._declared.config.app))

    async def _serve(self, instance: Instance, exchange: Exchange) -> None:
        with hosting(self._site):
            await instance.serve(exchange)

"""Plays an app's function. It does for the app's thread what apps.mjs does for its process."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from pydantic_core import MISSING

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Exchange, Part, plain_answer
from fedify_netlify.apps.instance import Instance
from fedify_netlify.apps.loading import as_asgi, import_app
from fedify_netlify.config.site import Site, hosting
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.runtime import Clock
from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.hosts.local.server import loop_on_thread

_CLOSING_SECONDS = 1.0


class LocalApp:
    """It imports the user's module."""

    def __init__(self, site: Site, declared: SiteApp, clock: Clock) -> None:
        self.declared = declared
        self.afterwork: set[Future[None]] = set()
        """Of the requests that have their answer, and still run."""
        self._site = site
        self._clock = clock
        django = site.config.django
        settings = None if django is MISSING else django.settings
        with hosting(site):
            self._app = import_app(site.root, declared.config.app, settings)
        self._instance = self._new_instance()
        self._overrun: list[Instance] = []
        """Kept, or the garbage collector would run their lifespans' clean-up at any time."""
        self._threads = ExitStack()
        self._running: tuple[asyncio.AbstractEventLoop, Instance] | None = None
        self._arrivals: defaultdict[str, deque[float]] = defaultdict(deque)

    def admits(self, client: str) -> bool:
        """Counts a request against the rate limit."""
        limit = self.declared.config.rate_limit
        if limit is MISSING:
            return True
        now, arrivals = self._clock.now(), self._arrivals[client if limit.per == "ip" else ""]
        while arrivals and arrivals[0] <= now - parse_duration(limit.window).total_seconds():
            arrivals.popleft()
        if has_room := len(arrivals) < limit.requests:
            arrivals.append(now)
        return has_room

    async def invoke(
        self, call: AppRequest, emit: Callable[[Part], None], left: asyncio.Event
    ) -> None:
        """Returns when the app does, or at its timeout. `left` says that the visitor has gone."""
        here, began = asyncio.get_running_loop(), time.monotonic()
        ended: Future[None] = Future()
        # So that a `drain` that is cancelled cannot cancel it.
        ended.set_running_or_notify_cancel()
        last: Part | None = None

        def pass_on(part: Part) -> None:
            nonlocal last
            if last and not last.more:
                return
            if part.status:
                milliseconds = (time.monotonic() - began) * 1000
                logger.info("%s: %d in %.0f ms", exchange.label, part.status, milliseconds)
            if not part.more:
                self.afterwork.add(ended)
            emit(last := part)

        def from_app(part: Part) -> None:
            with suppress(RuntimeError):
                here.call_soon_threadsafe(pass_on, part)

        exchange = Exchange(self.declared.name, call, from_app)
        running = loop, instance = self._running = self._running or self._start()
        work = asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._serve(instance, exchange), loop)
        )
        leaving = asyncio.create_task(_tell_of_leaving(left, loop, exchange))
        try:
            seconds = self.declared.timeout.total_seconds()
            if not (await asyncio.wait([work], timeout=seconds))[0]:
                text = f"The app did not finish within {seconds:g} s."
                logger.error("%s: %s The next request gets a new instance.", exchange.label, text)
                loop.call_soon_threadsafe(exchange.abandon)
                pass_on(Part(b"", False, broken=True) if last else plain_answer(504, text))
                if self._running is running:
                    self._overrun.append(instance)
                    self._running, self._instance = None, self._new_instance()
        finally:
            work.cancel()
            leaving.cancel()
            self.afterwork.discard(ended)
            ended.set_result(None)

    def close(self) -> None:
        with self._threads, suppress(TimeoutError):
            if self._running:
                # Connections belong to the loop that opened them.
                closing = asyncio.run_coroutine_threadsafe(self._site.aclose(), self._running[0])
                closing.result(_CLOSING_SECONDS)

    def _start(self) -> tuple[asyncio.AbstractEventLoop, Instance]:
        thread = loop_on_thread(f"fedify-netlify-app-{self.declared.name}")
        return self._threads.enter_context(thread), self._instance

    def _new_instance(self) -> Instance:
        return Instance(as_asgi(self._app, self.declared.config.app))

    async def _serve(self, instance: Instance, exchange: Exchange) -> None:
        with hosting(self._site):
            await instance.serve(exchange)


async def _tell_of_leaving(
    left: asyncio.Event, loop: asyncio.AbstractEventLoop, exchange: Exchange
) -> None:
    await left.wait()
    loop.call_soon_threadsafe(exchange.abandon)

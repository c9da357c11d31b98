"""Plays an app's function. It does for the app's host what apps.mjs does for its process."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

from pydantic_core import MISSING

from fedify_netlify.apps.declared import SiteApp
from fedify_netlify.apps.exchange import AppRequest, Part, plain_answer
from fedify_netlify.config.site import Site
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.runtime import Clock
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.hosts.local.lines import logger


class Host(Protocol):
    """Where an app's code runs: a thread in tests, and a process under `dev`."""

    async def ready(self) -> None:
        """Waits for the import, which without a pack's bytecode takes longer than on Netlify."""

    async def serve(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        """Returns when the app does. Once it is cancelled, the next request gets a new instance."""

    def close(self) -> None: ...


HostType = Callable[[Site, SiteApp], Host]


class LocalApp:
    def __init__(self, declared: SiteApp, clock: Clock, host: Host) -> None:
        self.declared = declared
        self.afterwork: set[Future[None]] = set()
        """Of the requests that have their answer, and still run."""
        self._clock = clock
        self._host = host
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

    async def invoke(self, call: AppRequest, emit: Callable[[Part], None]) -> None:
        """Returns when the app does, or at its timeout."""
        label = f"{self.declared.name} {call.method} {urlsplit(call.url).path}"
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
                logger.info("%s: %d in %.0f ms", label, part.status, milliseconds)
            if not part.more:
                self.afterwork.add(ended)
            emit(last := part)

        def from_app(part: Part) -> None:
            with suppress(RuntimeError):
                here.call_soon_threadsafe(pass_on, part)

        def fail(status: int, text: str, cause: object) -> None:
            logger.error("%s: %s The next request gets a new instance.", label, cause)
            pass_on(Part(b"", False, broken=True) if last else plain_answer(status, text))

        seconds = self.declared.timeout.total_seconds()
        try:
            await self._host.ready()
            async with asyncio.timeout(seconds):
                await self._host.serve(call, from_app)
        except TimeoutError:
            text = f"The app did not finish within {seconds:g} s."
            fail(504, text, text)
        except FedifyNetlifyError as error:
            fail(502, "The app's process ended before it answered.", error)
        finally:
            self.afterwork.discard(ended)
            ended.set_result(None)

"""Lets a worker begin only as many messages at once as its store can serve."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from fedify_netlify.core.events import Handler, Verdict, WorkloadEvent
from fedify_netlify.http.client import MAX_CONNECTIONS
from fedify_netlify.invocation.user_code import on_user_code

_LONGEST_WAIT = timedelta(seconds=6)
# Of an event's own time, so that it still has enough to run.
_WAITING_SHARE = 0.25


class Admission:
    """A message holds a place until its own code starts, so slow tasks hold up no others."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)

    async def handle(self, handler: Handler, event: WorkloadEvent) -> Verdict:
        loop = asyncio.get_running_loop()
        arrived, is_held = loop.time(), True
        patience = event.timeout * _WAITING_SHARE if event.timeout else _LONGEST_WAIT
        try:
            async with asyncio.timeout(min(patience, _LONGEST_WAIT).total_seconds()):
                await self._places.acquire()
        except TimeoutError:
            return Verdict("sleep", "the worker has more messages than it can begin")

        def release() -> None:
            nonlocal is_held
            if is_held and asyncio.get_running_loop() is loop:
                is_held = False
                self._places.release()

        if event.timeout:
            event = replace(event, timeout=event.timeout - timedelta(seconds=loop.time() - arrived))
        mark = on_user_code.set(release)
        try:
            return await handler(event)
        finally:
            on_user_code.reset(mark)
            release()

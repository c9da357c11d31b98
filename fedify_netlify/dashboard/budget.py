"""Keeps the dashboard's requests to a service's API well inside its rate limit."""

import asyncio
from collections import deque
from functools import cache

import httpx

from fedify_netlify.core.runtime import Clock
from fedify_netlify.http.outgoing import split_url
from fedify_netlify.http.through_httpx import transport_to

# Netlify allows a personal token 500 a minute, and Cloudflare 240.
REQUESTS_A_MINUTE = 200
# Pages that refresh themselves leave the rest to what the user does.
_FOR_REFRESHES = REQUESTS_A_MINUTE // 2
_API_PATHS = ("/api/v1/", "/client/v4/")


class Budget(httpx.AsyncBaseTransport):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # Not httpx's client, which would log each URL. A signed one is a credential.
        self._transport_to = cache(transport_to)
        self._sent: deque[float] = deque()
        self._turn = asyncio.Lock()

    def has_requests_to_spare(self) -> bool:
        return self._spent() < _FOR_REFRESHES

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.startswith(_API_PATHS):
            async with self._turn:
                while self._spent() >= REQUESTS_A_MINUTE:
                    await self._clock.sleep(max(0.01, self._sent[0] + 60 - self._clock.now()))
                self._sent.append(self._clock.now())
        origin, _ = split_url(str(request.url))
        return await self._transport_to(origin).handle_async_request(request)

    def _spent(self) -> int:
        while self._sent and self._sent[0] <= self._clock.now() - 60:
            self._sent.popleft()
        return len(self._sent)

"""Remembers which signature scheme each server accepts, under Fedify's key."""

import asyncio
from datetime import timedelta

from fedify_netlify.activitypub.signatures import SCHEMES, Scheme
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.runtime import Runtime

logger = get_logger()

_PREFIX = ("_fedify", "httpMessageSignaturesSpec")
_TTL = timedelta(days=90)
_CACHE_SECONDS = 3600
_CACHE_SIZE = 10_000
_STORE_SECONDS = 2


class Schemes:
    """Only a hint: a store that fails or is slow never fails a delivery."""

    def __init__(self, kv: KvStore | None, runtime: Runtime) -> None:
        self._kv = kv
        self._runtime = runtime
        self._cache: dict[str, tuple[Scheme, float]] = {}

    async def recall(self, origin: str) -> Scheme | None:
        if (scheme := self._cached(origin)) or self._kv is None:
            return scheme
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                stored = await self._kv.get((*_PREFIX, origin))
        except Exception as error:
            logger.warning("Could not read the signature scheme of %s: %r", origin, error)
            return None
        for scheme in SCHEMES:
            if scheme == stored:
                self._keep(origin, scheme)
        return self._cached(origin)

    async def remember(self, origin: str, scheme: Scheme) -> None:
        if self._cached(origin) == scheme:
            return
        self._keep(origin, scheme)
        if self._kv is None:
            return
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await self._kv.set((*_PREFIX, origin), scheme, ttl=_TTL)
        except Exception as error:
            logger.warning("Could not store the signature scheme of %s: %r", origin, error)

    def _cached(self, origin: str) -> Scheme | None:
        scheme, until = self._cache.get(origin, (None, 0))
        return scheme if until > self._runtime.clock.now() else None

    def _keep(self, origin: str, scheme: Scheme) -> None:
        if len(self._cache) >= _CACHE_SIZE:
            self._cache.clear()
        self._cache[origin] = (scheme, self._runtime.clock.now() + _CACHE_SECONDS)

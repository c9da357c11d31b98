"""Lets one run at a time follow an actor's feeds, since two would both send each change."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fedify_netlify.activitypub.actors.stored.home import Home
from fedify_netlify.durable.lease import Lease
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.actor_records import FeedRun

# Most runs end sooner, and need no renewal.
_FIRST_TERM_SECONDS = 10
_POLL_SECONDS = 0.5


@asynccontextmanager
async def feed_turn(home: Home, actor: str) -> AsyncIterator[None]:
    key, time = ("feed-runs", actor), asyncio.get_running_loop().time

    def renew(held: FeedRun | None) -> FeedRun | None:
        return take(None) if held and held.token == lease.token else held

    def take(held: FeedRun | None) -> FeedRun:
        if held and held.until > home.runtime.now_ms():
            return held
        return FeedRun(version=1, token=lease.token, until=lease.expiry())

    def release(held: FeedRun | None) -> FeedRun | None:
        return None if held and held.token == lease.token else held

    while True:
        lease = Lease(home.runtime, time() + _FIRST_TERM_SECONDS)
        holder = await home.edit(FeedRun, key, take)
        if holder and holder.token == lease.token:
            break
        await home.runtime.clock.sleep(_POLL_SECONDS)
    try:
        with lease.kept(lambda: home.edit(FeedRun, key, renew), home.kv):
            yield
    finally:
        # It also ends by itself.
        with suppress(FedifyNetlifyError):
            await home.edit(FeedRun, key, release)

"""Runs a federation's outbox and fanout messages."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.delivery.breaker import Breaker, unless_store_fails
from fedify_netlify.activitypub.delivery.circuits import FailingServer
from fedify_netlify.activitypub.delivery.direct import PATIENCE, first_try_error
from fedify_netlify.activitypub.delivery.fanout import FanoutTools, fan_out
from fedify_netlify.activitypub.delivery.inbox_client import InboxClient
from fedify_netlify.activitypub.delivery.outbox import PermanentFailure, deliver
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.memory import MemoryKvStore
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.message import FanoutMessage, OutboxMessage
from fedify_netlify.text.logs import get_logger

logger = get_logger()

Hook = Callable[..., Any]
CallHook = Callable[[OutboxMessage, Hook, Any], Awaitable[Any]]
"""Calls a hook with the context of a message, and one more argument."""
Recall = Callable[[Any, Mapping[str, Sequence[str]]], Awaitable[set[str]]]
"""Of an activity, and its inboxes with their accounts: those to skip."""


class Delivery:
    def __init__(
        self,
        queue: MessageQueue,
        kv: KvStore | None,
        inbox_client: InboxClient,
        runtime: Runtime,
        *,
        timeout: timedelta,
        circuit_breaker: bool,
    ) -> None:
        if not isinstance(circuit_breaker, bool):
            raise TypeError("circuit_breaker is True or False.")
        self.on_gone: list[Hook] = []
        self.on_given_up: list[Hook] = []
        self.recalls: list[Recall] = []
        self.breaker = Breaker(queue, kv, runtime) if circuit_breaker else None
        self._inbox_client = inbox_client
        self._servers = inbox_client.schemes.servers
        self._runtime = runtime
        progress_kv = kv or MemoryKvStore(runtime=runtime)
        self._tools = FanoutTools(queue, progress_kv, inbox_client, self.breaker, runtime, timeout)

    async def run_fanout(self, fanout: FanoutMessage, call: CallHook) -> None:
        inboxes = {inbox: entry.actor_ids for inbox, entry in fanout.inboxes.items()}
        skipped = await self._recalled(fanout.activity, inboxes)
        await fan_out(fanout, self._tools, partial(self._tell_gone, call), skipped)
        await self._servers.save()

    async def run_outbox(self, message: OutboxMessage, attempt: int, call: CallHook) -> None:
        inboxes = {message.inbox: given(message.actor_ids, [])}
        if await self._recalled(message.activity, inboxes):
            return
        if attempt == 0 and (error := first_try_error(message, self._runtime.clock.now())):
            raise error
        gone: list[PermanentFailure] = []

        async def post(is_probe: bool) -> None:
            if failure := await self._post(message, attempt, is_probe):
                gone.append(failure)

        async def tell(server: FailingServer) -> None:
            for hook in self.on_given_up:
                await call(message, hook, server)

        await (self.breaker.deliver(message, post, tell) if self.breaker else post(False))
        # Only now, so that what a hook raises is never taken for the server's failure.
        for failure in gone:
            await self._tell_gone(call, message, failure)

    async def _recalled(self, activity: Any, inboxes: Mapping[str, Sequence[str]]) -> set[str]:
        found = [await unless_store_fails(ask(activity, inboxes)) for ask in self.recalls]
        return set[str]().union(*found)

    async def _post(
        self, message: OutboxMessage, attempt: int, is_probe: bool
    ) -> PermanentFailure | None:
        clock = asyncio.get_running_loop().time
        started = clock()
        failure = await deliver(
            message, self._inbox_client, self._runtime, attempt, is_probe=is_probe
        )
        was_quick = clock() - started < PATIENCE.total_seconds() / 2
        if was_quick and (origin := origin_of_id(message.inbox)):
            await self._servers.note(origin, slow=MISSING)
        await self._servers.save()
        return failure

    async def _tell_gone(
        self, call: CallHook, message: OutboxMessage, failure: PermanentFailure
    ) -> None:
        logger.warning("%r answered %d, so it is given up.", failure.inbox, failure.status)
        for hook in self.on_gone:
            await call(message, hook, failure)

"""Gets a fanout message's activity to each of its inboxes, once.

Where every event has its price, the run posts to each server itself, unless something older
still waits for that server. What is left gets outbox messages, with attempts of their own.

A run that fails or runs out of time writes down which inboxes are done, and its retry goes on
from there. It is retried as itself, never as a new message for the rest, which would fall behind
the later messages of its ordering key.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.delivery.breaker import Breaker, host_of, is_outage
from fedify_netlify.activitypub.delivery.direct import first_try_members, try_server
from fedify_netlify.activitypub.delivery.fanout_progress import FinishedInboxes
from fedify_netlify.activitypub.delivery.inbox_client import InboxClient
from fedify_netlify.activitypub.delivery.ordering_keys import server_key
from fedify_netlify.activitypub.delivery.outbox import PermanentFailure, deliver
from fedify_netlify.activitypub.delivery.recipients import synchronization_headers
from fedify_netlify.concurrency.loops import detach
from fedify_netlify.core.kv import KvStore
from fedify_netlify.core.messages import first_attempt, new_id, read_message, write_message
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.models.message import FanoutMessage, OutboxMessage
from fedify_netlify.invocation.traces import current_trace
from fedify_netlify.text.logs import get_logger

logger = get_logger()

# Few enough that our own signing does not make a server look slow.
_SERVERS_AT_ONCE = 50
# No server is tried after this, which leaves a function the time to enqueue the rest.
POSTING_SECONDS = 10
_HOOK_SECONDS = 3
# Servers enqueued for at once. A cancelled run finishes these, so that it knows their fate.
_WAVE = 100
# Not for longer: its retry takes over its turn, and later activities would overtake these.
_FINISHING_SECONDS = 5
# A killed process repeats about this much of its work.
_SAVE_EVERY_SECONDS = 2

TellGone = Callable[[OutboxMessage, PermanentFailure], Awaitable[None]]


@dataclass(frozen=True)
class FanoutTools:
    queue: MessageQueue
    progress_kv: KvStore
    inbox_client: InboxClient
    breaker: Breaker | None
    runtime: Runtime
    timeout: timedelta


@dataclass
class _Destination:
    """One server's inboxes, and whether they are posted to now, enqueued or held."""

    origin: str | None
    host: str | None
    key: str | None
    inboxes: list[str] = field(default_factory=list)
    may_post: bool = False
    is_held: bool = False
    delay: timedelta | None = None


def outbox_message(
    fanout: FanoutMessage, inbox: str, runtime: Runtime, ordering_key: str | None = None
) -> dict[str, Any]:
    entry = fanout.inboxes[inbox]
    collection = given(fanout.collection_sync, None)
    message = write_message(
        OutboxMessage,
        type="outbox",
        id=new_id(),
        base_url=fanout.base_url,
        keys=fanout.keys,
        activity=fanout.activity,
        activity_id=fanout.activity_id,
        activity_type=fanout.activity_type,
        inbox=inbox,
        shared_inbox=entry.shared_inbox,
        actor_ids=entry.actor_ids,
        **first_attempt(runtime),
        headers=synchronization_headers(collection, entry.actor_ids) if collection else {},
        ordering_key=or_missing(ordering_key),
        portable_inbox=entry.portable_inbox,
        gateway_inboxes=entry.gateway_inboxes,
        trace_context=current_trace() or fanout.trace_context,
    )
    # What a later Fedify adds may matter to the worker that takes this message.
    for unknown in (entry.model_extra, fanout.model_extra):
        message |= {name: value for name, value in (unknown or {}).items() if name not in message}
    return message


async def fan_out(
    fanout: FanoutMessage, tools: FanoutTools, tell_gone: TellGone, skipped: set[str]
) -> None:
    progress = await FinishedInboxes.load(tools.progress_kv, fanout)
    progress.finished |= skipped
    try:
        await _FanoutPass(fanout, tools, progress, tell_gone).reach_all()
    except (Exception, asyncio.CancelledError):
        await progress.save()
        raise
    await progress.discard()


class _FanoutPass:
    def __init__(
        self,
        fanout: FanoutMessage,
        tools: FanoutTools,
        progress: FinishedInboxes,
        tell_gone: TellGone,
    ) -> None:
        self._fanout = fanout
        self._tools = tools
        self._progress = progress
        self._tell_gone = tell_gone
        self._appender = tools.queue.driver.appender
        self._known = tools.inbox_client.schemes.servers
        self._clock = asyncio.get_running_loop().time
        self._started = self._saved_at = self._clock()
        self._failure: Exception | None = None
        self._errors: dict[str, Exception] = {}
        # Inboxes whose message the queue will never take. They do not hold up the others.
        self._rejected: dict[str, Exception] = {}

    async def reach_all(self) -> None:
        servers = self._servers()
        await self._choose_ways(servers)
        await self._post_all([server for server in servers if server.may_post])
        if left := [server for server in servers if self._waiting(server)]:
            await self._save()
            await self._enqueue_all(left)
        if self._rejected:
            inbox, error = next(iter(self._rejected.items()))
            raise DoNotRetry(
                f"{len(self._rejected)} of {len(self._fanout.inboxes)} inboxes could not be "
                f"enqueued, such as {inbox[:80]!r}: {error}"
            )

    def _servers(self) -> list[_Destination]:
        servers: dict[str | None, _Destination] = {}
        for inbox in self._progress.waiting():
            portable = self._fanout.inboxes[inbox].portable_inbox
            # A malformed inbox has no origin. Its message becomes a dead letter of its own.
            origin = origin_of_id(given(portable, inbox))
            if origin not in servers:
                servers[origin] = _Destination(
                    origin, host_of(inbox, portable), self._key_of(origin)
                )
            servers[origin].inboxes.append(inbox)
        return list(servers.values())

    def _key_of(self, origin: str | None) -> str | None:
        key = self._fanout.ordering_key
        return None if key is MISSING or not origin else server_key(self._tools.queue, key, origin)

    async def _choose_ways(self, servers: list[_Destination]) -> None:
        keys = [server.key for server in servers if server.key]
        if not self._tools.queue.driver.charges_for_events or (keys and not self._appender):
            return
        behind = await self._appender.backlogs(keys) if self._appender else {}
        free = [server for server in servers if server.key not in behind]
        # Read second: a message is appended to its host's key before it leaves its own.
        breaker, hosts = self._tools.breaker, {server.host for server in free if server.host}
        held = await breaker.holding(hosts) if breaker else set()
        for server in free:
            server.is_held = server.host in held
            if server.origin and server.host and not server.is_held:
                server.may_post = (await self._known.hints(server.origin)).slow is MISSING

    async def _post_all(self, servers: list[_Destination]) -> None:
        waiting = iter(servers)

        async def work() -> None:
            for server in waiting:
                if self._clock() - self._started > POSTING_SECONDS:
                    return
                await self._post(server)
                await self._save_now_and_then()

        async with asyncio.TaskGroup() as group:
            for _ in range(min(_SERVERS_AT_ONCE, len(servers))):
                group.create_task(work())

    async def _post(self, server: _Destination) -> None:
        tools = self._tools
        gone: list[PermanentFailure] = []

        async def post(inbox: str) -> PermanentFailure | None:
            return await deliver(
                self._read(inbox), tools.inbox_client, tools.runtime, 0, alone=False
            )

        def settle(inbox: str, failure: PermanentFailure | None) -> None:
            if failure:
                gone.append(failure)
            else:
                self._progress.finished.add(inbox)

        for failed in await try_server(server.inboxes, post, settle, tools.timeout):
            server.delay = max(filter(None, (server.delay, failed.delay)), default=None)
            if failed.error:
                self._errors[failed.inbox] = failed.error
                server.is_held |= bool(tools.breaker) and is_outage(failed.error)
            if failed.is_slow and server.origin:
                await self._known.note(server.origin, slow=True)
        # The breaker's ordering key takes no delay, so a delayed message stays out of it.
        server.is_held &= server.delay is None
        if gone:
            await self._tell_of(gone)

    async def _tell_of(self, gone: list[PermanentFailure]) -> None:
        """An inbox whose hook fails or is slow gets a message, with which the hook is retried."""
        try:
            async with asyncio.timeout(_HOOK_SECONDS):
                for failure in gone:
                    await self._tell_gone(self._read(failure.inbox), failure)
                    self._progress.finished.add(failure.inbox)
        except Exception as error:
            logger.warning("The permanent-failure hook raised %s.", type(error).__name__)

    async def _enqueue_all(self, servers: list[_Destination]) -> None:
        for start in range(0, len(servers), _WAVE):
            await self._save_now_and_then()
            wave = detach(self._enqueue_wave(servers[start : start + _WAVE]))
            try:
                await asyncio.shield(wave)
            except asyncio.CancelledError:
                with suppress(TimeoutError):
                    await asyncio.wait_for(wave, _FINISHING_SECONDS)
                raise
            if self._failure:
                raise self._failure

    async def _enqueue_wave(self, servers: list[_Destination]) -> None:
        # Those that go the same way share a call, which a queue may send as one request.
        ways: dict[object, tuple[_Destination, list[str]]] = {}
        for server in servers:
            way = server.host if server.is_held else (server.key, server.delay)
            ways.setdefault(way, (server, []))[1].extend(self._waiting(server))
        await asyncio.gather(*[self._enqueue(*way) for way in ways.values()])

    async def _enqueue(self, server: _Destination, inboxes: list[str]) -> None:
        try:
            await self._send(server, [self._message(inbox, server.key) for inbox in inboxes])
        except (TypeError, ValueError) as error:
            # A queue checks a list before it sends any of it.
            if len(inboxes) == 1:
                self._rejected[inboxes[0]] = error
                return
            for inbox in inboxes:
                await self._enqueue(server, [inbox])
        except Exception as error:
            self._failure = self._failure or error
            acknowledged: Sequence[int] = getattr(error, "acknowledged", ())
            # A failed append releases what has not arrived yet, so all of it is sent again.
            if not (self._appender and (server.key or server.is_held)):
                self._progress.finished.update(inboxes[position] for position in acknowledged)
        else:
            self._progress.finished.update(inboxes)

    async def _send(self, server: _Destination, messages: list[dict[str, Any]]) -> None:
        breaker, key, delay = self._tools.breaker, server.key, server.delay
        owner = key or f"{self._fanout.id}\n{server.origin}"
        if breaker and server.host and server.is_held:
            await breaker.hold(server.host, messages, owner)
        elif self._appender and key:
            await self._appender.append(key, messages, owner=owner, delay=delay)
        else:
            await self._tools.queue.enqueue_many(messages, delay=delay, ordering_key=key)

    def _message(self, inbox: str, key: str | None = None) -> dict[str, Any]:
        message = outbox_message(self._fanout, inbox, self._tools.runtime, key)
        message.update(first_try_members(self._errors.get(inbox)))
        return message

    def _read(self, inbox: str) -> OutboxMessage:
        return read_message(OutboxMessage, self._message(inbox))

    def _waiting(self, server: _Destination) -> list[str]:
        return [inbox for inbox in server.inboxes if inbox not in self._progress.finished]

    async def _save_now_and_then(self) -> None:
        if self._clock() - self._saved_at >= _SAVE_EVERY_SECONDS:
            await self._save()

    async def _save(self) -> None:
        self._saved_at = self._clock()
        await self._progress.save()

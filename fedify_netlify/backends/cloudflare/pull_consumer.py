"""Consumes one Cloudflare queue by HTTP pull."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.cloudflare import pull_key_turns
from fedify_netlify.backends.cloudflare.leases import LONGEST_LEASE, Leases
from fedify_netlify.backends.cloudflare.pull_setup import check_consumer
from fedify_netlify.backends.cloudflare.queue import LONGEST_DELAY, WorkersMessageQueue
from fedify_netlify.backends.cloudflare.wrapper import Unwrapped, decode_pulled, read_wrapper
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.events import Verdict, WorkloadEvent
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import ConfigError, FedifyNetlifyError, ServiceError, StoredFormatError
from fedify_netlify.generated.models.cloudflare import PulledMessage
from fedify_netlify.generated.models.cloudflare_formats import Postponement
from fedify_netlify.generated.models.config import CloudflareQueueConfig
from fedify_netlify.http.retries import is_transient
from fedify_netlify.invocation.policy import RetryPolicy
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import describe_error

logger = get_logger()

POSTPONEMENT = timedelta(seconds=5)
STORE_RETRY_DELAY = timedelta(minutes=1)
HOLDING_SECONDS = 30.0

# Beyond a message's wait and run, for the calls before and after.
_LEASE_MARGIN = timedelta(minutes=1)
_LAST_PULL_SECONDS = 5
# A short wait lets one pull replace several finished messages, which spares the rate limit.
_GATHERING_SECONDS = 0.05
_REMEMBERED_DEATHS = 10_000


@dataclass
class _Leased:
    pulled: PulledMessage
    # A postponed copy goes by its original's id, and has used its attempts.
    id: str
    attempt: int
    body: Unwrapped | None = None


class PullConsumer:
    """A message is acknowledged only once it has run, is stored as dead, or is enqueued anew."""

    def __init__(self, site: SiteView, name: str) -> None:
        config = site.queue_configs[name]
        if not isinstance(config, CloudflareQueueConfig) or config.consumer is MISSING:
            raise ConfigError(f"{name!r} is not a cloudflare queue with a consumer.")
        self.concurrency = config.consumer.concurrency
        self._name = name
        self._queue: WorkersMessageQueue = site.queues[name]
        self._handler = site.handler(name)
        self._policy = RetryPolicy.of(config)
        self._timeout = parse_duration(config.consumer.timeout)
        self._poll_seconds = parse_duration(config.consumer.poll_interval).total_seconds()
        spare = timedelta(seconds=pull_key_turns.PATIENCE_SECONDS) + _LEASE_MARGIN
        if not timedelta(0) < self._timeout <= LONGEST_LEASE - spare or self._poll_seconds <= 0:
            raise ConfigError(
                f"The consumer of {name!r} needs a positive poll_interval, and a positive timeout "
                "of 11h58m at most: Cloudflare leases a message for 12 hours at most."
            )
        self._leases = Leases(self._queue, self._timeout + spare)
        self._runtime = site.runtime
        self._turns = pull_key_turns.KeyTurns(self._queue.locks, site.runtime.clock)
        store = self._queue.dead_letter_kv
        self._has_store = store is not None and store.crash_safe
        self._running: dict[str, tuple[_Leased, asyncio.Task[None]]] = {}
        self._deaths: dict[str, str] = {}
        self._first_attempt = 1

    async def check(self) -> None:
        await check_consumer(
            self._name, self._leases, retries=self._policy.max_retries, has_store=self._has_store
        )

    async def run(self, stopping: asyncio.Event) -> None:
        """Pulls until `stopping` is set, then finishes and settles the messages that it holds."""
        stopped = asyncio.ensure_future(stopping.wait())
        try:
            try:
                await self._pull_until(stopping, stopped)
            except Exception:
                stopping.set()
                await self._finish()
                raise
            await self._finish()
        finally:
            stopped.cancel()
            for task in self._tasks():
                task.cancel()

    async def _pull_until(self, stopping: asyncio.Event, stopped: "asyncio.Future[Any]") -> None:
        while not stopping.is_set():
            if len(self._running) >= self.concurrency:
                await asyncio.wait([stopped, *self._tasks()], return_when=asyncio.FIRST_COMPLETED)
                if self._running:
                    await asyncio.wait(self._tasks(), timeout=_GATHERING_SECONDS)
                continue
            messages = await self._pull(stopped)
            if any(message.attempts == 0 for message in messages):
                self._first_attempt = 0
            for message in messages:
                self._start(message, stopping)
            if not messages:
                await asyncio.wait([stopped], timeout=self._poll_seconds)

    async def _pull(self, stopped: "asyncio.Future[Any]") -> list[PulledMessage]:
        pulling = asyncio.ensure_future(self._leases.pull(self.concurrency - len(self._running)))
        try:
            await asyncio.wait([stopped, pulling], return_when=asyncio.FIRST_COMPLETED)
            # Dropping an answer that is on its way would cost its messages an attempt.
            await asyncio.wait([pulling], timeout=_LAST_PULL_SECONDS)
            return pulling.result() if pulling.done() else []
        except (ServiceError, StoredFormatError) as error:
            status = error.status if isinstance(error, ServiceError) else None
            if status is not None and status >= 400 and not is_transient(status):
                raise
            logger.error("Could not pull from %s: %s", self._name, error)
            return []
        finally:
            pulling.cancel()

    async def _finish(self) -> None:
        if self._running:
            await asyncio.wait(self._tasks())
        await self._leases.flush()

    def _tasks(self) -> "list[asyncio.Task[None]]":
        return [task for _, task in self._running.values()]

    def _start(self, message: PulledMessage, stopping: asyncio.Event) -> None:
        if message.id in self._running:
            # A plain function has outlived its lease. Its outcome settles the new one.
            self._running[message.id][0].pulled = message
            return
        attempt = max(given(message.attempts, 0) - self._first_attempt, 0)
        leased = _Leased(message, message.id, attempt)
        task = asyncio.ensure_future(self._consume(leased, stopping))
        self._running[message.id] = leased, task

    async def _consume(self, leased: _Leased, stopping: asyncio.Event) -> None:
        try:
            verdict = await self._decide(leased, stopping)
            logger.info(
                "%s %s attempt %d: %s", self._name, leased.id, leased.attempt + 1, verdict.kind
            )
            if verdict.kind == "dead-letter":
                await self._bury(leased, verdict.reason or "", stopping)
            elif verdict.kind == "retry":
                self._leases.retry(leased.pulled.lease_id, verdict.delay or timedelta(0))
            else:
                self._leases.acknowledge(leased.pulled.lease_id)
        except Exception as error:
            reason = describe_error(error, None)
            logger.error("Message %s returns when its lease ends: %s", leased.id, reason)
        finally:
            del self._running[leased.pulled.id]

    async def _decide(self, leased: _Leased, stopping: asyncio.Event) -> Verdict:
        """A `sleep` means that a copy has been enqueued."""
        try:
            body = decode_pulled(given(leased.pulled.body, None))
            unwrapped = leased.body = read_wrapper(body)
            if earlier := unwrapped.postponement:
                leased.id = earlier.id
                leased.attempt += earlier.attempt
                if earlier.death_reason is not MISSING:
                    leased.attempt = earlier.attempt
                    return Verdict("dead-letter", earlier.death_reason)
            if unwrapped.ordering_key is not None and self._queue.locks:
                self._queue.locks.name(unwrapped.ordering_key)
        except ValueError as error:
            return Verdict("dead-letter", str(error))
        if (reason := self._deaths.get(leased.pulled.id)) is not None:
            return Verdict("dead-letter", reason)
        event = WorkloadEvent(self._name, leased.id, body, leased.attempt, timeout=self._timeout)
        if unwrapped.ordering_key is None or self._policy.is_last(leased.attempt - 1):
            return await self._run(leased, event)
        async with self._turns.take(unwrapped.ordering_key) as has_turn:
            if has_turn and not stopping.is_set():
                return await self._run(leased, event)
        return await self._postpone(leased, POSTPONEMENT)

    async def _run(self, leased: _Leased, event: WorkloadEvent) -> Verdict:
        verdict = await self._handler(event)
        if verdict.kind != "sleep":
            return verdict
        wait = POSTPONEMENT if verdict.delay is None else verdict.delay
        return await self._postpone(leased, min(wait, LONGEST_DELAY))

    async def _postpone(self, leased: _Leased, delay: timedelta) -> Verdict:
        if await self._enqueue_copy(leased, delay):
            return Verdict("sleep")
        return Verdict("retry", delay=STORE_RETRY_DELAY)

    async def _enqueue_copy(
        self, leased: _Leased, delay: timedelta, death_reason: str | None = None
    ) -> bool:
        """Cloudflare would count a retry, and give the message up in the end. A copy is new."""
        if leased.body is None:
            return False
        mark = Postponement.model_construct(
            version=1,
            id=leased.id,
            attempt=leased.attempt,
            death_reason=or_missing(death_reason),
        )
        try:
            await self._queue.send_body(replace(leased.body, postponement=mark), delay)
        except (FedifyNetlifyError, ValueError) as error:
            logger.warning("Message %s could not be enqueued anew: %s", leased.id, error)
            return False
        return True

    async def _bury(self, leased: _Leased, reason: str, stopping: asyncio.Event) -> None:
        if leased.pulled.id not in self._deaths:
            logger.error("Message %s is a dead letter: %s", leased.id, reason)
        if self._has_store and await self._hold_until_safe(leased, reason, stopping):
            self._deaths.pop(leased.pulled.id, None)
            self._leases.acknowledge(leased.pulled.lease_id)
            return
        # Retries are the only way into Cloudflare's dead-letter queue. They must not run it again.
        self._deaths[leased.pulled.id] = reason
        if len(self._deaths) > _REMEMBERED_DEATHS:
            del self._deaths[next(iter(self._deaths))]
        delay = STORE_RETRY_DELAY if self._has_store else POSTPONEMENT
        self._leases.retry(leased.pulled.lease_id, delay)

    async def _hold_until_safe(self, leased: _Leased, reason: str, stopping: asyncio.Event) -> bool:
        """Handing it back would use one of Cloudflare's retries, and the last one deletes it."""
        while not (
            await self._keep(leased, reason)
            or await self._enqueue_copy(leased, STORE_RETRY_DELAY, reason)
        ):
            if stopping.is_set():
                return False
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), HOLDING_SECONDS)
        return True

    async def _keep(self, leased: _Leased, reason: str) -> bool:
        try:
            await self._queue.dead_letters().keep(
                leased.id,
                given(leased.pulled.body, None),
                reason=reason,
                attempt=leased.attempt,
                now_ms=self._runtime.now_ms(),
            )
        except (FedifyNetlifyError, ValueError) as error:
            logger.error("Dead letter %s stays in the queue for now: %s", leased.id, error)
            return False
        return True

"""The circuit breaker: all that is meant for a failing host waits in one ordering key.

Ordering does the holding. It parks every message but the first, in order, and that one alone
sleeps and probes. So only one process at a time writes a host's circuit.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from pydantic_core import MISSING

from fedify_netlify.activitypub.delivery import circuits
from fedify_netlify.activitypub.delivery.circuits import GIVE_UP_AFTER, Circuits, FailingServer
from fedify_netlify.activitypub.delivery.ordering_keys import held_key
from fedify_netlify.core.durations import instant_text, time_text
from fedify_netlify.core.kv import KvStore, instant_of
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ContentionError, OutcomeUnknownError, RetryAfter, ServiceError
from fedify_netlify.generated.models.delivery_records import Circuit
from fedify_netlify.generated.models.message import OutboxMessage
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError, DeliveryError
from fedify_netlify.invocation.outcomes import Snooze
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import guarded

logger = get_logger()

T = TypeVar("T")

# These come from the server's own code, which may fail on just one activity or inbox.
_MAYBE_THE_MESSAGE = (500, 501)
# A message that wakes this early by our clock is not sent back to sleep.
_SKEW = timedelta(seconds=2)
_WAIT_FOR_THE_STORE = timedelta(minutes=1)

PostMessage = Callable[[bool], Awaitable[None]]
"""Delivers the message, or raises. It is told whether this is a probe."""
OnGivenUp = Callable[[FailingServer], Awaitable[None]]


class _Held(Snooze):
    def __init__(self, host: str, circuit: Circuit, wait: timedelta) -> None:
        super().__init__(wait)
        self._reason = (
            f"{host} is failing, and is next tried at {instant_text(circuits.next_try(circuit))}"
        )

    def __str__(self) -> str:
        return self._reason


class Breaker:
    def __init__(self, queue: MessageQueue, kv: KvStore | None, runtime: Runtime) -> None:
        if (appender := queue.driver.appender) is None or kv is None:
            raise TypeError(
                "circuit_breaker needs `kv`, and a NetlifyMessageQueue with an `ordering_kv` that "
                "has cas, in which it holds messages."
            )
        self._queue = queue
        self._appender = appender
        self._circuits = Circuits(kv)
        self._runtime = runtime

    async def holding(self, hosts: Collection[str]) -> set[str]:
        """Those to which nothing may be posted, except from their own key."""
        found = await self._circuits.read_many(hosts)
        failing = {host for host, circuit in found.items() if circuits.is_open(circuit)}
        return failing.union(await self._held(set(hosts) - failing))

    async def hold(self, host: str, messages: Sequence[Mapping[str, Any]], owner: str) -> None:
        key = held_key(self._queue, host)
        marks = {"circuitHeld": True, "circuitHeldSince": instant_text(self._now())}
        held = [guarded({**message, **marks, "orderingKey": key}) for message in messages]
        await self._appender.append(key, held, owner=owner)

    async def failing(self) -> list[FailingServer]:
        found = await self._circuits.read_many()
        held = await self._held(found)
        return [
            circuits.describe(host, circuit, held.get(host, 0))
            for host, circuit in sorted(found.items())
            if host in held or circuits.is_open(circuit)
        ]

    async def explain(self, host: str, due_at: datetime | None) -> str | None:
        """For an operator. `due_at` is when the first held message wakes, if it sleeps."""
        if (circuit := await self._circuits.read(host)) is None:
            return None
        earliest = circuits.next_try(circuit)
        state = (
            ": its circuit is open, and the next probe"
            if circuits.is_open(circuit)
            else ", and the next try"
        )
        when = time_text(max(earliest, due_at or earliest).astimezone(UTC))
        return f"{given(circuit.last_error, '')} {host} is failing{state} is at {when}.".lstrip()

    async def deliver(self, message: OutboxMessage, post: PostMessage, tell: OnGivenUp) -> None:
        if (host := host_of(message.inbox, message.portable_inbox)) is None:
            await post(False)
        elif message.ordering_key == held_key(self._queue, host):
            await self._deliver_held(host, message, post, tell)
        elif await self.holding([host]) or await _outage_in(post(False)):
            await self.hold(host, [message.to_wire()], given(message.ordering_key, message.id))

    async def _deliver_held(
        self, host: str, message: OutboxMessage, post: PostMessage, tell: OnGivenUp
    ) -> None:
        since = circuits.read_instant(given(message.circuit_held_since, message.started))
        circuit = await unless_store_fails(self._circuits.read(host))
        if circuit and (ended := circuits.given_up_at(circuit)) and since <= ended:
            _drop(host, message)
            return
        if circuit and (wait := circuits.next_try(circuit) - self._now()) > _SKEW:
            raise _Held(host, circuit, wait)
        try:
            outage = await _outage_in(post(circuits.is_open(circuit)))
        except (DeliveryError, RetryAfter):
            await self._close(host, circuit)
            raise
        if outage is None:
            await self._close(host, circuit)
        else:
            await self._fail(host, circuit, outage, since, tell)
            _drop(host, message)

    async def _fail(
        self,
        host: str,
        before: Circuit | None,
        error: DeliveryError,
        since: datetime,
        tell: OnGivenUp,
    ) -> None:
        """Returns if the host is given up. Otherwise it raises the wait for the next try."""
        now = self._now()
        circuit = circuits.after_failure(before, str(error), now)
        is_over = now - max(since, circuits.failing_since(circuit)) >= GIVE_UP_AFTER
        if is_over:
            circuit = circuit.model_copy(update={"given_up_at": instant_text(now)})
            held = await unless_store_fails(self._held([host]))
            # Before the record says so, or a kill would leave the hooks untold.
            await tell(circuits.describe(host, circuit, held.get(host, 0)))
        await unless_store_fails(self._circuits.write(host, circuit))
        if is_over:
            return
        wait = circuits.next_try(circuit) - now
        logger.warning("%s It is tried again in %d s.", error, wait.total_seconds())
        if error.status in _MAYBE_THE_MESSAGE:
            raise RetryAfter(wait, str(error))
        raise _Held(host, circuit, wait)

    async def _close(self, host: str, circuit: Circuit | None) -> None:
        if circuit:
            await unless_store_fails(self._circuits.close(host))

    async def _held(self, hosts: Collection[str]) -> dict[str, int]:
        by_key = {held_key(self._queue, host): host for host in hosts}
        return {
            by_key[key]: count for key, count in (await self._appender.backlogs(by_key)).items()
        }

    def _now(self) -> datetime:
        return instant_of(self._runtime.now_ms())


def host_of(inbox: str, portable_inbox: str | MISSING) -> str | None:
    """None for an inbox that is malformed, or that several hosts may serve."""
    try:
        return parse_target(inbox).authority if portable_inbox is MISSING else None
    except AddressRefusedError:
        return None


def is_outage(error: BaseException) -> bool:
    """No answer, or a 5xx. Any other answer shows that the host is alive."""
    if not isinstance(error, DeliveryError) or isinstance(error, AddressRefusedError):
        return False
    return error.status is None or error.status >= 500


async def _outage_in(posting: Awaitable[None]) -> DeliveryError | None:
    try:
        await posting
    except DeliveryError as error:
        if not is_outage(error):
            raise
        return error
    return None


async def unless_store_fails(work: Awaitable[T]) -> T:
    """A week of probes must not use up a message's attempts on the store's bad moments."""
    try:
        return await work
    except (ServiceError, OutcomeUnknownError, ContentionError) as error:
        logger.error("A delivery waits, as its store failed: %s", error)
        raise Snooze(_WAIT_FOR_THE_STORE) from error


def _drop(host: str, message: OutboxMessage) -> None:
    activity = given(message.activity_id, message.id)
    logger.warning("%s is given up, so %r is not delivered to %r.", host, activity, message.inbox)

"""The record of a failing host, under Fedify's key, and when the host may be tried again."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from pydantic_core import MISSING

from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core import key_prefixes
from fedify_netlify.core.durations import instant_text
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.delivery_records import Circuit
from fedify_netlify.text.printing import printable

FAILURES_TO_OPEN = 5
PROBE_INTERVAL = timedelta(minutes=30)
GIVE_UP_AFTER = timedelta(days=7)

# 10, 30, 90 and 270 s, so that a server which only restarts is not kept waiting for a probe.
_FIRST_WAIT = timedelta(seconds=10)
_WAIT_FACTOR = 3
_FORGOTTEN_AFTER = timedelta(hours=1)
_REASON_LENGTH = 300


@dataclass(frozen=True)
class FailingServer:
    """A host that the circuit breaker holds activities for, or has given up."""

    host: str
    """With its port, unless that is the usual one."""
    state: Literal["retrying", "probing", "given-up"]
    since: datetime
    next_try_at: datetime
    """The earliest. It is tried only while something is held."""
    held: int
    """How many deliveries wait for it."""
    reason: str
    """Its last failure."""


class Circuits:
    def __init__(self, kv: KvStore) -> None:
        self._kv = kv.strong()

    async def read(self, host: str) -> Circuit | None:
        """None also for what cannot be read: the next failure writes it anew."""
        try:
            circuit = Circuit.from_wire(await self._kv.get(_key(host)))
            failing_since(circuit), next_try(circuit), given_up_at(circuit)
        except ValueError:
            return None
        return circuit

    async def read_many(self, hosts: Collection[str] | None = None) -> dict[str, Circuit]:
        """By default all."""
        if hosts is None:
            keys = [key async for key in self._kv.list_keys(key_prefixes.CIRCUITS)]
        else:
            keys = list(await self._kv._possibly_present([_key(host) for host in hosts]))
        found = [key[-1] for key in keys if key[:-1] == key_prefixes.CIRCUITS]
        circuits = zip(found, await read_each(self.read, found), strict=True)
        return {host: circuit for host, circuit in circuits if circuit}

    async def write(self, host: str, circuit: Circuit) -> None:
        await self._kv.set(_key(host), circuit, ttl=GIVE_UP_AFTER + PROBE_INTERVAL)

    async def close(self, host: str) -> None:
        await self._kv.delete(_key(host))


def is_open(circuit: Circuit | None) -> bool:
    return circuit is not None and circuit.state != "closed"


def after_failure(circuit: Circuit | None, reason: str, now: datetime) -> Circuit:
    if circuit and not is_open(circuit) and now - _last_failure(circuit) > _FORGOTTEN_AFTER:
        circuit = None
    failures = [*(circuit.failures if circuit else ()), instant_text(now)][-FAILURES_TO_OPEN:]
    opens = is_open(circuit) or len(failures) == FAILURES_TO_OPEN
    return Circuit.from_wire(
        {
            **(circuit.to_wire() if circuit else {}),
            **({"opened": instant_text(now)} if opens else {}),
            "state": "open" if opens else "closed",
            "failures": failures,
            "__fedifyCircuitBreakerStateVersion": 1,
            "failingSince": instant_text(failing_since(circuit) if circuit else now),
            "lastError": printable(reason[:_REASON_LENGTH]),
        }
    )


def next_try(circuit: Circuit) -> datetime:
    if is_open(circuit):
        return _last_failure(circuit) + PROBE_INTERVAL
    factor: int = _WAIT_FACTOR ** (min(len(circuit.failures), FAILURES_TO_OPEN) - 1)
    return _last_failure(circuit) + _FIRST_WAIT * factor


def failing_since(circuit: Circuit) -> datetime:
    if circuit.failing_since is not MISSING:
        return read_instant(circuit.failing_since)
    return min([*map(read_instant, circuit.failures), _last_failure(circuit)])


def given_up_at(circuit: Circuit) -> datetime | None:
    return None if circuit.given_up_at is MISSING else read_instant(circuit.given_up_at)


def describe(host: str, circuit: Circuit, held: int) -> FailingServer:
    return FailingServer(
        host,
        "given-up" if given_up_at(circuit) else "probing" if is_open(circuit) else "retrying",
        failing_since(circuit),
        next_try(circuit),
        held,
        given(circuit.last_error, ""),
    )


def read_instant(text: str) -> datetime:
    return datetime.fromisoformat(text.upper())


def _last_failure(circuit: Circuit) -> datetime:
    """Raises ValueError if there has been none."""
    opened = [] if circuit.opened is MISSING else [circuit.opened]
    return max(map(read_instant, [*circuit.failures, *opened]))


def _key(host: str) -> KvKey:
    return (*key_prefixes.CIRCUITS, host)

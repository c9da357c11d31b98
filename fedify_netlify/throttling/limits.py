"""What a queue's tasks are limited to, and in which store that is counted."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backend_api.settings import QueueConfig, setting
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import (
    KeyedConcurrency,
    KeyedRate,
    SiteConfig,
    TaskConfig,
)
from fedify_netlify.text.logs import get_logger

if TYPE_CHECKING:
    from fedify_netlify.generated.models.limit_record import Ticket

logger = get_logger()

TICKET = "throttled"
"""The member of an envelope that says why a line has sent it."""
THROTTLED = "it waits for its task's rate or concurrency"
WORTH_A_SLEEP_MS = 120_000
"""The scheduler can add two minutes to a sleep. A shorter wait is spent in invocations."""
RELAY_SHARE = 0.8
"""An invocation that only waits for the rate hands over to the next after this part of its time."""
STORE_SECTIONS = ("limits", "jobs", "ordering", "deduplication")

_RATE = re.compile(r"([0-9]{1,9})\s*(?:/|per\s)\s*(.+)", re.IGNORECASE)
_LONGEST_PERIOD = timedelta(days=31)


class Rate(NamedTuple):
    starts: int
    period_ms: int


def parse_rate(text: str) -> Rate:
    """Reads `10/s`, `5/10m` or `100 per hour`. Raises ValueError."""
    unreadable = ValueError(f"{text!r} is not a rate: write it like 10/s, 100/hour or 5/10m")
    if not (match := _RATE.fullmatch(text.strip())):
        raise unreadable
    try:
        period = parse_duration(match[2] if re.search("[0-9]", match[2]) else f"1{match[2]}")
    except ValueError:
        raise unreadable from None
    if not int(match[1]):
        raise ValueError(f"at a rate of {text}, the task would never run")
    if not timedelta(milliseconds=1) <= period <= _LONGEST_PERIOD:
        raise ValueError(f"the period of the rate {text} must be from 1ms to 31 days")
    return Rate(int(match[1]), milliseconds(period))


@dataclass(frozen=True)
class Limit:
    rate: Rate | None = None
    concurrency: int | None = None
    key: str | None = None
    """The member of a payload whose every value has a line of its own."""


def limits_in(tasks: Mapping[str, TaskConfig]) -> dict[str, Limit]:
    limits = {}
    for name, task in tasks.items():
        (rate, key), (concurrency, other_key) = (
            limit_and_key(task.rate),
            limit_and_key(task.concurrency),
        )
        if rate or concurrency:
            limits[name] = Limit(parse_rate(rate) if rate else None, concurrency, key or other_key)
    return limits


def limit_and_key(setting: object) -> tuple[Any, str | None]:
    """Of a task's `rate` or `concurrency`, in either of its forms."""
    if isinstance(setting, (KeyedRate, KeyedConcurrency)):
        return setting.limit, setting.key
    return given(setting, None), None


@dataclass(frozen=True, repr=False)
class Limits:
    """Those of one queue. `scope` tells it from others that share the store."""

    scope: str = ""
    by_task: Mapping[str, Limit] = field(default_factory=dict)
    store: str = ""
    find_store: Callable[[str], CasKvStore | None] = lambda _: None

    def task_of(self, message: object) -> str | None:
        """The name of the message's task, if that is limited."""
        is_task = isinstance(message, Mapping) and message.get("type") == "task"
        task = message.get("taskName") if is_task else None  # type: ignore[attr-defined]
        return task if isinstance(task, str) and task in self.by_task else None

    def key_of(self, task: str, message: Mapping[str, Any]) -> str | None:
        """A digest of the value of the task's key. Payloads that lack one share a line."""
        if (member := self.by_task[task].key) is None:
            return None
        # Not at the top: a queue without such limits starts without it.
        from fedify_netlify.payloads.keys import key_digest

        if (digest := key_digest(message.get("data"), member)) is None:
            logger.warning("A payload of %r lacks %r, the key of its limit.", task, member)
        return digest or "none"

    @classmethod
    def of(cls, site: SiteView, queue: str) -> "Limits":
        config = site.queue_configs[queue]
        by_task = limits_in(given(config.tasks, {}))
        store = store_of(site.config, config) if by_task else setting(config, "limits", "store")
        scope = (setting(config, "event") or queue).lower()
        return cls(scope, by_task, store or "", site.stores.get)

    @classmethod
    def checked(
        cls, scope: str, rates: Mapping[str, str], concurrency: Mapping[str, int], kv: object
    ) -> "Limits":
        """From a caller's arguments."""
        if not all(isinstance(rate, str) for rate in rates.values()):
            raise TypeError("A task's rate is text, such as '10/s'.")
        if not all(type(most) is int and 1 <= most <= 1000 for most in concurrency.values()):
            raise ValueError("A task's concurrency is an integer from 1 to 1,000.")
        by_task = {
            name: Limit(parse_rate(rates[name]) if name in rates else None, concurrency.get(name))
            for name in {*rates, *concurrency}
        }
        if by_task and not isinstance(kv, CasKvStore):
            raise TypeError("A task's limits need a store with compare-and-set: pass limits_kv.")
        return cls(scope.lower(), by_task, "", lambda _: kv if isinstance(kv, CasKvStore) else None)


def store_of(site: SiteConfig, queue: QueueConfig) -> str | None:
    # Not at the top: a function that has no limits starts without the traits.
    from fedify_netlify.backend_api.traits import store_traits

    stores = store_traits(site)
    names = (setting(queue, section, "store") for section in STORE_SECTIONS)
    return next((name for name in names if name in stores and stores[name].has_cas), None)


def ticket_in(data: Any) -> "Ticket | None":
    """Raises ValidationError."""
    if not has_ticket(data):
        return None
    # Not at the top: a queue without limits starts without it.
    from fedify_netlify.generated.models.limit_record import Ticket

    return Ticket.from_wire(data[TICKET])


def has_ticket(event_data: object) -> bool:
    return isinstance(event_data, Mapping) and TICKET in event_data


def without_place(event_data: Any) -> Any:
    """For a retry: a waiter's ticket counts the attempts that it had used. Others are as given."""
    ticket = event_data[TICKET] if has_ticket(event_data) else None
    if not (isinstance(ticket, Mapping) and "place" in ticket):
        return event_data
    return {name: value for name, value in event_data.items() if name != TICKET}

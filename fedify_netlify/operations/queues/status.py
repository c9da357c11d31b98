"""The state of a site's queues."""

import asyncio
import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from fedify_netlify.config import Site
from fedify_netlify.core import settings
from fedify_netlify.core.command_lines import command_line
from fedify_netlify.core.durations import Duration, as_timedelta
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.progress import OnProgress
from fedify_netlify.errors import ConfigError
from fedify_netlify.netlify import limits
from fedify_netlify.netlify.admin.stored_events import (
    DEAD,
    STATES,
    WAITING,
    EventRef,
    StateStores,
)
from fedify_netlify.operations.queues.dead_letters import list_dead_letters
from fedify_netlify.operations.queues.key_facts import (
    can_hold,
    is_known,
    sight_queue,
    unfinished_keys,
)
from fedify_netlify.operations.queues.reading import (
    chosen_queues,
    context_refusal,
    is_ordered,
    on_netlify,
)
from fedify_netlify.operations.queues.waiting import WaitingKey, waiting_keys

_NEAR_THE_LIMIT = 0.8
_TICK_MS = 60_000
# Two of the slowest scheduler's ticks, which a long delay takes, and a margin.
_OVERDUE_MS = 35 * 60_000
_READ_FOR_AN_AGE = 50


@dataclass(frozen=True)
class QueueStatus:
    name: str
    counts: Mapping[str, int]
    """By state. Of a Cloudflare queue, only the dead letters that it keeps are known."""
    oldest_at: datetime | None = None
    """When the oldest event that is not a dead letter was sent."""
    keys: tuple[WaitingKey, ...] = ()
    unread_keys: int = 0
    """Ordering keys with no stored event or parked message, whose state was not read."""
    ordered_without_store: bool = False
    """Its events have ordering keys, but the YAML names no ordering store that knows them."""


@dataclass(frozen=True)
class Status:
    """`problems` has a sentence for each thing that needs an operator."""

    read_at: datetime
    queues: tuple[QueueStatus, ...]
    other_events: Mapping[str, int]
    """How many events there are of each name that the YAML does not declare."""
    backlog: int
    """The most events, of the whole site, that fall due within one minute."""
    backlog_limit: int
    problems: tuple[str, ...]


async def read_status(
    site: Site,
    *,
    queue: str | None = None,
    all_keys: bool = False,
    progress: OnProgress | None = None,
) -> Status:
    """Only reads. `all_keys` reads every ordering key's state, however many Blobs holds."""
    names = chosen_queues(site, queue)
    async with StateStores(site.runtime, progress) as stores:
        return await _read(site, names, stores, all_keys)


async def watch_status(
    site: Site,
    *,
    interval: Duration = timedelta(seconds=10),
    queue: str | None = None,
    all_keys: bool = False,
) -> AsyncGenerator[Status]:
    """Yields the status again and again. An event that has not moved is read only once."""
    names, pause = chosen_queues(site, queue), as_timedelta(interval, "interval")
    if pause <= timedelta(0):
        raise ValueError("interval must be positive.")
    async with StateStores(site.runtime) as stores:
        while True:
            yield await _read(site, names, stores, all_keys)
            await asyncio.sleep(pause.total_seconds())


async def _read(site: Site, names: list[str], stores: StateStores, all_keys: bool) -> Status:
    limit = pending_limit(site.runtime.environ)
    refs = await stores.everything() if any(on_netlify(site, name) for name in names) else []
    now = site.runtime.now_ms()
    by_name: dict[str, list[EventRef]] = defaultdict(list)
    for ref in refs:
        by_name[ref.event_name].append(ref)
    own = {
        name: by_name.pop(site.queues[name].event_name.lower(), [])
        for name in site.queues
        if on_netlify(site, name)
    }
    queues = [
        await _netlify_queue(site, name, own[name], refs, stores, all_keys)
        if name in own
        else await _cloudflare_queue(site, name)
        for name in names
    ]
    dues = sorted(max(ref.due, now) for ref in refs if ref.state in WAITING)
    backlog = max((bisect_left(dues, due + _TICK_MS) - i for i, due in enumerate(dues)), default=0)
    problems = _scheduler_problems(refs, now, backlog, limit)
    problems += [problem for queue in queues for problem in _queue_problems(site, queue)]
    others = {name: len(found) for name, found in sorted(by_name.items())}
    return Status(instant_of(now), tuple(queues), others, backlog, limit, tuple(problems))


async def _netlify_queue(
    site: Site,
    name: str,
    refs: list[EventRef],
    site_refs: list[EventRef],
    stores: StateStores,
    all_keys: bool,
) -> QueueStatus:
    queue = site.queues[name]
    keys, unread = set[str](), 0
    judged = is_ordered(site, name) and not context_refusal(site, name)
    if judged:
        keys, unread = await unfinished_keys(queue, all_keys=all_keys, progress=stores.progress)
    live = [ref for ref in refs if ref.state != DEAD]
    earliest = heapq.nsmallest(_READ_FOR_AN_AGE, live, key=lambda ref: ref.stored_at)
    events = await sight_queue(site, name, site_refs if keys or unread else earliest, stores)
    in_events = {event.position[0] for event in events if event.position}
    if unread:
        keys |= in_events
    keys = {key for key in keys if can_hold(queue, key)}
    without_store = bool(in_events) and not is_ordered(site, name)
    probe = next((e.position[0] for e in events if e.position and e.ref.state != DEAD), None)
    if judged and probe and can_hold(queue, probe):
        # With the wrong store in the YAML, every key would look drained.
        without_store = not await is_known(queue, probe)
    counted = Counter(ref.state for ref in refs)
    sent = [event.sent_at for event in events if event.ref.state != DEAD]
    return QueueStatus(
        name,
        {state: counted[state] for state in STATES},
        instant_of(min([earliest[0].stored_at, *sent])) if live else None,
        tuple(await waiting_keys(site, name, keys, events, stores)),
        max(0, unread - len(keys)),
        without_store,
    )


async def _cloudflare_queue(site: Site, name: str) -> QueueStatus:
    if not settings.dead_letter_store(site.queue_configs[name]):
        return QueueStatus(name, {})
    return QueueStatus(name, {DEAD: len(await list_dead_letters(site, queue=name))})


def _scheduler_problems(refs: Sequence[EventRef], now: int, backlog: int, limit: int) -> list[str]:
    due = sum(ref.state == "pending" and ref.due <= now for ref in refs)
    late = sum(ref.state in WAITING and ref.due < now - _OVERDUE_MS for ref in refs)
    advice = "Raise the limit in the Async Workloads extension (AWL_PENDING_UPPER_LIMIT)."
    if due > limit:
        return [
            f"{due:,} events are due, over the limit of {limit:,}, so Netlify's scheduler "
            f"delivers none. {advice}"
        ]
    problems = []
    if backlog >= limit * _NEAR_THE_LIMIT:
        problems.append(
            f"{backlog:,} events fall due within one minute. With over {limit:,} due at once, "
            f"Netlify's scheduler delivers none. {advice}"
        )
    if late:
        problems.append(
            f"Events overdue by more than {_OVERDUE_MS // 60_000} minutes: {late:,}. Check that "
            "the site's scheduler runs, and that AWL_SCHEDULER_PAUSED is unset."
        )
    return problems


def _queue_problems(site: Site, queue: QueueStatus) -> list[str]:
    problems = []
    if stuck := sum(key.stuck for key in queue.keys):
        problems.append(f"Stuck ordering keys in {queue.name}: {stuck:,}.")
    if dead := queue.counts.get(DEAD):
        command = command_line(site, "dead-letters", "list", "--queue", queue.name)
        problems.append(f"Dead letters in {queue.name}: {dead:,}. See: {command}")
    if queue.ordered_without_store:
        problems.append(
            f"The events of {queue.name} have ordering keys, which cannot be checked until "
            "`ordering: {store: NAME}` in the YAML names the store that holds their state."
        )
    return problems


def pending_limit(environ: Mapping[str, str]) -> int:
    text = environ.get("AWL_PENDING_UPPER_LIMIT", "").strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise ConfigError("AWL_PENDING_UPPER_LIMIT must be a whole number, such as 5000.")
    return int(text) or limits.MAX_PENDING_EVENTS

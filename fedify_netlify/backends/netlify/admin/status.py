"""The state of a site's Netlify queues, and of their scheduler."""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.backends.netlify import limits
from fedify_netlify.backends.netlify.admin.events import is_due
from fedify_netlify.backends.netlify.admin.key_facts import (
    can_hold,
    is_known,
    sight_queue,
    unfinished_keys,
)
from fedify_netlify.backends.netlify.admin.sites import NetlifySite, context_refusal
from fedify_netlify.backends.netlify.admin.waiting import waiting_keys
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.backends.netlify.settings import SWEEP_FUNCTION, netlify_queues
from fedify_netlify.backends.netlify.stored_events import STATES, WAITING, EventRef, StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.core.kv import instant_of
from fedify_netlify.durable.notes import booked_time
from fedify_netlify.durable.overdue import LATE_MS, is_stuck
from fedify_netlify.durable.sweep import sweep_record
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.queue_reports import QueueStatus, ReleasedGap, Status
from fedify_netlify.ordering.ledger import recent_gaps
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import places_by_task

_GAPS_SHOWN = 200
_NEAR_THE_LIMIT = 0.8
_TICK_MS = 60_000
_READ_FOR_AN_AGE = 50
_NOTES_READ = 100


async def read_status(
    site: NetlifySite, names: Sequence[str], stores: StateStores, all_keys: bool
) -> Status:
    limit = pending_limit(site.runtime.environ)
    refs = await stores.everything()
    now = site.runtime.now_ms()
    by_name: dict[str, list[EventRef]] = defaultdict(list)
    for ref in refs:
        by_name[ref.event_name].append(ref)
    own = {
        name: by_name.pop(site.queues[name].event_name.lower(), []) for name in netlify_queues(site)
    }
    queues = [await _queue(site, name, own[name], refs, stores, all_keys) for name in names]
    dues = sorted(max(ref.due, now) for ref in refs if ref.state in WAITING)
    backlog = max((bisect_left(dues, due + _TICK_MS) - i for i, due in enumerate(dues)), default=0)
    problems = _scheduler_problems(refs, now, backlog, limit)
    problems += [text for name in names if (text := await _overdue(site, name))]
    others = {name: _count(found).total() for name, found in sorted(by_name.items())}
    return Status(
        read_at=instant_of(now),
        queues=queues,
        other_events=others,
        backlog=backlog,
        backlog_limit=limit,
        problems=problems,
    )


async def _queue(
    site: NetlifySite,
    name: str,
    refs: list[EventRef],
    site_refs: list[EventRef],
    stores: StateStores,
    all_keys: bool,
) -> QueueStatus:
    queue = site.queues[name]
    keys, unread = set[str](), 0
    judged = queue.ordering_kv is not None and not context_refusal(site, name)
    if judged:
        keys, unread = await unfinished_keys(queue, all_keys=all_keys, progress=stores.progress)
    live = [ref for ref in refs if ref.state != DEAD]
    earliest = heapq.nsmallest(_READ_FOR_AN_AGE, live, key=lambda ref: ref.stored_at)
    events = await sight_queue(site, name, site_refs if keys or unread else earliest, stores)
    in_events = {event.position[0] for event in events if event.position}
    if unread:
        keys |= in_events
    keys = {key for key in keys if can_hold(queue, key)}
    without_store = bool(in_events) and queue.ordering_kv is None
    probe = next((e.position[0] for e in events if e.position and e.ref.state != DEAD), None)
    if judged and probe and can_hold(queue, probe):
        # With the wrong store in the YAML, every key would look drained.
        without_store = not await is_known(queue, probe)
    lines = await places_by_task(Limits.of(site, name), site.runtime)
    counted, now = _count(refs), site.runtime.now_ms()
    sent = [event.sent_at for event in events if event.ref.state != DEAD]
    return QueueStatus(
        name=name,
        counts={state: counted[state] for state in STATES},
        oldest_at=instant_of(min([earliest[0].stored_at, *sent])) if live else None,
        keys=await waiting_keys(site, name, keys, events, stores),
        unread_keys=max(0, unread - len(keys)),
        ordered_without_store=without_store,
        released_gaps=await _released_gaps(queue) if judged else [],
        throttled={task: len(places) for task, places in lines.items()},
        due=sum(is_due(ref, now) for ref in refs),
    )


async def _overdue(site: NetlifySite, name: str) -> str | None:
    """What is stuck, and what a sweep would have sent again by now if one ran."""
    if (notes := site.queues[name].driver.notes) is None or context_refusal(site, name):
        return None
    late = site.runtime.now_ms() - LATE_MS
    swept = (await sweep_record(notes).read()).queues.get(notes.queue)
    looks = swept.looks if swept else {}
    names = [name async for name in notes.names()]
    missed = sum(at < late for at in map(booked_time, names) if at)
    unread = [name for name in names if not booked_time(name) and looks.get(name, 0) < late]
    found = await read_each(notes.read, unread[:_NOTES_READ])
    if stuck := sum(is_stuck(note, site.runtime.now_ms()) for note in found if note):
        return (
            f"Events of {name} that are stuck, as their code cannot be loaded or a store fails: "
            f"{stuck:,}. Read the log of its function or worker, and run `doctor`."
        )
    if overdue := missed + sum(len(note.events) for note in found if note and note.due_at < late):
        return (
            f"Events of {name} that are overdue, and that no sweep has seen to: {overdue:,}. See "
            f"that the published deploy has the function {SWEEP_FUNCTION}, and run `doctor`."
        )
    return None


async def _released_gaps(queue: NetlifyMessageQueue) -> list[ReleasedGap]:
    if queue.ordering_kv is None or queue.ordering_gap_timeout is None:
        return []
    gaps = await recent_gaps(queue.ordering_kv, queue.event_name, _GAPS_SHOWN)
    return [
        ReleasedGap(
            key=gap.ordering_key,
            first=gap.first,
            last=gap.last,
            due_at=instant_of(gap.due_at),
            released_at=instant_of(gap.released_at),
        )
        for gap in gaps
    ]


def _count(refs: Sequence[EventRef]) -> Counter[str]:
    """By state. Each live copy of an event is delivered, but its dead copies are one letter."""
    counted = Counter(ref.state for ref in refs)
    counted[DEAD] = len({ref.event_id for ref in refs if ref.state == DEAD})
    return counted


def _scheduler_problems(refs: Sequence[EventRef], now: int, backlog: int, limit: int) -> list[str]:
    due = sum(ref.state == "pending" and ref.due <= now for ref in refs)
    late = sum(ref.state in WAITING and ref.due < now - LATE_MS for ref in refs)
    advice = "Unset AWL_PENDING_UPPER_LIMIT, which the site sets."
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
            f"Events overdue by more than {LATE_MS // 60_000} minutes: {late:,}. Check that "
            "the site's scheduler runs, and that AWL_SCHEDULER_PAUSED is unset."
        )
    return problems


def pending_limit(environ: Mapping[str, str]) -> int:
    text = environ.get("AWL_PENDING_UPPER_LIMIT", "").strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise ConfigError("AWL_PENDING_UPPER_LIMIT must be a whole number, such as 5000.")
    return int(text) or limits.PENDING_LIMIT

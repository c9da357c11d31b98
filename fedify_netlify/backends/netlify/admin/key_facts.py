"""Gathers what the ordering store and Netlify's state stores hold about ordering keys."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from fedify_netlify.backend_api.command_lines import shell_word
from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.backends.netlify.admin.sites import NetlifySite
from fedify_netlify.backends.netlify.kv import NetlifyBlobsKvStore
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.backends.netlify.stored_events import EventRef, Sighting, StateStores
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvKey, KvStore
from fedify_netlify.core.wire import given
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import record as records
from fedify_netlify.ordering.ledger import Ledger, first_copy, parked_by_key, state_prefix
from fedify_netlify.ordering.record import Turn, View
from fedify_netlify.ordering.state import is_drained
from fedify_netlify.throttling.limits import Limits
from fedify_netlify.throttling.line import places_by_task
from fedify_netlify.throttling.places import occupant, turn_name

# A key's state outlives its messages, and on Blobs each takes a request to read.
MAX_STATES_READ = 200


@dataclass
class KeyFacts:
    """`live` and `dead` hold events by their sequence."""

    queue: str
    key: str
    view: View
    now: int
    parked: frozenset[int]
    live: dict[int, Sighting] = field(default_factory=dict)
    dead: dict[int, Sighting] = field(default_factory=dict)
    in_line: Collection[str] = ()
    """The occupants of the lines of the queue's limited tasks."""

    def is_throttled(self, sequence: int) -> bool:
        return bool(self.in_line) and turn_name(self.key, sequence) in self.in_line

    def is_open(self, sequence: int) -> bool:
        """Whether it is reserved, and later messages wait for it."""
        reserved = sequence < self.view.caught_up_state.next_sequence
        return reserved and self.view.turn(sequence) not in (Turn.RAN, Turn.RELEASED)

    def whereabouts(self, sequence: int) -> str | None:
        """Where the message is, if it can still be delivered."""
        if self.view.turn(sequence) is Turn.RUNNING:
            return "it is running"
        if event := self.live.get(sequence):
            state = "about to be retried" if event.being_retried else event.ref.state
            return f"its event {shell_word(event.ref.event_id)} is {state}"
        if self.is_throttled(sequence):
            return "it waits for its task's rate or concurrency"
        if (
            (head := self.view.head_of(sequence))
            and head.parked is True
            and sequence not in self.dead
        ):
            return "its job waits"
        return "it is parked in the ordering store" if sequence in self.parked else None

    @property
    def dead_sequences(self) -> list[int]:
        """Only a dead letter proves a death: what is merely missing may yet arrive."""
        return sorted(s for s in self.dead if self.is_open(s) and not self.whereabouts(s))


async def current_view(ledger: Ledger, now: int) -> View:
    """The key's state, with an expired claim ended, as the next consumer would do."""
    view = await ledger.read()
    return View(view.state, records.expire_claim(view.record, now))


async def events_of(site: NetlifySite, queue: str, stores: StateStores) -> list[Sighting]:
    return await sight_queue(site, queue, await stores.everything(), stores)


async def sight_queue(
    site: NetlifySite, queue: str, refs: Collection[EventRef], stores: StateStores
) -> list[Sighting]:
    """Reads the queue's own events among `refs`, which are those of the whole site."""
    name = site.queues[queue].event_name.lower()
    retried = await stores.being_retried(refs)
    return [
        replace(event, being_retried=True)
        if event.ref.state == DEAD and event.ref.event_id in retried
        else event
        for event in await stores.sight([ref for ref in refs if ref.event_name == name])
    ]


async def gather_facts(
    site: NetlifySite,
    queue: str,
    keys: Collection[str],
    events: Iterable[Sighting],
    progress: OnProgress | None = None,
) -> list[KeyFacts | tuple[str, str]]:
    """A key whose state is unreadable gives its name and the cause, and hides no other."""
    by_key: dict[str, list[tuple[int, Sighting]]] = defaultdict(list)
    for event in events:
        if event.position:
            by_key[event.position[0]].append((event.position[1], event))

    lines = await places_by_task(Limits.of(site, queue), site.runtime) if keys else {}
    in_line = {occupant(place) for places in lines.values() for place in places}

    async def read(key: str) -> KeyFacts | tuple[str, str]:
        ledger, now = site.queues[queue].driver.ledger(key), site.runtime.now_ms()
        try:
            view = await current_view(ledger, now)
        except StoredFormatError as error:
            return key, str(error)
        facts = KeyFacts(queue, key, view, now, frozenset(await ledger.parked_sequences()))
        facts.in_line = in_line
        watchdog = given(view.record.watchdog, None)
        for sequence, event in by_key[key]:
            if event.ref.state == DEAD and not event.being_retried:
                facts.dead[sequence] = event
            elif event.ref.state != DEAD and watchdog and watchdog.event_id == event.ref.event_id:
                # An earlier release kept it asleep, though its message is parked or has run.
                continue
            else:
                facts.live[sequence] = event
        return facts

    return await read_each(read, keys, "reading ordering keys", progress)


async def facts_now(
    site: NetlifySite, queue: str, keys: Collection[str], stores: StateStores
) -> dict[str, KeyFacts]:
    """Raises StoredFormatError for an unreadable key."""
    events = await events_of(site, queue, stores)
    if stores.per_deploy:
        # The ordering store is the whole site's, so production may hold a sequence too.
        async with StateStores(site.runtime, site_wide=True) as production:
            others = await events_of(site, queue, production)
        events += [event for event in others if event.ref.state != DEAD or event.being_retried]
    facts = {}
    for found in await gather_facts(site, queue, keys, events):
        if not isinstance(found, KeyFacts):
            raise StoredFormatError(found[1])
        facts[found.key] = found
    return facts


async def unfinished_keys(
    queue: NetlifyMessageQueue, *, all_keys: bool, progress: OnProgress | None
) -> tuple[set[str], int]:
    """The keys with parked messages or open sequences, and how many states were left unread."""
    assert queue.ordering_kv is not None
    kv, prefix = queue.ordering_kv.strong(), state_prefix(queue.event_name)
    keys = await _keys_with_parked_messages(kv, queue.event_name)

    def note(key: KvKey, value: object) -> None:
        if len(key) == len(prefix) + 1 and value is not None and not _is_drained(value):
            keys.add(key[-1])

    if not isinstance(kv, NetlifyBlobsKvStore):
        async for entry in kv.list(prefix):
            note(entry.key, entry.value)
        return keys, 0
    listed = [key async for key in kv.list_keys(prefix)]
    if len(listed) > MAX_STATES_READ and not all_keys:
        return keys, len(listed)

    async def read(key: KvKey) -> None:
        try:
            note(key, await kv.get(key))
        except StoredFormatError as error:
            note(key, error)

    await read_each(read, listed, "reading ordering states", progress)
    return keys, 0


async def is_known(queue: NetlifyMessageQueue, key: str) -> bool:
    """Whether the ordering store has ever given out a sequence of the key."""
    try:
        return (await queue.driver.ledger(key).read_state()).next_sequence > 1
    except StoredFormatError:
        return True


def can_hold(queue: NetlifyMessageQueue, key: str) -> bool:
    try:
        queue.driver.ledger(key)
    except (TypeError, ValueError):
        return False
    return True


def _is_drained(value: object) -> bool:
    try:
        return is_drained(OrderingState.from_wire(value))
    except ValueError:
        return False


async def _keys_with_parked_messages(kv: KvStore, event_name: str) -> set[str]:
    async def owner(digest: str) -> str | None:
        try:
            found = await first_copy(kv, digest, parked[digest])
        except StoredFormatError:
            return None
        return found[0] if found and found[1].event_name.lower() == event_name.lower() else None

    parked = await parked_by_key(kv)
    return set(filter(None, await read_each(owner, parked)))

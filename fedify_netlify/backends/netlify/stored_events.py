"""Reads Netlify's five state stores. They are no public API, so nothing here writes to them."""

import base64
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from fedify_netlify.backend_api.queue_reports import DEAD
from fedify_netlify.backends.netlify.blobs import get_deploy_store, get_store
from fedify_netlify.backends.netlify.envelopes import Position, position_of
from fedify_netlify.backends.netlify.long_tasks import EVENT_ENDING
from fedify_netlify.concurrency.loops import read_each
from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ServiceError, StoredFormatError
from fedify_netlify.generated.models.event import NetlifyEvent, RetryRequest

WAITING = ("pending", "delayed", "hibernating")
STATES = (*WAITING, "processing", DEAD)

_NUMBER = r"[0-9]{1,16}(?:\.[0-9]+)?"
_KEY = re.compile(rf"pr_[^/]*-du_({_NUMBER})-qt_({_NUMBER})/ei_(.*?)/en_([A-Za-z0-9+/=]*)\.json")
_FRUITLESS_CHASES = 5
# Netlify's management API sends an event of this name, which then does the work.
_RETRY_REQUEST = "awl:retry-failed-events"
FIRST_PAGE = 1000


@dataclass(frozen=True, slots=True)
class EventRef:
    """What a listing says of an event. The name is in lower case, and times are milliseconds."""

    state: str
    key: str
    event_id: str
    event_name: str
    due: float
    stored_at: float


@dataclass(frozen=True, slots=True)
class Sighting:
    """An event that was read, without its data."""

    ref: EventRef
    attempt: int
    sent_at: float
    position: Position | None
    being_retried: bool = False
    """For a dead letter: Netlify has been asked to retry it, and has not done so yet."""


class StateStores:
    """An async context manager. It remembers what it has read for as long as that is listed."""

    def __init__(
        self, runtime: Runtime, progress: OnProgress | None = None, *, site_wide: bool = False
    ) -> None:
        namespace = runtime.environ.get("AWL_STORAGE_NAMESPACE")
        self.per_deploy = not site_wide and _is_per_deploy(runtime.environ)
        store = get_deploy_store if self.per_deploy else get_store
        self.progress = progress
        self._stores = {
            state: store(
                f"async-workloads-state-{state}" + (f"_{namespace}" if namespace else ""),
                consistency="strong",
                runtime=runtime,
            )
            for state in STATES
        }
        self._known: dict[EventRef, Sighting] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        for store in self._stores.values():
            await store.aclose()

    async def in_state(self, state: str, prefix: str = "") -> list[EventRef]:
        return [_ref(state, blob.key) async for blob in self._stores[state].list(prefix)]

    async def reachable_dead_letters(self) -> set[EventRef]:
        """Netlify's management API looks for ids on the first page of its listing only."""
        refs: set[EventRef] = set()
        async for blob in self._stores[DEAD].list():
            refs.add(_ref(DEAD, blob.key))
            if len(refs) == FIRST_PAGE:
                break
        return refs

    async def everything(self) -> list[EventRef]:
        """No snapshot: an event that moves meanwhile may be listed twice, or not at all."""
        refs = [ref for listed in await read_each(self.in_state, STATES) for ref in listed]
        self._known = {ref: self._known[ref] for ref in refs if ref in self._known}
        return refs

    async def read(self, ref: EventRef) -> NetlifyEvent | None:
        """None if it has moved on since it was listed."""
        blob = await self._stores[ref.state].get(ref.key)
        try:
            return None if blob is None else NetlifyEvent.from_wire(parse(blob.data))
        except ValueError:
            raise _changed_shape(ref.state, f"the event {ref.event_id!r}") from None

    async def sight(self, refs: Collection[EventRef]) -> list[Sighting]:
        """Reads the events, and follows those that move to another state before they are read."""
        sightings: list[Sighting] = []
        fruitless, fewest = 0, len(refs) + 1
        while refs:
            found = await read_each(self._sighting, refs, "reading events", self.progress)
            sightings += filter(None, found)
            moved = {ref.event_id for ref, seen in zip(refs, found, strict=True) if not seen}
            moved -= {seen.ref.event_id for seen in sightings if seen.ref.state != DEAD}
            if not moved:
                break
            fruitless, fewest = 0 if len(moved) < fewest else fruitless + 1, len(moved)
            if fruitless == _FRUITLESS_CHASES:
                # To leave them out would be to call their messages lost.
                raise ServiceError(
                    f"Netlify lists events that move on before they can be read: {len(moved):,}. "
                    "Try again."
                )
            refs = [ref for ref in await self.everything() if ref.event_id in moved]
        return sightings

    async def being_retried(self, refs: Collection[EventRef]) -> set[str]:
        """The ids of the dead letters in `refs` that a retry request in `refs` has yet to reach."""
        dead = {ref.event_id for ref in refs if ref.state == DEAD}
        requests = [ref for ref in refs if ref.event_name == _RETRY_REQUEST and ref.state != DEAD]
        wanted: set[str] = set()
        for event in await read_each(self.read, requests if dead else ()):
            try:
                request = RetryRequest.from_wire(event.event_data if event else {})
            except ValueError:
                return dead
            # With no ids, or gone before it was read, it may mean any of them.
            wanted.update(given(request.event_ids, ()) or dead)
        return dead & wanted

    async def _sighting(self, ref: EventRef) -> Sighting | None:
        if ref not in self._known and (event := await self.read(ref)):
            position = position_of(given(event.event_data, None))
            sent_at = event.original_enqueued_time or ref.stored_at
            self._known[ref] = Sighting(ref, event.attempt_number, sent_at, position)
        return self._known.get(ref)


def _is_per_deploy(environ: Mapping[str, str]) -> bool:
    """As Netlify decides it, except that no context at all means production."""
    if forced := environ.get("AWL_PERSISTENCE_CONTEXT"):
        return forced != "global"
    return (environ.get("CONTEXT") or "production") != "production"


def _ref(state: str, key: str) -> EventRef:
    try:
        if match := _KEY.fullmatch(key):
            name = base64.b64decode(match[4]).decode("latin-1").lower()
            # A long task's event is its queue's, whichever function it has reached.
            name = name.removesuffix(EVENT_ENDING)
            return EventRef(state, key, match[3], name, float(match[1]), float(match[2]))
    except ValueError:
        pass
    raise _changed_shape(state, f"the key {key!r}")


def _changed_shape(state: str, what: str) -> StoredFormatError:
    return StoredFormatError(
        f"In Netlify's store of {state} events, {what} has an unexpected shape. Netlify may have "
        "changed its format: upgrade fedify-netlify."
    )

"""The events of one run of `doctor`: sending them, watching for them, and removing them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backends.netlify import probes
from fedify_netlify.backends.netlify.stored_events import STATES, EventRef, StateStores
from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient
from fedify_netlify.core.wire import given
from fedify_netlify.errors import FedifyNetlifyError, ServiceError
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.generated.models.event import DeleteRequest
from fedify_netlify.generated.models.probe import ProbeAnswer
from fedify_netlify.http.retries import Doubt

T = TypeVar("T")

# For what Netlify does at once, without its scheduler or a cold start of the user's code.
PROMPT_SECONDS = 15.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Round:
    """It touches only events that it sent, and their answers, so rounds can overlap."""

    def __init__(self, client: AsyncWorkloadsClient, stores: StateStores, seconds: float) -> None:
        self.client = client
        self.stores = stores
        self.seconds = seconds
        self.prompt_seconds = min(seconds, PROMPT_SECONDS)
        # By event id: whether the router drops it when it is due.
        self._ends_by_itself: dict[str, bool] = {}
        self._answers: dict[str, tuple[str, ProbeAnswer]] = {}
        self._read: set[str] = set()
        self._looking: asyncio.Task[list[EventRef]] | None = None

    async def send(self, name: str, data: object = None, delay: timedelta | None = None) -> str:
        event = self.client.prepare(name, delay=delay, priority=probes.PRIORITY).event(data)
        # Noted first, since one that goes unacknowledged may still be stored.
        self._ends_by_itself[event.event_id] = name == probes.OWN_EVENT
        _, reason, _ = await self.client.deliver([event])
        if reason:
            raise ServiceError(reason)
        return event.event_id

    async def copies(self, event_id: str) -> list[EventRef]:
        return [ref for ref in await self._look() if ref.event_id == event_id]

    def answer_to(self, probe_id: str) -> ProbeAnswer | None:
        """As of the last call of `copies`."""
        if probe_id not in self._answers:
            return None
        event_id, answer = self._answers[probe_id]
        self._ends_by_itself[event_id] = True
        return answer

    async def until(self, look: Callable[[], Awaitable[T]], seconds: float) -> T:
        """The first true result, or else the last."""
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + seconds, _FIRST_PAUSE
        while not (found := await look()) and loop.time() < deadline:
            await asyncio.sleep(min(pause, deadline - loop.time()))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        return found

    async def clean_up(self) -> list[DoctorCheck]:
        """A finding only if a probe that a function failed on is still stored."""
        # Netlify may take a request without ids to mean every event.
        if not self._ends_by_itself:
            return []
        wanted = DeleteRequest.from_wire({"eventIds": [*self._ends_by_itself]})
        with suppress(FedifyNetlifyError):
            await self.client.ask(lambda api: api.delete_events(body=wanted), Doubt())
        lasting = {event_id for event_id, ends in self._ends_by_itself.items() if not ends}

        async def all_gone() -> bool:
            if lasting:
                lasting.intersection_update(ref.event_id for ref in await self._look())
            return not lasting

        with suppress(FedifyNetlifyError):
            await self.until(all_gone, self.prompt_seconds)
        return [
            Checking("cleanup").failed(
                f"Netlify may still hold the probe {event_id}, which runs no task",
                f"once it is a dead letter, run `fedify-netlify dead-letters delete {event_id}`",
            )
            for event_id in sorted(lasting)
        ]

    async def _look(self) -> list[EventRef]:
        """Checks share a listing, as a personal token allows few requests."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._list())
        return await self._looking

    async def _list(self) -> list[EventRef]:
        await asyncio.sleep(_FIRST_PAUSE)
        listings = await asyncio.gather(
            *(self.stores.in_state(state, probes.KEY_PREFIX) for state in STATES)
        )
        refs = [ref for listing in listings for ref in listing]
        for ref in refs:
            is_news = ref.event_name == probes.OWN_EVENT and ref.event_id not in self._read
            if is_news and (event := await self.stores.read(ref)):
                self._read.add(ref.event_id)
                with suppress(ValueError):
                    answer = ProbeAnswer.from_wire(given(event.event_data, None))
                    self._answers[answer.answers] = (ref.event_id, answer)
        return refs

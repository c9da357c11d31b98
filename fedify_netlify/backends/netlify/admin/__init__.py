"""Looks into Netlify queues, and mends them."""

from collections.abc import AsyncIterator, Sequence
from functools import cached_property

from fedify_netlify.backend_api.queue_admin import Candidate, Disposal, OrderingAdmin, QueueAdmin
from fedify_netlify.backend_api.queue_reports import DeadLetter, QueuedEvent
from fedify_netlify.backends.netlify.admin.dead_letters import candidates
from fedify_netlify.backends.netlify.admin.disposal import dispose, retry_refusal
from fedify_netlify.backends.netlify.admin.events import list_events
from fedify_netlify.backends.netlify.admin.ordering import NetlifyOrderingAdmin
from fedify_netlify.backends.netlify.admin.sites import check_context
from fedify_netlify.backends.netlify.admin.status import read_status
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.generated.models.queue_reports import Status


class Admin(QueueAdmin):
    @cached_property
    def _stores(self) -> StateStores:
        return StateStores(self.site.runtime, self.progress)

    async def status(self, *, all_keys: bool) -> Status:
        return await read_status(self.site, self.names, self._stores, all_keys)

    async def dead_letters(self, *, required: bool) -> list[Candidate]:
        return await candidates(self.site, self.names, self._stores)

    async def events(
        self, state: str | None, name: str | None, part: slice
    ) -> tuple[list[QueuedEvent], int]:
        return await list_events(self.site, self.names, self._stores, state, name, part)

    def dispose(self, letters: Sequence[DeadLetter], disposal: Disposal) -> AsyncIterator[None]:
        return dispose(self.site, self._stores, letters, disposal)

    async def diagnose(self, seconds: float) -> list[DoctorCheck]:
        from fedify_netlify.backends.netlify.doctor import check_queues

        return await check_queues(self.site, self.names, seconds)

    def retry_refusal(self, letter: DeadLetter, *, out_of_order: bool) -> str | None:
        return retry_refusal(self.site, letter, out_of_order=out_of_order)

    def check_context(self, queue: str) -> None:
        check_context(self.site, queue)

    def ordering(self, queue: str) -> OrderingAdmin | None:
        return (
            None
            if self.site.queues[queue].ordering_kv is None
            else NetlifyOrderingAdmin(self.site, queue)
        )

    async def aclose(self) -> None:
        await self._stores.aclose()

"""The entry of a child that runs in its chunk's invocation."""

import asyncio
from functools import partial

from pydantic_core import MISSING

from fedify_netlify.generated.models.job_record import JobRecord
from fedify_netlify.jobs.store import JobEntry, Jobs


class InlineEntry(JobEntry):
    """Its chunk knows that it has never begun, and the chunk's lease keeps others from running it.

    So its record is not read, and is not stored until it has something to tell. For a quick child
    with no steps, that is one write, at its end.
    """

    def __init__(self, jobs: Jobs, job_id: str) -> None:
        super().__init__(jobs, job_id)
        jobs.inline[job_id] = self
        self.is_stored = False
        """Whether a write has been tried."""
        self.began: float | None = None
        """By the event loop's clock."""

    async def read_stored(self) -> JobRecord | None:
        """A run looks at its record every few seconds, and from then on others can see it too."""
        if self.record and self.record.state == "running":
            await self.make_durable()
        return await super().read_stored() if self.is_stored else self.record

    async def make_durable(self) -> None:
        if not self.is_stored:
            self._stop_deferring()
            if not await self.persist(partial(self.swap, self.record)):
                await self.read_stored()

    async def swap(self, after: JobRecord | None) -> bool:
        if not self.is_stored and after and _tells_nothing(after):
            self.began = asyncio.get_running_loop().time() if after.state == "running" else None
            self.record = after
            return True
        if not self.is_stored:
            self._stop_deferring()
        return await super().swap(after)

    def _stop_deferring(self) -> None:
        self.is_stored = True
        self.expect_absent()


def _tells_nothing(record: JobRecord) -> bool:
    has_news = record.failures or record.steps or record.progress is not MISSING
    return record.state in ("queued", "running") and not has_news

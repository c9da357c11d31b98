"""Looks after the dead letters of Cloudflare queues. Their backlog cannot be read."""

from collections.abc import AsyncIterator, Sequence
from functools import partial

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.accounting import (
    BulkOutcome,
    note_done,
    note_refused,
    note_unconfirmed,
)
from fedify_netlify.backend_api.doctor_checks import Checking
from fedify_netlify.backend_api.queue_admin import (
    GONE,
    MAYBE_SENT,
    SENT,
    Candidate,
    Disposal,
    QueueAdmin,
)
from fedify_netlify.backend_api.queue_reports import DEAD, DeadLetter
from fedify_netlify.backends.cloudflare.queue import WorkersMessageQueue
from fedify_netlify.backends.cloudflare.wrapper import decode_pulled, read_wrapper
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.wire import given
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.models.cloudflare_formats import CloudflareDeadLetter
from fedify_netlify.generated.models.doctor_report import DoctorCheck
from fedify_netlify.generated.models.queue_reports import QueueStatus, Status
from fedify_netlify.text.redaction import scrub


class Admin(QueueAdmin):
    async def status(self, *, all_keys: bool) -> Status:
        queues = []
        for name in self.names:
            counts = {DEAD: len(await self._candidates(name))} if self._keeps_any(name) else {}
            queues.append(
                QueueStatus(
                    name=name, counts=counts, note="its backlog is in Cloudflare's dashboard"
                )
            )
        return Status(read_at=instant_of(self.site.runtime.now_ms()), queues=queues)

    async def dead_letters(self, *, required: bool) -> list[Candidate]:
        names = [name for name in self.names if required or self._keeps_any(name)]
        return [candidate for name in names for candidate in await self._candidates(name)]

    async def dispose(
        self, letters: Sequence[DeadLetter], disposal: Disposal
    ) -> AsyncIterator[None]:
        for letter in letters:
            queue = self.site.queues[letter.queue]
            await _dispose(queue, letter, disposal.action == "retry", disposal.outcome)
            yield

    async def diagnose(self, seconds: float) -> list[DoctorCheck]:
        why = "a Cloudflare queue is not probed"
        return [Checking("handler", name).not_checked(why) for name in self.names]

    def _keeps_any(self, name: str) -> bool:
        return settings.dead_letter_store(self.site.queue_configs[name]) is not None

    async def _candidates(self, name: str) -> list[Candidate]:
        return [
            Candidate(letter.id, letter.died_at, partial(_read, name, letter))
            async for letter in self.site.queues[name].list_dead_letters()
        ]


async def _read(queue: str, letter: CloudflareDeadLetter) -> DeadLetter:
    data = given(letter.body, given(letter.raw_body, None))
    try:
        data = decode_pulled(data) if letter.body is MISSING else data
        body = read_wrapper(data)
        key, message = body.ordering_key, body.message
    except ValueError:
        key = message = None
    reason, died_at = scrub(letter.reason, message), instant_of(letter.died_at)
    return DeadLetter(
        letter.id, queue, died_at, letter.attempt + 1, reason, key, data=data, _message=message
    )


async def _dispose(
    queue: WorkersMessageQueue, letter: DeadLetter, retrying: bool, outcome: BulkOutcome[DeadLetter]
) -> None:
    note_unconfirmed(outcome, letter, MAYBE_SENT if retrying else "it may remain")
    try:
        found = await (queue.resend_dead_letter if retrying else queue.delete_dead_letter)(
            letter.id
        )
    except (StoredFormatError, ValueError) as error:
        note_refused(outcome, letter, str(error))
        return
    if not found:
        note_refused(outcome, letter, GONE)
        return
    note_unconfirmed(outcome, letter, SENT if retrying else "its store still shows it")
    if await queue.get_dead_letter(letter.id) is None:
        note_done(outcome, letter)

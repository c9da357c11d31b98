"""The part of sending that only messages with an ordering key need: their sequences."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from fedify_netlify.backends.netlify.sending import Shipment
from fedify_netlify.concurrency.rounds import Rounds
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.durable.waiting import Waiting
from fedify_netlify.errors import FedifyNetlifyError, NetlifyMessageQueueSendError
from fedify_netlify.ordering.gaps import note_due
from fedify_netlify.ordering.handover import wake
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.producer import release, reserve
from fedify_netlify.ordering.sharing import Sharing
from fedify_netlify.text.logs import get_logger

logger = get_logger()


class Numbering:
    def __init__(self, event_name: str, runtime: Runtime, gap_timeout: timedelta | None) -> None:
        self._event_name, self._runtime, self._gap_timeout = event_name, runtime, gap_timeout
        self._reservations, self._sharing = Rounds(), Sharing()

    def ledger(self, kv: CasKvStore, ordering_key: str) -> Ledger:
        return Ledger(kv, self._event_name, ordering_key, self._runtime, self._sharing)

    async def skip(self, ledger: Ledger, sequence: int, waiting: Waiting) -> None:
        await release(ledger, [sequence])
        await wake(ledger, waiting)

    async def ship(
        self,
        shipment: Shipment,
        ledger: Ledger,
        send: Callable[[], Awaitable[None]],
        due_at: int | None,
        unsent: int,
    ) -> None:
        """Reserves sequences, sends, and gives back those that the router refused."""
        try:
            shipment.sequences = await reserve(ledger, len(shipment.texts), self._reservations)
        except NetlifyMessageQueueSendError as error:
            error.event_name = self._event_name
            raise shipment.account(error, unsent) from error.__cause__
        if due_at and (failure := await self.note_due(ledger, shipment.sequences, due_at)):
            # Without its note, a delayed message could be taken for a gap.
            shipment.reason = f"the ordering store did not note when it is due ({failure})"
            shipment.cause = failure
        await send()
        if shipment.reason is None:
            return
        if not due_at and (unknown := shipment.sequences_of("unknown")):
            # The timeout then runs from now, and not from when a later message begins to wait.
            await self.note_due(ledger, unknown, self._runtime.now_ms())
        released = True
        if refused := shipment.sequences_of("refused"):
            try:
                await release(ledger, refused)
            except FedifyNetlifyError as error:
                logger.error("Could not release sequences of %r: %s", ledger.ordering_key, error)
                released = False
        raise shipment.account(
            shipment.failure(self._event_name, released=released), unsent
        ) from shipment.cause

    async def note_due(
        self, ledger: Ledger, sequences: Sequence[int], due_at: int
    ) -> FedifyNetlifyError | None:
        if self._gap_timeout:
            try:
                await note_due(ledger, sequences, due_at, self._gap_timeout, self._runtime.now_ms())
            except FedifyNetlifyError as error:
                return error
        return None

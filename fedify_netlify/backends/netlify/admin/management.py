"""Netlify's management API, which only queues the work that it is asked for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence

from fedify_netlify.backend_api.queue_admin import Action
from fedify_netlify.backend_api.queue_reports import DEAD, DeadLetter
from fedify_netlify.backends.netlify.stored_events import StateStores
from fedify_netlify.backends.netlify.workloads import AsyncWorkloadsClient, explain_refusal
from fedify_netlify.errors import OutcomeUnknownError, ServiceError
from fedify_netlify.generated.calls import Reply
from fedify_netlify.generated.clients.async_workloads import AsyncWorkloadsApi
from fedify_netlify.generated.models.event import DeleteRequest, ManagementReceipt, RetryRequest
from fedify_netlify.http.retries import Doubt, GaveUpError

# Netlify acts on 300 at a time, and leaves the rest to its scheduler.
MAX_IDS = 250


async def ask(client: AsyncWorkloadsClient, action: Action, ids: Sequence[str]) -> None:
    """Raises ServiceError if it surely was not taken, or OutcomeUnknownError."""
    # Netlify takes a request without ids to mean every event.
    if not ids or not all(ids):
        raise ValueError("A retry or a deletion needs event ids.")

    def send(api: AsyncWorkloadsApi) -> Awaitable[Reply[ManagementReceipt]]:
        if action == "retry":
            return api.retry_failed_events(body=RetryRequest.from_wire({"eventIds": [*ids]}))
        # Without the state, live copies of the events would go too.
        wanted = DeleteRequest.from_wire({"eventIds": [*ids], "states": [DEAD]})
        return api.delete_events(body=wanted)

    doubt = Doubt()
    try:
        # One that may have arrived is not repeated: two retries at once would run an event twice.
        reply = await client.ask(send, doubt, repeatable=False)
    except GaveUpError as error:
        if doubt:
            raise OutcomeUnknownError(str(error)) from None
        reason = str(error)
    else:
        if reply.response.is_success:
            return _check_receipt(reply, action)
        reason = explain_refusal(reply.response)
    raise ServiceError(f"Netlify did not take the request to {action}: {reason}.")


async def as_they_go(
    stores: StateStores, letters: Sequence[DeadLetter], seconds: float
) -> AsyncIterator[DeadLetter]:
    """Yields each letter once Netlify no longer lists it. One that dies again has a new key."""
    loop = asyncio.get_running_loop()
    deadline, pause, left = loop.time() + seconds, 0.05, list(letters)
    while True:
        listed = await still_listed(stores, left)
        for letter in left:
            if letter not in listed:
                yield letter
        left = [letter for letter in left if letter in listed]
        if not left or loop.time() >= deadline:
            return
        await asyncio.sleep(min(pause, deadline - loop.time()))
        pause = min(pause * 2, 2)


async def still_listed(stores: StateStores, letters: Sequence[DeadLetter]) -> set[DeadLetter]:
    if not (keys := [ref.key for letter in letters for ref in letter._copies]):
        return set()
    # Keys start with a time, so neighbours share enough to keep the listing short.
    prefix, last = min(keys), max(keys)
    while not last.startswith(prefix):
        prefix = prefix[:-1]
    listed = set(await stores.in_state(DEAD, prefix))
    return {letter for letter in letters if listed.intersection(letter._copies)}


def _check_receipt(reply: Reply[ManagementReceipt], action: Action) -> None:
    try:
        taken = reply.parse().workload_result.send_status == "succeeded"
    except ValueError:
        raise ServiceError(
            f"The site answered the request to {action} without a receipt. Check its address, and "
            "that the Async Workloads extension is installed."
        ) from None
    if not taken:
        raise OutcomeUnknownError("Netlify could not queue the work")

"""Asks Netlify whether it still holds the messages that a key waits for."""

import asyncio

from fedify_netlify.core.logs import get_logger
from fedify_netlify.core.queue_reports import DEAD
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import AuthenticationError, MissingCredentialsError, StoredFormatError
from fedify_netlify.netlify.stored_events import StateStores

logger = get_logger()

# Each stored event of the queue takes a request, and the invocation has other work to do.
_SECONDS = 10


async def held_sequences(runtime: Runtime, event_name: str, key: str) -> dict[int, int] | None:
    """When each is due. None if that cannot be known here; a passing failure is raised."""
    try:
        async with StateStores(runtime) as stores, asyncio.timeout(_SECONDS):
            refs = [ref for ref in await stores.everything() if ref.state != DEAD]
            events = await stores.sight([r for r in refs if r.event_name == event_name.lower()])
    except MissingCredentialsError:
        return None
    except (AuthenticationError, StoredFormatError, TimeoutError) as error:
        logger.warning("Could not see whether Netlify holds messages of %r: %r", key, error)
        return None
    return {
        event.position.sequence: int(event.ref.due)
        for event in sorted(events, key=lambda event: event.ref.due)
        if event.position and event.position.key == key and event.ref.state != DEAD
    }

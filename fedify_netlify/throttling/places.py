"""Names a waiter's place in its line, so that a listing alone tells who waits, in order."""

import hashlib
import re
from collections.abc import Mapping

from fedify_netlify.core.events import WorkloadEvent
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.messages import wake_up_of

_WAKE_UP = "-w"


def place_of(event: WorkloadEvent) -> str:
    """When its message was enqueued, and then which message it is."""
    data = event.event_data
    message = data.get("message")
    started = message.get("started") if isinstance(message, Mapping) else None
    key, sequence = data.get("orderingKey"), data.get("orderingSequence")
    who = turn_name(key, sequence) if isinstance(key, str) else event.event_id
    if isinstance(key, str) and isinstance(message, Mapping) and (name := wake_up_of(message)):
        # In one place with its job's own event, it would be the end of that event.
        who += f"{_WAKE_UP}{name}"
    return f"{re.sub('[^0-9]', '', str(started)[:23]):0<17}-{who}"


def turn_name(ordering_key: str, sequence: object) -> str:
    return hashlib.sha256(stringify([ordering_key, str(sequence)]).encode()).hexdigest()[:32]


def occupant(place: str) -> str:
    """The id of an event, or the name of an ordered message's turn."""
    return place.partition("-")[2].partition(_WAKE_UP)[0]

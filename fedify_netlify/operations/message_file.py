"""Reads a file of messages or envelopes, and checks all of it against a queue."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from fedify_netlify.cloudflare import WorkersMessageQueue
from fedify_netlify.config import Site
from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER
from fedify_netlify.core.queue import MessageQueue
from fedify_netlify.core.secrets import scrub
from fedify_netlify.core.wire import explain, given
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.config import NetlifyQueueConfig
from fedify_netlify.generated.models.envelope import Envelope
from fedify_netlify.netlify import settings as netlify_settings
from fedify_netlify.netlify.queue import NetlifyMessageQueue
from fedify_netlify.netlify.sending import envelope_text
from fedify_netlify.validation.records import Record


@dataclass(frozen=True, slots=True)
class FiledMessage:
    """`number` counts the file's records from 1. `sequence` is the recorded one, if any."""

    number: int
    line: int
    text: str = field(repr=False)
    ordering_key: str | None
    sequence: int | None


@dataclass(frozen=True, slots=True)
class Mistake:
    number: int
    line: int
    cause: str


def check_records(
    site: Site, queue: str, records: Iterable[Record]
) -> tuple[list[FiledMessage], list[Mistake]]:
    messages, mistakes = [], []
    for number, record in enumerate(records, 1):
        if record.error:
            mistakes.append(Mistake(number, record.line, record.error))
            continue
        message = None
        try:
            message, key, sequence = _open(record.value)
            text = _checked_text(site, queue, message, key)
        except (TypeError, ValueError) as error:
            mistakes.append(Mistake(number, record.line, scrub(str(error), message)))
        else:
            messages.append(FiledMessage(number, record.line, text, key, sequence))
    return messages, mistakes


def _open(value: Any) -> tuple[dict[str, Any], str | None, int | None]:
    """The message, its ordering key and its recorded sequence."""
    if not isinstance(value, dict) or not value.keys() & {"type", "message"}:
        raise ValueError(
            "This is neither a message (an object with `type`) nor an envelope (one with "
            "`message`)."
        )
    if "type" in value:
        # Fedify puts the key in the message as well.
        value = {"message": value, "orderingKey": value.get("orderingKey")}
    elif strays := value.keys() - {"message", "orderingKey", "orderingSequence"}:
        # A misspelt orderingKey would otherwise lose the order in silence.
        raise ValueError(
            f"An envelope has message, orderingKey and orderingSequence, not {min(strays)[:40]!r}."
        )
    members = {name: _whole(member) for name, member in value.items() if member is not None}
    try:
        envelope = Envelope.from_wire(members)
    except ValidationError as error:
        raise ValueError(explain(error).removeprefix("message.")) from None
    key, sequence = given(envelope.ordering_key, None), given(envelope.ordering_sequence, None)
    if sequence and not key:
        raise ValueError("It has an orderingSequence but no orderingKey.")
    return value["message"], key, sequence


def _whole(member: Any) -> Any:
    return int(member) if isinstance(member, float) and member.is_integer() else member


def _checked_text(site: Site, name: str, message: dict[str, Any], key: str | None) -> str:
    queue: MessageQueue = site.queues[name]
    config = site.queue_configs[name]
    text = queue._message_text(message)
    if key and isinstance(queue, NetlifyMessageQueue):
        queue.ledger(key)
    if key and isinstance(queue, WorkersMessageQueue) and queue.locks:
        queue.locks.name(key)
    size = len(envelope_text(text, key, MAX_SAFE_INTEGER if key else None).encode())
    if size > queue.max_message_bytes:
        raise PayloadTooLargeError(
            f"It takes {size:,} bytes, and the queue allows {queue.max_message_bytes:,}."
        )
    if isinstance(config, NetlifyQueueConfig) and not netlify_settings.takes_event(
        config, {"message": message}
    ):
        raise ValueError("The queue's `filter` leaves it out, so Netlify would drop it.")
    return text

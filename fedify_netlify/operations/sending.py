"""Enqueues a file's checked messages, and accounts for each one."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.batches import in_batches
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.queue import MessageQueue, PartlySent
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.operations.message_file import FiledMessage

_KEYS_AT_ONCE = 16
# Smaller than the queue's own parts, so that an error without positions means none was sent.
_PART_MESSAGES = 500
_PART_CHARACTERS = 5_000_000


@dataclass
class SendOutcome:
    """Each list is in the file's order. An `unknown` message may still run."""

    sent: list[FiledMessage] = field(default_factory=list)
    unknown: list[FiledMessage] = field(default_factory=list)
    unsent: list[FiledMessage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    interrupted: bool = False


async def send_messages(
    queue: MessageQueue, messages: Sequence[FiledMessage], progress: OnProgress
) -> SendOutcome:
    """Begins nothing after a failure. If cancelled, it ends what is under way and reports."""
    outcome = SendOutcome()
    groups = iter(_groups(messages))

    async def send_groups() -> None:
        for part in (part for group in groups for part in _parts(group)):
            if outcome.errors or outcome.interrupted:
                return
            await _send_part(queue, part, outcome)
            progress("sending", len(outcome.sent), len(messages))

    sending = asyncio.gather(*[send_groups() for _ in range(_KEYS_AT_ONCE)])
    try:
        await asyncio.shield(sending)
    except asyncio.CancelledError:
        outcome.interrupted = True
        await sending
    tried = {message.number for message in outcome.sent + outcome.unknown}
    outcome.unsent = [message for message in messages if message.number not in tried]
    for fate in (outcome.sent, outcome.unknown):
        fate.sort(key=lambda message: message.number)
    return outcome


def _parts(group: list[FiledMessage]) -> Iterator[list[FiledMessage]]:
    return in_batches(
        group, lambda filed: len(filed.text), most_items=_PART_MESSAGES, most_size=_PART_CHARACTERS
    )


async def _send_part(queue: MessageQueue, part: list[FiledMessage], outcome: SendOutcome) -> None:
    try:
        await queue.enqueue_many(
            [parse(message.text) for message in part], ordering_key=part[0].ordering_key
        )
    except (FedifyNetlifyError, TypeError, ValueError) as error:
        if isinstance(error, PartlySent):
            outcome.sent += [part[at] for at in error.acknowledged]
            outcome.unknown += [part[at] for at in error.unknown]
        if str(error) not in outcome.errors:
            outcome.errors.append(str(error))
    else:
        outcome.sent += part


def _groups(messages: Sequence[FiledMessage]) -> list[list[FiledMessage]]:
    by_key: dict[str | None, list[FiledMessage]] = defaultdict(list)
    for message in messages:
        by_key[message.ordering_key].append(message)
    for group in by_key.values():
        # Missing or repeated sequences, as in two recordings joined, leave the file's order.
        if len({message.sequence for message in group} - {None}) == len(group):
            group.sort(key=lambda message: message.sequence or 0)
    return list(by_key.values())

"""The line that the local platform logs for each event."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

from fedify_netlify.backends.netlify.envelopes import message_of, position_of
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.messages import subject_of
from fedify_netlify.hosts.local.events import Row
from fedify_netlify.invocation.attempts import Attempt, Next
from fedify_netlify.invocation.log_records import with_task_facts
from fedify_netlify.invocation.outcomes import Failure, Outcome, Result
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.printing import printable
from fedify_netlify.text.redaction import scrub

LOG_FORMAT, LOG_TIME = "%(asctime)s %(message)s", "%H:%M:%S"

logger = get_logger("fedify_netlify.local")

_LONGEST_KEY = 80


def log_event(queue: str, row: Row, outcome: str, level: int = logging.INFO) -> None:
    if logger.isEnabledFor(level):
        logger.log(level, "%s", event_line(queue, row, outcome))


def show_logs(level: int) -> None:
    handler = logging.StreamHandler()
    with_task_facts(handler, LOG_FORMAT, LOG_TIME)
    # The event's own line says as much.
    handler.addFilter(lambda record: "is a dead letter" not in str(record.msg))
    ours = logging.getLogger("fedify_netlify")
    ours.handlers, ours.propagate = [handler], False
    ours.setLevel(level)


class Successor(NamedTuple):
    event_id: str
    data: str
    outcome: str


class SuccessorLines:
    """For the parked messages that run within the invocation of another event, `host`.

    They are held until `flush`, since the host's own line would otherwise come after theirs.
    """

    def __init__(self, queue: str, host: Row) -> None:
        self._queue = queue
        self._host = host
        self._held: list[str] = []
        self._holding = True

    def note(self, successor: Successor) -> None:
        if successor.event_id != self._host.event.event_id:
            row = replace(self._host.changed(event_id=successor.event_id), data=successor.data)
            self._held.append(event_line(self._queue, row, successor.outcome))
        if not self._holding:
            self.flush()

    def flush(self) -> None:
        held, self._held, self._holding = self._held, [], False
        for line in held:
            logger.info("%s", line)


successors: ContextVar[Callable[[Successor], None] | None] = ContextVar("successors", default=None)
"""Hears of each attempt that ends within the running invocation."""


async def log_successors(attempt: Attempt, call_next: Next) -> Outcome:
    """The platform's middleware. It sees no verdict for a message that runs in another's event."""
    outcome = await call_next(attempt)
    if (note := successors.get()) and logger.isEnabledFor(logging.INFO):
        ended = "failed" if isinstance(outcome, Failure) else "suspended"
        text = "done" if isinstance(outcome, Result) else f"{ended} in its turn ({outcome.reason})"
        note(Successor(attempt.event.event_id, stringify(attempt.event.event_data), text))
    return outcome


def event_line(queue: str, row: Row, outcome: str) -> str:
    data = row.event_data()
    message = message_of(data)
    # Its end, since a job's id starts with its time.
    words = [queue, row.event.event_id[-8:], subject_of(message)]
    if position := position_of(data):
        words.append(f"[{_shortened(position.key)} #{position.sequence}]")
    return printable(scrub(f"{' '.join(filter(None, words))}: {outcome}", message))


def _shortened(text: str) -> str:
    # A delivery's ordering key ends with the inbox's origin, which tells it from its siblings.
    half = _LONGEST_KEY // 2
    return text if len(text) <= _LONGEST_KEY else f"{text[: half - 3]}...{text[-half:]}"

"""Reads a file of messages or envelopes, and checks all of it against a queue."""

import os
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify.config import Site
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.generated.models.send_report import RecordProblem
from fedify_netlify.payloads.reading import FileRecord, read_records
from fedify_netlify.text.hints import Flaw
from fedify_netlify.validation.checks import ENVELOPE_MEMBERS, QueueCheck, envelope_in
from fedify_netlify.validation.files import flaws_of, in_safe_words

# Each is kept for the report, so a file of millions would fill the memory.
MAX_REFUSALS = 10_000


@dataclass(frozen=True, slots=True)
class FiledMessage:
    """`number` counts the file's records from 1. `sequence` is the recorded one, if any."""

    number: int
    line: int
    text: str = field(repr=False)
    ordering_key: str | None
    sequence: int | None


@dataclass
class MessageFile:
    """`refusals` stop the whole file. `warnings` are about messages that can be sent."""

    messages: list[FiledMessage] = field(default_factory=list)
    refusals: list[RecordProblem] = field(default_factory=list)
    warnings: list[RecordProblem] = field(default_factory=list)


def read_message_file(site: Site, queue: str, source: str | os.PathLike[str]) -> MessageFile:
    """By `validate`'s rules. What `enqueue` would take in spite of them is only a warning."""
    rules = QueueCheck(site, queue, are_to_be_sent=True)
    needed = QueueCheck(site, queue, whole_messages=False, are_to_be_sent=True)
    file = MessageFile()
    for number, record in enumerate(read_records(source, max_bytes=rules.max_bytes), 1):
        flaws = flaws_of(record, rules)
        if flaws and (fatal := flaws_of(record, needed)):
            file.refusals.append(_problem(number, record, fatal))
            if len(file.refusals) == MAX_REFUSALS:
                break
            continue
        envelope = envelope_in(record.value)
        if flaws := flaws + _left_out(record.value, envelope):
            file.warnings.append(_problem(number, record, flaws))
        text, key = stringify(envelope["message"]), envelope.get("orderingKey")
        sequence = int(envelope["orderingSequence"]) if "orderingSequence" in envelope else None
        file.messages.append(FiledMessage(number, record.line, text, key, sequence))
    return file


def _left_out(record: dict[str, Any], envelope: dict[str, Any]) -> list[Flaw]:
    names = envelope.keys() - ENVELOPE_MEMBERS
    if record.get("data") is envelope:
        names |= record.keys() & {"delayUntil", "priority"}
    return [((name,), "is not sent") for name in sorted(names)]


def _problem(number: int, record: FileRecord, flaws: list[Flaw]) -> RecordProblem:
    causes = [f"{path}: {why}" if path else why for path, why in in_safe_words(flaws, record)]
    return RecordProblem(record=number, line=record.line, error="; ".join(causes))

"""Pure transitions of our own record of a key: the claim, and what has run.

The record is where a run is committed. The shared state follows it, and may lag after a crash.
Every transition can be applied twice, since the outcome of a write is not always known.
"""

import enum
import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.generated.models.ordering_record import (
    Claim,
    Death,
    Head,
    OrderingRecord,
)
from fedify_netlify.generated.models.ordering_state import OrderingState
from fedify_netlify.ordering import state as shared
from fedify_netlify.text.secrets import storable

# A duplicate older than the ranges or fingerprints kept becomes a dead letter. It never runs.
MAX_RANGES = 64
MAX_DEATHS = 8
MAX_FINGERPRINTS = 128
MAX_STRAGGLERS = 8
# Netlify notices a killed invocation after 20 minutes, and a tick can be 15 minutes apart.
LATENESS_MS = 45 * 60_000
CUT_SHORT = "the process was killed, or timed out, while it ran the message"


class Turn(enum.Enum):
    """Where a message stands in its key."""

    EARLY = enum.auto()
    DUE = enum.auto()
    RUNNING = enum.auto()
    RAN = enum.auto()
    RELEASED = enum.auto()


@dataclass(frozen=True)
class View:
    state: OrderingState
    record: OrderingRecord

    @property
    def head(self) -> Head | None:
        return given(self.record.head, None)

    @property
    def claim(self) -> Claim | None:
        return claim_of(self.record)

    @property
    def is_claimed(self) -> bool:
        """Whether some invocation is running a message of the key."""
        return self.claim is not None

    @cached_property
    def caught_up_state(self) -> OrderingState:
        return shared.complete_through(self.state, finished_through(self.record))

    @property
    def next_sequence_to_run(self) -> int:
        return self.caught_up_state.completed_sequence + 1

    def head_of(self, sequence: int) -> Head | None:
        return self.head if self.head and self.head.sequence == sequence else None

    def turn(self, sequence: int) -> Turn:
        if any(first <= sequence <= last for first, last in self.record.ran):
            return Turn.RAN
        if self.is_claimed and self.head_of(sequence):
            return Turn.RUNNING
        state = self.caught_up_state
        if shared.is_released(state, sequence):
            return Turn.RELEASED
        # A claim on a skipped sequence still keeps its successors waiting.
        if self.is_claimed or sequence > state.completed_sequence + 1:
            return Turn.EARLY
        return Turn.DUE

    def needs_carrier(self, sequence: int, now: int) -> bool:
        """Whether it is due, and no event that holds it is expected back."""
        head = self.head_of(sequence)
        expected = head is not None and (head.parked is True or given(head.expected_by, 0) > now)
        return self.turn(sequence) is Turn.DUE and not expected

    def cause_of_death(self, sequence: int) -> str | None:
        death = death_of(self.record, sequence)
        return death.reason if death else None


def initial(event_name: str, ordering_key: str) -> OrderingRecord:
    return OrderingRecord.model_construct(
        version=1, event_name=event_name, ordering_key=ordering_key, ran=[], deaths=[]
    )


def claim_of(record: OrderingRecord) -> Claim | None:
    return None if record.head is MISSING else given(record.head.claim, None)


def death_of(record: OrderingRecord, sequence: int) -> Death | None:
    return next((death for death in record.deaths if death.sequence == sequence), None)


def finished_through(record: OrderingRecord) -> int:
    return max(
        record.ran[-1][1] if record.ran else 0,
        record.deaths[-1].sequence if record.deaths else 0,
        0 if record.head is MISSING else record.head.sequence - 1,
    )


def expire_claim(record: OrderingRecord, now: int) -> OrderingRecord:
    """A claim that has run out counts as a failed attempt."""
    claim = claim_of(record)
    if record.head is MISSING or claim is None or claim.expires_at > now:
        return record
    sequence, record = record.head.sequence, _note_straggler(record, claim.event_id)
    if claim.last or sequence <= finished_through(record):
        return die(record, sequence, claim, CUT_SHORT)
    return fail(record, sequence, claim, CUT_SHORT, retry_at=None, expected_by=None)


def take_claim(
    record: OrderingRecord, sequence: int, digest: str, claim: Claim, expected_by: int | None
) -> OrderingRecord:
    head = Head.model_construct(
        sequence=sequence,
        failures=claim.attempt,
        claim=claim,
        expected_by=or_missing(expected_by),
        digest=digest,
    )
    return record.model_copy(update={"head": head})


def renew_claim(record: OrderingRecord, token: str, expires_at: int) -> OrderingRecord:
    claim = claim_of(record)
    if claim is None or claim.token != token:
        return record
    return change_head(record, claim=claim.model_copy(update={"expires_at": expires_at}))


def give_up_claim(
    record: OrderingRecord, token: str, *, expected_by: int | None = None, parked: bool = False
) -> OrderingRecord:
    """For a message that did not start, or has suspended itself. It costs no attempt."""
    claim = claim_of(record)
    if claim is None or claim.token != token:
        return record
    expected = or_missing(expected_by)
    return change_head(record, claim=MISSING, expected_by=expected, parked=parked or MISSING)


def expect_nothing(record: OrderingRecord, head: Head) -> OrderingRecord:
    """For a head whose event will not come back."""
    if record.head != head:
        return record
    return change_head(record, expected_by=MISSING, parked=MISSING)


def digest_of(envelope: Any) -> str:
    return hashlib.sha256(stringify(envelope["message"]).encode()).hexdigest()[:12]


def ran_another(record: OrderingRecord, sequence: int, digest: str) -> bool:
    """Whether a different message is known to have run under this sequence."""
    return fingerprints_of(record).get(str(sequence), digest) != digest


def ran_this(record: OrderingRecord, sequence: int, digest: str) -> bool:
    """Whether this very message is known to have run. Only then may a copy of it be dropped."""
    return fingerprints_of(record).get(str(sequence)) == digest


def fingerprints_of(record: OrderingRecord) -> dict[str, str]:
    return given(record.fingerprints, dict[str, str]())


def started_another(record: OrderingRecord, sequence: int, digest: str) -> bool:
    """Whether a different message is running, or waits for its retry, under this sequence."""
    head = given(record.head, None)
    return head is not None and head.sequence == sequence and given(head.digest, digest) != digest


def note_fingerprint(record: OrderingRecord, sequence: int, digest: str) -> OrderingRecord:
    marks = {**fingerprints_of(record), str(sequence): digest}
    if len(marks) > MAX_FINGERPRINTS:
        del marks[min(marks, key=int)]
    return record.model_copy(update={"fingerprints": marks})


def succeed(record: OrderingRecord, sequence: int, token: str) -> OrderingRecord:
    """Records the success even if the claim was lost meanwhile: it is a fact either way."""
    ranges: list[list[int]] = []
    for first, last in sorted([*record.ran, [sequence, sequence]]):
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1][1] = max(ranges[-1][1], last)
        else:
            ranges.append([first, last])
    head = MISSING if _may_settle(record, sequence, token) else record.head
    return record.model_copy(update={"ran": ranges[-MAX_RANGES:], "head": head})


def fail(
    record: OrderingRecord,
    sequence: int,
    claim: Claim,
    reason: str,
    *,
    retry_at: int | None,
    expected_by: int | None,
) -> OrderingRecord:
    if record.head is MISSING or not _may_settle(record, sequence, claim.token):
        return record
    return change_head(
        record,
        claim=MISSING,
        failures=max(record.head.failures, claim.attempt + 1),
        error=storable(reason),
        retry_at=or_missing(retry_at),
        expected_by=record.head.expected_by if expected_by is None else expected_by,
    )


def die(record: OrderingRecord, sequence: int, claim: Claim, reason: str) -> OrderingRecord:
    if not _may_settle(record, sequence, claim.token):
        return record
    attempts = claim.attempt + 1
    death = Death.model_construct(sequence=sequence, reason=storable(reason), attempts=attempts)
    deaths = [*record.deaths, death]
    return record.model_copy(update={"deaths": deaths[-MAX_DEATHS:], "head": MISSING})


def change_head(record: OrderingRecord, **members: Any) -> OrderingRecord:
    if record.head is MISSING:
        return record
    return record.model_copy(update={"head": record.head.model_copy(update=members)})


def dismiss_watchdog(record: OrderingRecord) -> OrderingRecord:
    """For the sleeping event that an earlier release left to watch the key."""
    if record.watchdog is MISSING:
        return record
    record = _note_straggler(record, record.watchdog.event_id)
    return record.model_copy(update={"watchdog": MISSING})


def _note_straggler(record: OrderingRecord, event_id: str) -> OrderingRecord:
    others = [other for other in given(record.stragglers, ()) if other != event_id]
    return record.model_copy(update={"stragglers": [*others, event_id][-MAX_STRAGGLERS:]})


def _may_settle(record: OrderingRecord, sequence: int, token: str) -> bool:
    if record.head is MISSING or record.head.sequence != sequence:
        return False
    return record.head.claim is MISSING or record.head.claim.token == token

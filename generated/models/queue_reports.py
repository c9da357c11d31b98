# Written by `fedify-netlify generate` from schemas/queue_reports.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import AwareDatetime, Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class GapReport(Model):
    """
    Sequences that `gap_timeout` released, from `first` to `last`.
    """

    key: StrictStr
    first: StrictInt
    last: StrictInt
    due_at: AwareDatetime
    released_at: AwareDatetime


class KeyReport(Model):
    """
    An ordering key with unfinished messages.
    """

    queue: StrictStr
    key: StrictStr
    sequence: StrictInt
    cause: Literal[
        'running',
        'retrying',
        'queued',
        'parked',
        'dead-letter',
        'throttled',
        'never-arrived',
        'unreadable',
    ]
    behind: StrictInt
    event_id: StrictStr | None
    due_at: AwareDatetime | None
    error: StrictStr | None
    dead_sequences: list[StrictInt]
    stuck: StrictBool
    remedy: StrictStr | None
    times_out: StrictBool
    why: Annotated[
        StrictStr | MISSING,
        Field(description="Among an outcome's refused and unconfirmed items only."),
    ] = MISSING


class LetterReport(Model):
    """
    `dead-letters list` prints an array of these.
    """

    id: StrictStr
    queue: StrictStr
    died_at: AwareDatetime
    attempts: StrictInt
    reason: StrictStr | None
    ordering_key: StrictStr | None
    sequence: StrictInt | None
    released: StrictBool | None
    function: StrictStr | None
    subject: StrictStr


class FullLetterReport(LetterReport):
    """
    `dead-letters show` prints an array of these.
    """

    payload: Annotated[
        Any | MISSING,
        Field(
            description="A task's payload, decoded and redacted likewise. Absent for other messages."
        ),
    ] = MISSING
    data: Annotated[Any, Field(description='Private keys are redacted, unless --reveal is given.')]


class LetterName(Model):
    """
    A dead letter in an outcome.
    """

    id: StrictStr
    queue: StrictStr
    why: Annotated[
        StrictStr | MISSING,
        Field(description="Among an outcome's refused and unconfirmed items only."),
    ] = MISSING


OutcomeItem = TypeAliasType("OutcomeItem", LetterName | KeyReport)


class OutcomeReport(Model):
    """
    What `dead-letters retry`, `dead-letters delete` and `ordering repair` print.
    """

    done: list[OutcomeItem]
    refused: list[OutcomeItem]
    unconfirmed: list[OutcomeItem]
    untouched: list[OutcomeItem]
    error: StrictStr | None


class SkipReport(Model):
    """
    What `ordering skip` prints.
    """

    queue: StrictStr
    key: StrictStr
    skipped: list[StrictInt]


class QueueReport(Model):
    """
    One queue of a status.
    """

    name: StrictStr
    counts: dict[str, StrictInt]
    oldest_at: AwareDatetime | None
    keys: list[KeyReport]
    unread_keys: StrictInt
    ordered_without_store: StrictBool
    released_gaps: list[GapReport]
    throttled: dict[str, StrictInt]


class StatusReport(Model):
    """
    What `status` prints.
    """

    read_at: AwareDatetime
    queues: list[QueueReport]
    other_events: dict[str, StrictInt]
    backlog: StrictInt
    backlog_limit: StrictInt
    problems: list[StrictStr]


QueueCommandOutput = TypeAliasType(
    "QueueCommandOutput",
    Annotated[
        StatusReport | list[FullLetterReport] | list[LetterReport] | OutcomeReport | SkipReport,
        Field(
            description='The --json of `status`, `dead-letters` and `ordering`. Times are UTC, with milliseconds.',
            title='QueueCommandOutput',
        ),
    ],
)

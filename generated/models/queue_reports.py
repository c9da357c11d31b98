# Written by `fedify-netlify generate` from schemas/queue_reports.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Hashable, Model
from pydantic import AwareDatetime, Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class ReleasedGap(Model):
    """
    Sequences that `gap_timeout` released, from `first` to `last`.
    """

    key: StrictStr
    first: StrictInt
    last: StrictInt
    due_at: AwareDatetime
    released_at: AwareDatetime


class Stretch(Model):
    """
    Sequences in a row that have one fate.
    """

    first: StrictInt
    last: StrictInt
    fate: Literal['waiting', 'missing', 'dead', 'released']


class WaitingKey(Hashable):
    """
    An ordering key with unfinished messages. `cause` is the state of the first, `sequence`.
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
    behind: Annotated[StrictInt, Field(description='Unfinished sequences after it.')] = 0
    event_id: StrictStr | None = None
    due_at: AwareDatetime | None = None
    error: StrictStr | None = None
    dead_sequences: Annotated[
        list[StrictInt], Field(description='Those that are provably dead, and not yet released.')
    ] = []
    stuck: Annotated[StrictBool, Field(description='Whether the key needs an operator.')] = False
    remedy: StrictStr | None = None
    times_out: Annotated[
        StrictBool,
        Field(
            description='Whether `gap_timeout` releases what it waits for, so that it needs no operator.'
        ),
    ] = False
    repairable: Annotated[StrictBool, Field(description='Whether `ordering repair` mends it.')] = (
        False
    )
    stretches: Annotated[
        list[Stretch],
        Field(description='From `sequence` on, and 20 at most.', validate_default=True),
    ] = []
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


OutcomeItem = TypeAliasType("OutcomeItem", LetterName | WaitingKey)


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


class QueueStatus(Model):
    """
    One queue of a status.
    """

    name: StrictStr
    counts: Annotated[
        dict[str, StrictInt],
        Field(
            description='By state. Of a Cloudflare queue, only the dead letters that it keeps are known.'
        ),
    ]
    oldest_at: Annotated[
        AwareDatetime | None,
        Field(description='When the oldest event that is not a dead letter was sent.'),
    ] = None
    keys: Annotated[list[WaitingKey], Field(validate_default=True)] = []
    unread_keys: Annotated[
        StrictInt,
        Field(
            description='Ordering keys with no stored event or parked message, whose state was not read.'
        ),
    ] = 0
    ordered_without_store: Annotated[
        StrictBool,
        Field(
            description='Its events have ordering keys, but the YAML names no ordering store that knows them.'
        ),
    ] = False
    released_gaps: Annotated[
        list[ReleasedGap],
        Field(
            description='Those of the last 7 days, newest first, and 200 at most.',
            validate_default=True,
        ),
    ] = []
    throttled: Annotated[
        dict[str, StrictInt],
        Field(
            description='How many runs of each task are parked for its rate or concurrency. They have no event.'
        ),
    ] = {}
    due: Annotated[
        StrictInt,
        Field(
            description='The events that run, or should by now. Those that sleep until later are left out.'
        ),
    ] = 0
    note: Annotated[
        StrictStr | None, Field(description='Where to find what `counts` cannot tell.')
    ] = None


class Status(Model):
    """
    What `status` prints.
    """

    read_at: AwareDatetime
    queues: list[QueueStatus]
    other_events: Annotated[
        dict[str, StrictInt],
        Field(description='How many events there are of each name that the YAML does not declare.'),
    ] = {}
    backlog: Annotated[
        StrictInt,
        Field(description='The most events, of the whole site, that fall due within one minute.'),
    ] = 0
    backlog_limit: StrictInt = 0
    problems: Annotated[
        list[StrictStr], Field(description='A sentence for each thing that needs an operator.')
    ] = []

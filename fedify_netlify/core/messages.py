"""The members that all of Fedify's messages share, written and read."""

import uuid
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from fedify_netlify.core.durations import instant_text
from fedify_netlify.core.jsontext import RawJson, stringify
from fedify_netlify.core.kv import instant_of
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import explain, or_missing
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models.envelope import Envelope, OpaqueMessage
from fedify_netlify.text.secrets import guarded

M = TypeVar("M", bound=Model)

MESSAGE_TYPES: tuple[str, ...] = get_args(OpaqueMessage.model_fields["type"].annotation)
CHUNK_TASK = "ctx.map"
"""The task of a job that runs several of a map's children."""
CHUNK = "chunk"
"""The member of its message that holds them."""
TOLD = "failureTold"
"""The member of a child's message which says that its chunk has called the failure hook."""
PARENT = "parentJob"
"""The member of a task's message that holds the id of the job which started it."""
DEBOUNCED = "debounced"
"""The member of a task's message that names the burst which its producer began with it."""
WAKE_AT = "wakeAt"

# Fedify runs a message without these, so a lean producer may leave them out.
_BOOKKEEPING = {
    "id": "",
    "started": "1970-01-01T00:00:00Z",
    "attempt": 0,
    "traceContext": {},
    "headers": {},
    "sharedInbox": False,
    "identifier": None,
    "activityType": "",
}


def new_id() -> str:
    return str(uuid.uuid4())


def first_attempt(runtime: Runtime) -> dict[str, Any]:
    return {"started": instant_text(instant_of(runtime.now_ms())), "attempt": 0}


def write_message(model: type[Model], **members: Any) -> dict[str, Any]:
    """A message as a mapping that is safe to print."""
    return guarded(model.model_construct(**members).model_dump(by_alias=True, warnings=False))


def envelope_text(message_text: str, ordering_key: str | None, sequence: int | None) -> str:
    envelope = Envelope.model_construct(
        message=RawJson(message_text),
        ordering_key=or_missing(ordering_key),
        ordering_sequence=or_missing(sequence),
    )
    return stringify(envelope.model_dump(by_alias=True, warnings=False))


def read_message(model: type[M], message: Mapping[str, Any]) -> M:
    try:
        return model.from_wire({**_defaults(model), **message})
    except ValidationError as error:
        cause = explain(error)
    # Outside the handler above, so that the error which holds the keys is not its context.
    raise DoNotRetry(f"The {message['type']} message is malformed: {cause}.")


def wake_up_of(message: Mapping[str, Any]) -> int:
    """What tells a job's wake-up from its others. It is 0 for the job's own event."""
    name = message.get(WAKE_AT)
    return name if isinstance(name, int) and message.get("type") == "task" else 0


def subject_of(message: object) -> str:
    """Its type, with its task's name or its activity's type. Empty if it has none of them."""
    members = message if isinstance(message, Mapping) else {}
    activity = members.get("activity")
    kind = activity.get("type") if isinstance(activity, Mapping) else None
    words = [members.get("type"), members.get("taskName", kind)]
    return " ".join(word[:80] for word in words if isinstance(word, str))


@cache
def _defaults(model: type[Model]) -> dict[str, Any]:
    names = {field.alias or name for name, field in model.model_fields.items()}
    return {name: value for name, value in _BOOKKEEPING.items() if name in names}

"""Reads the envelope that an event's data is."""

from collections.abc import Mapping

from pydantic import ValidationError

from fedify_netlify.core.events import Position as Position
from fedify_netlify.core.wire import explain, given
from fedify_netlify.generated.models.envelope import Envelope

_ORDERING_FIELDS = ("ordering_key", "ordering_sequence")
ORDERING_MEMBERS = tuple(str(Envelope.model_fields[name].alias) for name in _ORDERING_FIELDS)


def read_envelope(data: object) -> tuple[Position | None, str | None]:
    """Its place in its ordering key, and what is wrong with it.

    The first is read on its own, so that a malformed message still frees its sequence.
    """
    if not isinstance(data, Mapping):
        return None, "malformed envelope: the event's data is not an object"
    position = None
    try:
        ordering = Envelope.from_wire({**data, "message": {"type": "task"}})
        key, sequence = given(ordering.ordering_key, None), given(ordering.ordering_sequence, None)
        if (key is None) != (sequence is None):
            return None, "malformed envelope: {} and {} go together".format(*ORDERING_MEMBERS)
        position = Position(key, sequence) if key and sequence else None
        Envelope.from_wire(data)
    except ValidationError as error:
        return position, f"malformed envelope: {explain(error)}"
    return position, None


def position_of(data: object) -> Position | None:
    return read_envelope(data)[0]


def message_of(data: object) -> object:
    return data.get("message") if isinstance(data, Mapping) else None


def without_position(data: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in data.items() if name not in ORDERING_MEMBERS}

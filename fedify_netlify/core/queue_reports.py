"""What an operator is told about queues, whatever their back end."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fedify_netlify.core.secrets import REDACTED, redacted, scrub

_NAMES_A_KEY = re.compile(r'"(privateKey|kty)\\*"')


@dataclass(frozen=True)
class DeadLetter:
    """An event that was given up. `data` may hold private keys: show `redacted_data()`."""

    id: str
    queue: str
    died_at: datetime
    attempts: int
    reason: str | None = None
    """Python consumers record one, unless they are killed."""
    ordering_key: str | None = None
    sequence: int | None = None
    released: bool | None = None
    """Whether its key has gone on without it. None if it has no sequence, or that is unknown."""
    function: str | None = None
    data: Any = field(default=None, repr=False, compare=False)
    _copies: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    _message: Any = field(default=None, repr=False, compare=False)

    @property
    def subject(self) -> str:
        """The message's type, with its task's name or its activity's type."""
        message = self._message if isinstance(self._message, Mapping) else {}
        activity = message.get("activity")
        kind = activity.get("type") if isinstance(activity, Mapping) else None
        words = [message.get("type"), message.get("taskName", kind)]
        return " ".join(word[:80] for word in words if isinstance(word, str)) or "malformed"

    def redacted_data(self) -> Any:
        # Text in place of an envelope may hold a key in any encoding.
        if isinstance(self.data, str):
            return REDACTED
        return _without_key_text(redacted(self.data), self._message)


def _without_key_text(value: Any, message: Any) -> Any:
    """A key may also stand inside a string: in a task's data, or a message encoded twice."""
    if isinstance(value, dict):
        return {name: _without_key_text(member, message) for name, member in value.items()}
    if isinstance(value, list):
        return [_without_key_text(item, message) for item in value]
    if not isinstance(value, str):
        return value
    return REDACTED if _NAMES_A_KEY.search(value) else scrub(value, message)

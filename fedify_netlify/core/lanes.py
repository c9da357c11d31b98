"""What a consumer needs of a queue to run some of a key's messages itself, and enqueue the rest."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol


class Lanes(Protocol):
    """A lane is the messages of one ordering key."""

    async def backlogs(self, keys: Collection[str]) -> dict[str, int]:
        """How many messages are unfinished, whoever enqueued them, for each key that has any."""

    async def append(
        self,
        key: str,
        messages: Sequence[Mapping[str, Any]],
        *,
        owner: str,
        delay: timedelta | None = None,
    ) -> None:
        """Enqueues so that a failure or a kill leaves no gap once anyone appends to the key again.

        Appends of one `owner` to one key never run at once.
        """

"""A request to a back end, in a form that costs less to make than httpx's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True, slots=True, repr=False)
class Outgoing:
    method: str
    origin: httpx.URL
    # The path and query, escaped.
    target: bytes
    headers: Mapping[str, str]
    content: bytes | None
    timeout: Mapping[str, float]

    def for_httpx(self) -> httpx.Request:
        import httpx

        return httpx.Request(
            self.method,
            self.origin.copy_with(raw_path=self.target),
            headers=self.headers,
            content=self.content,
            extensions={"timeout": self.timeout},
        )


class TakesOutgoing(ABC):
    """A transport that is spared the making of httpx's request."""

    @abstractmethod
    async def send(self, outgoing: Outgoing) -> httpx.Response:
        """With its body read."""

    @abstractmethod
    async def aclose(self) -> None: ...

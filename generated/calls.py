# Written by `fedify-netlify generate`. Do not edit.
"""What the generated clients share. Hosts, credentials and retries belong to their `send`."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import quote

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class HttpCall:
    """One operation, ready to send. `path` is already escaped."""

    operation: str
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    json: Any = None


class Answer(Protocol):
    """What `send` gives. Header names are in lower case."""

    @property
    def status(self) -> int: ...
    @property
    def is_success(self) -> bool: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    @property
    def body(self) -> bytes: ...
    def parts(self) -> AsyncGenerator[bytes]: ...


Send = Callable[[HttpCall], Awaitable[Answer]]


@dataclass(frozen=True, repr=False)
class Reply(Generic[T]):
    """An answer of any status. `parse` reads the body of a successful one."""

    response: Answer
    _read: Callable[[Any], T] | None = None

    def parse(self) -> T:
        if self._read is None:
            raise TypeError("This operation has no JSON answer.")
        # pydantic's own parser refuses lone surrogates, which JavaScript writes.
        return self._read(json.loads(self.response.body))


def segment(value: str, unescaped: str = "") -> str:
    escaped = quote(value, safe=unescaped)
    if {".", ".."} & set(escaped.split("/")):
        raise ValueError(f"{value!r} cannot be part of a URL: servers resolve '.' and '..'.")
    return escaped


def present(values: Mapping[str, str | int | bool | None]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }

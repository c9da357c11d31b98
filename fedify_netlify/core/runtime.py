"""What a host provides to the objects that run in it."""

import os
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from fedify_netlify.errors import MissingCredentialsError

if TYPE_CHECKING:
    from httpx import AsyncBaseTransport

# A value, or a function that gives it at the time of use.
Setting = str | Callable[[], str]
# Set by the local platform. It outranks a real site's address and keys, wherever they are given.
LOCAL_URL_VARIABLE = "FEDIFY_NETLIFY_LOCAL_URL"
# So do these, since code that loads .env may put a real site's back under the usual names.
LOCAL_KEY_VARIABLE = "FEDIFY_NETLIFY_LOCAL_KEY"
LOCAL_BLOBS_VARIABLE = "FEDIFY_NETLIFY_LOCAL_BLOBS"
# The hosts of a real site's databases, which no store may then reach.
LIVE_DATABASES_VARIABLE = "FEDIFY_NETLIFY_LIVE_DATABASES"

# Set by `dev`: a file that says how many milliseconds its clock is ahead.
LOCAL_CLOCK_VARIABLE = "FEDIFY_NETLIFY_LOCAL_CLOCK"
# A request to the local platform says as much of its sender's clock.
LOCAL_CLOCK_HEADER = "x-clock-ahead"

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the epoch."""

    async def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        # A command that only reads the YAML would spend a tenth of its time on this import.
        import asyncio

        await asyncio.sleep(seconds)


class _DevClock(SystemClock):
    """For a command that runs against `dev`, or what it stored would be overdue at once."""

    def __init__(self, path: str) -> None:
        self._path = path

    def now(self) -> float:
        try:
            with open(self._path, "rb") as file:
                return time.time() + int(file.read()) / 1000
        except (OSError, ValueError):
            return time.time()


class Runtime:
    """The clock, environment and transport that an object uses.

    What is left out here is looked up in the process's defaults at each use.
    """

    def __init__(
        self,
        *,
        clock: Clock | None = None,
        environ: Mapping[str, str] | None = None,
        transport: "AsyncBaseTransport | None" = None,
        site: Any = None,
        middleware: Sequence[Any] = (),
        stand_ins: Mapping[str, Any] | None = None,
        timer: Callable[[int], Awaitable[None]] | None = None,
    ) -> None:
        self._timer = timer
        self._middleware = middleware
        self._stand_ins = stand_ins
        self._site = site
        self._clock = clock
        self._environ = environ
        self._transport = transport

    @property
    def clock(self) -> Clock:
        if clock := self._clock or _defaults[-1]._clock:
            return clock
        path = self.environ.get(LOCAL_CLOCK_VARIABLE)
        return _DevClock(path) if path else _SYSTEM_CLOCK

    @property
    def environ(self) -> Mapping[str, str]:
        for environ in (self._environ, _defaults[-1]._environ):
            if environ is not None:
                return environ
        return os.environ

    @property
    def transport(self) -> "AsyncBaseTransport | None":
        return self._transport or _defaults[-1]._transport

    @property
    def site(self) -> Any:
        """What `load()` goes by in a host that has no YAML file to read: a packed function."""
        site = self._site or _defaults[-1]._site
        return site() if callable(site) else site

    @property
    def middleware(self) -> Sequence[Any]:
        """What a host runs around each attempt at a message: see invocation/attempts.py."""
        return self._middleware or _defaults[-1]._middleware

    @property
    def stand_ins(self) -> Mapping[str, Any]:
        """By host, the transports that answer in place of other servers: the test kit's."""
        return self._stand_ins or _defaults[-1]._stand_ins or {}

    def now_ms(self) -> int:
        return int(self.clock.now() * 1000)

    async def sleep_until(self, time_ms: int) -> None:
        """Waits for a set time. A host whose clock can skip ahead gives a `timer` for this."""
        if (left := time_ms - self.now_ms()) > 0:
            timer = self._timer or (None if self._clock else _defaults[-1]._timer)
            await (timer(time_ms) if timer else self.clock.sleep(left / 1000))

    async def back_off(self, failures: int, *, first: float, longest: float) -> None:
        """Sleeps longer after each failure, at random so that rivals drift apart."""
        ceiling = min(longest, first * 2 ** min(failures - 1, 30))
        await self.clock.sleep(random.uniform(ceiling / 4, ceiling))

    def require(self, variable: str, purpose: str) -> str:
        if value := self.environ.get(variable, "").strip():
            return value
        raise MissingCredentialsError(f"Set {variable}: {purpose}.")

    def expand(self, template: str) -> str:
        """Fills in `${NAME}` and `${NAME:-default}`."""

        def fill(match: re.Match[str]) -> str:
            if match[2] is not None:
                return self.environ.get(match[1], "").strip() or match[2]
            return self.require(match[1], "the configuration refers to it")

        return _VARIABLE.sub(fill, template)


def resolve(setting: Setting | None) -> str | None:
    return setting() if callable(setting) else setting


def split_template(template: str) -> list[str | tuple[str, str | None]]:
    """An address as its literal text and its (variable, default) pairs, in order."""
    pieces = _VARIABLE.split(template)
    parts: list[str | tuple[str, str | None]] = [pieces[0]]
    for index in range(1, len(pieces), 3):
        parts += [(pieces[index], pieces[index + 1]), pieces[index + 2]]
    return [part for part in parts if part]


@contextmanager
def default_runtime(runtime: Runtime) -> Iterator[None]:
    """Sets the process's defaults, so that a host reaches objects that the user's code made."""
    _defaults.append(runtime)
    try:
        yield
    finally:
        _defaults.remove(runtime)


_SYSTEM_CLOCK = SystemClock()
_defaults = [Runtime()]

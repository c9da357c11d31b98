"""A typed entry of a store, changed by compare-and-set.

There is one rule for a write whose answer is lost: the transition is applied again, to whatever is
there now. So every transition must be harmless when it is applied twice.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Generic, TypeVar

from fedify_netlify.core.jsontext import RawJson, json_equal, parse, stringify
from fedify_netlify.core.kv import ABSENT, MAX_UPDATE_TRIES, CasKvStore, KvKey
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import read_stored
from fedify_netlify.errors import (
    AuthenticationError,
    ContentionError,
    OutcomeUnknownError,
    ServiceError,
)
from fedify_netlify.generated.base import Model

M = TypeVar("M", bound=Model)
T = TypeVar("T")

_TRIES = 10


class _Unchanged(Exception):
    pass


async def persist(
    request: Callable[[], Awaitable[T]], runtime: Runtime, *, outlasts_outage: bool = False
) -> T:
    """Repeats a request whose answer was lost.

    `outlasts_outage` is for what a run has done, which would be done again if it were not stored.
    """
    for failures in range(1, _TRIES):
        try:
            return await request()
        except OutcomeUnknownError:
            if failures > 1:
                await runtime.back_off(failures, first=0.05, longest=2)
        except (ServiceError, ContentionError) as error:
            if not outlasts_outage or isinstance(error, AuthenticationError):
                raise
            await runtime.back_off(failures, first=0.5, longest=10)
    return await request()


class Record(Generic[M]):
    """One that many processes write, so each change starts from what the store holds."""

    def __init__(
        self,
        kv: CasKvStore,
        key: KvKey,
        runtime: Runtime,
        initial: M,
        what: str,
        ttl: timedelta | None = None,
    ) -> None:
        self.key = key
        self._kv, self._runtime = kv.strong(), runtime
        self._initial, self._what, self._ttl = initial, what, ttl

    async def read(self) -> M:
        return self.decode(await self._kv.get(self.key, ABSENT))

    def decode(self, stored: Any) -> M:
        if stored is ABSENT:
            return self._initial
        return read_stored(type(self._initial), stored, self._what)

    async def change(self, transition: Callable[[M], M], *, outlasts_outage: bool = False) -> M:
        once = partial(self.change_once, transition)
        return await persist(once, self._runtime, outlasts_outage=outlasts_outage)

    async def change_once(self, transition: Callable[[M], M]) -> M:
        """For a transition that counts, and so cannot be repeated. Raises OutcomeUnknownError."""
        after: M

        def apply(stored: Any) -> Any:
            nonlocal after
            before = self.decode(stored)
            after = transition(before)
            if after is before or after == before:
                raise _Unchanged
            return after.to_wire()

        with suppress(_Unchanged):
            await self._kv.update(self.key, apply, default=ABSENT, ttl=self._ttl)
        return after


class SeenRecord(Generic[T]):
    """One that has a single writer at a time. A change starts from what this object last saw, and
    so takes one request. None stands for no entry."""

    def __init__(self, kv: CasKvStore, key: KvKey, runtime: Runtime) -> None:
        self.key = key
        self.record: T | None = None
        self.outlasts_outage = False
        self.text: RawJson | None = None
        """The entry as it is stored."""
        self._attempted: RawJson | None = None
        self._kv, self._runtime = kv.strong(), runtime

    async def read(self) -> T | None:
        return await self._read()

    async def _read(self) -> T | None:
        stored = await self.persist(partial(self._kv.get, self.key, ABSENT))
        self.record = None if stored is ABSENT else self.decode(stored)
        self.text = None if stored is ABSENT else RawJson(stringify(stored))
        return self.record

    async def change(self, transition: Callable[[T | None], T | None]) -> T | None:
        for rounds in range(MAX_UPDATE_TRIES):
            after = transition(self.record)
            if after is self.record or await self.persist(partial(self.swap, after)):
                return self.record
            attempted = self._attempted
            if rounds > 1:
                await self._runtime.back_off(rounds, first=0.01, longest=1)
            await self._read()
            if attempted and self.text and json_equal(parse(self.text.text), parse(attempted.text)):
                # The write had gone through, and only its answer was lost.
                return self.record
        raise ContentionError(f"Others kept changing {list(self.key)!r}. Try again.")

    async def swap(self, after: T | None) -> bool:
        """False if another writer came first."""
        text = None if after is None else RawJson(stringify(self.encode(after)))
        self._attempted = text
        ttl = None if after is None else self.lifetime(after)
        if is_swapped := await self._kv.cas(self.key, self.text or ABSENT, text or ABSENT, ttl=ttl):
            self.record, self.text = after, text
        return is_swapped

    async def persist(self, request: Callable[[], Awaitable[Any]]) -> Any:
        return await persist(request, self._runtime, outlasts_outage=self.outlasts_outage)

    def decode(self, stored: Any) -> T:
        raise NotImplementedError

    def encode(self, record: T) -> object:
        return record

    def lifetime(self, record: T) -> timedelta | None:
        return None

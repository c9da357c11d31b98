"""A client for the Async Workloads router."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self, TypeVar

from fedify_netlify.backends.netlify import limits
from fedify_netlify.core.durations import Duration, milliseconds
from fedify_netlify.core.events import current_event
from fedify_netlify.core.jsontext import RawJson, stringify
from fedify_netlify.core.previews import preview_url
from fedify_netlify.core.queue import checked_delay
from fedify_netlify.core.runtime import (
    LOCAL_CLOCK_HEADER,
    LOCAL_KEY_VARIABLE,
    LOCAL_URL_VARIABLE,
    Runtime,
    Setting,
    resolve,
)
from fedify_netlify.core.wire import or_missing
from fedify_netlify.errors import (
    EventChainError,
    FedifyNetlifyError,
    MissingCredentialsError,
    PayloadTooLargeError,
    ServiceError,
)
from fedify_netlify.generated.calls import Answer, HttpCall, Reply
from fedify_netlify.generated.clients.async_workloads import AsyncWorkloadsApi
from fedify_netlify.generated.models.event import RouterEvent
from fedify_netlify.http.client import Http
from fedify_netlify.http.outgoing import fits_a_header, origin_of
from fedify_netlify.http.retries import Doubt, Retrier, TransientError, is_transient

T = TypeVar("T")

_KEY_VARIABLE = re.compile(r"AWL_API_KEY_P([0-9]+)")
_OFFLINE = "or run under `fedify-netlify dev -- COMMAND` to work offline"
_LOOP_DETECTED = 508
_LOGIN = re.compile(r"^https://app\.netlify\.com/")
PRIVATE_SITE = (
    "the site is private or has a password, and turns callers away before the router. Make its "
    "production deploys public, since Netlify's own functions call each other at that address. "
    "If they are public already, check AWL_API_KEY"
)
WRONG_KEY = "check that AWL_API_KEY is the site's key"
NO_ROUTER = (
    "the site has no Async Workloads router. Check its address, that the extension is installed, "
    "and that the last build had AWL_API_KEY and a functions folder"
)

SendStatus = Literal["succeeded", "refused", "unknown"]


@dataclass(frozen=True)
class SendResult:
    """A refused event will never run. An unknown one may."""

    event_id: str
    send_status: SendStatus
    reason: str | None = None


class Submission(NamedTuple):
    status: SendStatus
    reason: str | None = None
    cause: Exception | None = None


@dataclass(frozen=True, repr=False)
class Dispatch:
    """Everything about events but their data, checked before anything is reserved for them."""

    event_name: str
    base_url: str
    event_chain: Sequence[str]
    delay_until: int | None
    priority: int | None

    def event(self, data: Any, event_id: str | None = None) -> RouterEvent:
        return RouterEvent.model_construct(
            event_id=event_id or str(uuid.uuid4()),
            event_name=self.event_name,
            data=data,
            base_url=self.base_url,
            event_chain=list(self.event_chain),
            delay_until=or_missing(self.delay_until),
            priority=or_missing(self.priority),
        )


class AsyncWorkloadsClient:
    """The site is `base_url` or URL, and the key `api_key` or AWL_API_KEY, read at each use."""

    def __init__(
        self,
        *,
        base_url: Setting | None = None,
        api_key: Setting | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self.runtime = runtime or Runtime()
        self._base_url = base_url
        self._api_key = api_key
        self._http = Http(self.runtime)
        self._retrier = Retrier(self.runtime)

    async def send(
        self,
        event_name: str,
        data: Any = None,
        *,
        delay: Duration | None = None,
        priority: int | None = None,
    ) -> SendResult:
        """Sends any event. Check `send_status`: a failure to send does not raise."""
        text = stringify(data)
        check_event_size(len(text.encode()), limits.MAX_EVENT_BYTES)
        event = self.prepare(event_name, delay=delay, priority=priority).event(RawJson(text))
        status, reason, _ = await self.deliver([event])
        return SendResult(event.event_id, status, reason)

    def prepare(
        self,
        event_name: str,
        *,
        delay: Duration | None = None,
        priority: int | None = None,
        event_chain: Sequence[str] | None = None,
    ) -> Dispatch:
        """Raises whatever would stop a send before its first request."""
        check_event_name(event_name)
        check_priority(priority)
        wait = checked_delay(delay)
        if wait >= limits.MAX_DELAY:
            raise ValueError("Netlify delays an event by less than a year.")
        base_url = self.origin()
        self._key()
        return Dispatch(
            event_name,
            base_url,
            event_chain or _extended_chain(event_name, wait),
            self.runtime.now_ms() + milliseconds(wait) if wait else None,
            priority,
        )

    async def deliver(self, events: list[RouterEvent]) -> Submission:
        """Sends one request until it is acknowledged, under the same event ids every time."""
        # The router ignores this list, and a name for each event could overflow the URL.
        names = stringify(list(dict.fromkeys(event.event_name for event in events)))
        doubt = Doubt()
        try:
            reply = await self.ask(
                lambda api: api.send_events(events=names, client_context="awl-client", body=events),
                doubt,
            )
            if reply.response.is_success and reply.response.headers.get("x-awl-ack") == "ack":
                return Submission("succeeded")
            status = reply.response.status
            cause: Exception = ServiceError(explain_refusal(reply.response), status=status)
        except FedifyNetlifyError as error:
            cause = error
        return Submission("unknown" if doubt else "refused", str(cause).removesuffix("."), cause)

    async def ask(
        self,
        operation: Callable[[AsyncWorkloadsApi], Awaitable[Reply[T]]],
        doubt: Doubt,
        *,
        repeatable: bool = True,
    ) -> Reply[T]:
        """Tries an operation until its answer is final. Raises ServiceError if none is."""

        async def once() -> Reply[T]:
            reply = await operation(self.api)
            self._retrier.notice(reply.response)
            status = reply.response.status
            if is_transient(status) and status != _LOOP_DETECTED:
                raise TransientError(
                    explain_refusal(reply.response), status, in_doubt=status >= 500
                )
            return reply

        return await self._retrier.run(once, doubt, repeatable=repeatable)

    @property
    def api(self) -> AsyncWorkloadsApi:
        """The generated client, with this client's address and key. It retries nothing."""
        return AsyncWorkloadsApi(self._send)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _send(self, call: HttpCall) -> Answer:
        headers = {"authorization": f"Bearer {self._key()}"}
        if self.runtime.environ.get(LOCAL_URL_VARIABLE):
            ahead = self.runtime.clock.now() - time.time()
            headers[LOCAL_CLOCK_HEADER] = str(round(ahead * 1000))
        return await self._http.call(self.origin(), call, headers)

    def origin(self) -> str:
        purpose = f"the address of the Netlify site, {_OFFLINE}"
        url = self.runtime.environ.get(LOCAL_URL_VARIABLE) or resolve(self._base_url)
        return _site_origin(
            url or preview_url(self.runtime) or self.runtime.require("URL", purpose)
        )

    def _key(self) -> str:
        environ = self.runtime.environ
        if key := environ.get(LOCAL_KEY_VARIABLE) or resolve(self._api_key):
            return _checked_key(key.strip(), "api_key")
        # During a rotation, the key with the highest number is the current one.
        numbered = [
            (int(match[1]), name)
            for name in environ
            if (match := _KEY_VARIABLE.fullmatch(name)) and environ[name]
        ]
        variable = max(numbered)[1] if numbered else "AWL_API_KEY"
        key = self.runtime.require(variable, f"the site's Async Workloads key, {_OFFLINE}")
        return _checked_key(key, variable)


def check_event_name(event_name: str) -> None:
    if not isinstance(event_name, str):
        raise TypeError("An event name is a string.")
    if not event_name.strip() or max(event_name) > "\xff":
        raise ValueError(
            f"Netlify cannot store the event name {event_name!r}: it must be Latin-1, not blank."
        )


def check_priority(priority: int | None) -> None:
    if priority is None:
        return
    if not isinstance(priority, int) or isinstance(priority, bool):
        raise TypeError("priority is an integer.")
    if abs(priority) > limits.MAX_PRIORITY:
        raise ValueError(f"priority is from -50 to 50, not {priority}.")


def check_event_size(size: int, limit: int) -> None:
    if size > limit:
        raise PayloadTooLargeError(
            f"The event takes {size:,} bytes, and Netlify allows {limit:,}. Keep the bulk in a "
            "store, and send its key."
        )


def explain_refusal(response: Answer) -> str:
    status = response.status
    said = response.headers.get("x-awl-reason")
    # The router gives a reason with each refusal, so one without it comes from in front of it.
    is_login = 300 <= status < 400 and _LOGIN.search(response.headers.get("location", ""))
    if is_login or (status in (401, 403) and not said):
        advice = PRIVATE_SITE
    elif status in (401, 403):
        advice = WRONG_KEY
    elif status == _LOOP_DETECTED:
        advice = "Netlify suspects a loop, so send it with a delay"
    elif is_transient(status):
        advice = "try again later"
    elif 300 <= status < 400:
        advice = "the site's address must be the final one, not one that redirects"
    elif not said and (status in (404, 405) or "html" in response.headers.get("content-type", "")):
        advice = NO_ROUTER
    else:
        advice = "check the site's address, and that a workload function is deployed there"
    answer = f"{status} without an acknowledgement" if response.is_success else str(status)
    return f"the router answered {answer}{f' ({said})' if said else ''}: {advice}"


def _checked_key(key: str, name: str) -> str:
    if not key or not fits_a_header(key):
        raise MissingCredentialsError(f"{name} has stray characters in it. Set it again.")
    return key


@lru_cache(maxsize=16)
def _site_origin(url: str) -> str:
    return origin_of(url, "The site's address (URL, or site.url)")


def _extended_chain(event_name: str, delay: timedelta) -> list[str]:
    """Only depth counts. A delayed event starts afresh, so recurring work can go on for ever."""
    parent = current_event.get()
    if parent is None or delay > limits.IMMEDIATE_DELAY:
        return [event_name]
    chain = [*(parent.event_chain or [parent.event_name]), event_name]
    if len(chain) >= limits.EVENT_CHAIN_LIMIT:
        raise EventChainError(
            f"{len(chain) - 1} events in a row have each enqueued the next without delay, which "
            "looks like an endless loop. If it is meant to recur, enqueue it with a delay."
        )
    return chain

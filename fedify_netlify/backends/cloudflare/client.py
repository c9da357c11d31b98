"""Reaches Cloudflare's REST API or the exported proxy Worker: credentials, pace and retries."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from fedify_netlify.backends.cloudflare.rate_limit import DEFAULT_LIMIT, WINDOW_SECONDS, allowance
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.runtime import Runtime, Setting, resolve
from fedify_netlify.core.wire import explain, given
from fedify_netlify.errors import (
    AuthenticationError,
    OutcomeUnknownError,
    ServiceError,
    StoredFormatError,
)
from fedify_netlify.generated.calls import Answer, HttpCall, Reply
from fedify_netlify.generated.models.cloudflare import CloudflareAnswer
from fedify_netlify.http.client import Http
from fedify_netlify.http.outgoing import origin_of
from fedify_netlify.http.retries import (
    MAX_TRIES,
    Doubt,
    GaveUpError,
    Retrier,
    TransientError,
    is_transient,
    retry_after,
)
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.redaction import REDACTED

logger = get_logger()

T = TypeVar("T")

API_URL = "https://api.cloudflare.com/client/v4"
API_URL_VARIABLE = "CLOUDFLARE_API_BASE_URL"
ACCOUNT_VARIABLE = "CLOUDFLARE_ACCOUNT_ID"
TOKEN_VARIABLE = "CLOUDFLARE_API_TOKEN"
PROXY_TOKEN_VARIABLE = "CLOUDFLARE_PROXY_TOKEN"
# The proxy's error code for an operation that no binding offers, such as pulling.
ONLY_ON_REST_API = 90001

_BAD_TOKEN = 10000
# D1 gives a batch 30 s.
_TIMEOUT_SECONDS = 40
# D1 reports its own faults, such as a reset, with the status of an SQL error or of a rate limit.
_D1_CODES = {7429, 7500}
# The D1 errors that surely wrote nothing. The proxy Worker is exported with both patterns.
D1_OVERLOADED = "DB is overloaded"
D1_TURNED_DOWN = "SQLITE_|D1_TYPE_ERROR|Exceeded maximum|account has exceeded"
_FAULT = re.compile(r"connection lost|internal error|\breset\b|\btimeout\b|transient issue", re.I)


@dataclass(frozen=True)
class _Target:
    url: str
    origin: str
    account: str
    token: str = field(repr=False)
    token_source: str
    limit: int


class _RefusalError(ServiceError):
    """Cloudflare turned a call down, and would do so again."""

    def __init__(self, message: str, status: int, codes: list[int]) -> None:
        super().__init__(message, status=status)
        self.codes = codes


class CloudflareClient:
    """Where the stores and queues send their calls. Every setting is read at the time of use.

    `base_url` is the REST API's by default; give that of the exported proxy Worker for real
    traffic. `account_id` is CLOUDFLARE_ACCOUNT_ID by default, and `token` CLOUDFLARE_API_TOKEN or,
    for a proxy, CLOUDFLARE_PROXY_TOKEN if that is set. `rate_limit` is the calls allowed in five
    minutes, 0 for any number: by default 1,000 on the REST API and any number on a proxy.
    """

    def __init__(
        self,
        *,
        account_id: Setting | None = None,
        token: Setting | None = None,
        base_url: Setting | None = None,
        rate_limit: int | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        if rate_limit is not None and (type(rate_limit) is not int or rate_limit < 0):
            raise ValueError("rate_limit is an integer from 0.")
        self.runtime = runtime or Runtime()
        self._account_id = account_id
        self._token = token
        self._base_url = base_url
        self._rate_limit = rate_limit
        self._http = Http(self.runtime, timeout=_TIMEOUT_SECONDS)
        self._retrier = Retrier(self.runtime)
        self._not_proxied: set[str] = set()

    def __repr__(self) -> str:
        return "<CloudflareClient>"

    @property
    def account_id(self) -> str:
        return self._target(direct=False).account

    async def send_repeatable(self, call: HttpCall) -> Answer:
        """For calls that do no harm if they arrive twice. Returns only a successful answer."""
        return await self._send(call, repeatable=True)

    async def send_once(self, call: HttpCall) -> Answer:
        """For writes: tried again only if the last try surely did nothing."""
        return await self._send(call, repeatable=False)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(self, call: HttpCall, *, repeatable: bool) -> Answer:
        direct, doubt = call.operation in self._not_proxied, Doubt()
        try:
            return await self._retrier.run(
                lambda: self._try(call, self._target(direct=direct)), doubt, repeatable=repeatable
            )
        except _RefusalError as error:
            if ONLY_ON_REST_API not in error.codes or direct:
                text = f"{call.operation} failed on Cloudflare: {error}."
                raise ServiceError(text, status=error.status) from None
        except GaveUpError as error:
            if doubt and not repeatable:
                raise outcome_unknown(str(error)) from None
            text = (
                f"{call.operation} failed on Cloudflare: {error}. Gave up after {MAX_TRIES} tries."
            )
            raise ServiceError(text, status=error.status) from None
        self._not_proxied.add(call.operation)
        self._require_account()
        return await self._send(call, repeatable=repeatable)

    async def _try(self, call: HttpCall, target: _Target) -> Answer:
        shared = allowance(self.runtime.clock, target.origin, target.token)
        await shared.take(target.limit)
        headers = {"authorization": f"Bearer {target.token}"}
        response = await self._http.call(target.url, call, headers)
        if response.status == 429 and (
            seconds := retry_after(response.headers, self.runtime.clock.now())
        ):
            logger.warning(
                "%s is limiting this token's rate: pausing for %g s. The exported proxy Worker "
                "has no such limit.",
                target.origin,
                min(seconds, WINDOW_SECONDS),
            )
            shared.pause(seconds)
        _check(response, target)
        return response

    def _target(self, *, direct: bool) -> _Target:
        environ = self.runtime.environ
        api_url = environ.get(API_URL_VARIABLE, "").strip() or API_URL
        api_origin = _origin(api_url, API_URL_VARIABLE, API_URL)
        url = api_url if direct else (resolve(self._base_url) or "").strip() or api_url
        origin = _origin(url, "The Cloudflare url", "https://proxy.example.workers.dev")
        proxied = origin not in (api_origin, origin_of(API_URL, "API_URL"))
        if url.rstrip("/") == origin_of(API_URL, "API_URL"):
            url = API_URL
        # After a proxy's refusal, a given token is the proxy's, not the REST API's.
        token, source = (None if direct else resolve(self._token)), "the token argument"
        if not token:
            own = proxied and environ.get(PROXY_TOKEN_VARIABLE, "").strip()
            source = PROXY_TOKEN_VARIABLE if own else TOKEN_VARIABLE
            purpose = "a token that may edit the account's D1, Workers KV or Queues"
            if proxied:
                purpose = f"the proxy Worker's secret (or set {PROXY_TOKEN_VARIABLE})"
            token = self.runtime.require(source, purpose)
        limit = self._rate_limit
        if limit is None or (direct and not limit):
            limit = 0 if proxied else DEFAULT_LIMIT
        # A proxy belongs to one account, and ignores this part of the path.
        account = (self._given_account() or "-") if proxied else self._require_account()
        return _Target(url.rstrip("/"), origin, account, token, source, limit)

    def _given_account(self) -> str:
        return (resolve(self._account_id) or self.runtime.environ.get(ACCOUNT_VARIABLE, "")).strip()

    def _require_account(self) -> str:
        return self._given_account() or self.runtime.require(
            ACCOUNT_VARIABLE, "the id of the Cloudflare account, unless account_id gives it"
        )


def answer(reply: Reply[T]) -> T:
    try:
        return reply.parse()
    except ValidationError as error:
        raise StoredFormatError(
            f"Cloudflare's answer has an unexpected shape ({explain(error)}). Check the url, and "
            "that a proxy Worker is the one that this release exports."
        ) from None


def outcome_unknown(cause: str) -> OutcomeUnknownError:
    return OutcomeUnknownError(
        f"The outcome of a write to Cloudflare is unknown: {cause.rstrip('.')}. It was not sent "
        "again: find out whether it took effect before repeating it."
    )


def check_id(value: object, name: str) -> None:
    if not callable(value) and not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
    if isinstance(value, str) and not value.strip():
        raise ValueError(f"{name} must not be empty.")


def resolve_id(setting: Setting, name: str) -> str:
    if value := (resolve(setting) or "").strip():
        return value
    raise ServiceError(f"{name} is empty. Check the variable that it refers to.")


def _origin(url: str, name: str, example: str) -> str:
    try:
        return origin_of(url, name)
    except ServiceError:
        raise ServiceError(f"{name} must be an address like {example}.") from None


def _check(response: Answer, target: _Target) -> None:
    status = response.status
    envelope = None
    with suppress(ValueError):
        envelope = CloudflareAnswer.from_wire(parse(response.body))
    if envelope and envelope.success and response.is_success:
        return
    faults = (envelope and given(envelope.errors, None)) or []
    codes = [given(fault.code, 0) for fault in faults]
    said = "; ".join(f"{given(f.message, 'error')} (code {given(f.code, 0)})" for f in faults)
    detail = f"{target.origin} answered {status}"
    if said:
        detail += f": {said.replace(target.token, REDACTED)[:400]}"
    elif not envelope:
        detail += ", but not as Cloudflare's API does (check the url)"
    # Cloudflare also gives this code to a call over its rate limit.
    if status in (401, 403) or (_BAD_TOKEN in codes and not is_transient(status)):
        raise AuthenticationError(
            f"{detail}. Check {target.token_source}, and that it may edit this resource.",
            status=status,
        )
    faulted = not _D1_CODES.isdisjoint(codes) or bool(_FAULT.search(said))
    in_doubt = (
        (is_transient(status) and status != 429)
        or (response.is_success and not envelope)
        or (faulted and not re.search(f"{D1_OVERLOADED}|{D1_TURNED_DOWN}", said))
    )
    if ONLY_ON_REST_API in codes or not (in_doubt or status == 429):
        raise _RefusalError(detail, status, codes)
    # Workers KV takes one write a second to a key.
    raise TransientError(detail, status, in_doubt=in_doubt, first_wait=4 if status == 429 else 0.1)

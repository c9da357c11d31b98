"""Delivers one outbox message, and says what the queue should do next."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from fedify_netlify.activitypub.delivery.circuits import read_instant
from fedify_netlify.activitypub.delivery.inbox_client import InboxClient, InboxRequest, asked_wait
from fedify_netlify.activitypub.errors import ActivityRefusedError
from fedify_netlify.activitypub.signatures.keys import signing_key
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given
from fedify_netlify.errors import DoNotRetry, RetryAfter
from fedify_netlify.generated.models.message import OutboxMessage
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.http.messages import Response
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_GONE = (404, 410)
# A server refuses a signature with the first three, also while it fails to fetch our key.
_MAY_PASS = (400, 401, 403, 408, 409, 423, 425, 429)
_SHORTEST_WAIT_SECONDS = 1
_LONGEST_WAIT_SECONDS = 12 * 3600
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# A message cannot set what the signature or the connection depends on.
_OWN_HEADERS = frozenset(
    {"host", "date", "digest", "content-digest", "signature", "signature-input"}
    | {"content-length", "transfer-encoding", "connection"}
)


@dataclass(frozen=True)
class PermanentFailure:
    """An inbox answered 404 or 410, so the activity is not sent to it again."""

    inbox: str
    status: int
    actor_ids: Sequence[str]
    activity: Any = field(repr=False)


async def deliver(
    message: OutboxMessage,
    inbox_client: InboxClient,
    runtime: Runtime,
    attempt: int,
    *,
    alone: bool = True,
    is_probe: bool = False,
) -> PermanentFailure | None:
    """Returns if the message is finished with. Otherwise it raises, as a handler does."""
    request = _request_of(message)
    not_before: dict[str, str] = given(message.gateway_not_before, {})
    gone = 0
    failures: list[DeliveryError | RetryAfter] = []
    for inbox in _candidates(message, attempt):
        if (held := _seconds_until(not_before.get(inbox), runtime.clock.now())) > 0:
            failures.append(_wait(held, f"{inbox} asked for a pause that is not over."))
            continue
        try:
            response = await inbox_client.post(inbox, request, alone=alone, is_probe=is_probe)
        except DeliveryError as error:
            failures.append(error)
            continue
        if response.is_success:
            return None
        if response.status in _GONE:
            gone = response.status
        elif (seconds := asked_wait(response, runtime.clock.now())) is not None:
            failures.append(_wait(seconds, _describe(inbox, response)))
        elif 400 <= response.status < 500 and response.status not in _MAY_PASS:
            failures.append(
                ActivityRefusedError(_describe(inbox, response), status=response.status)
            )
        else:
            failures.append(DeliveryError(_describe(inbox, response), status=response.status))
    if failures:
        raise min(failures, key=_how_hopeless)
    actor_ids = tuple(given(message.actor_ids, ()))
    return PermanentFailure(message.inbox, gone, actor_ids, message.activity)


def _candidates(message: OutboxMessage, attempt: int) -> list[str]:
    gateways: list[str] = given(message.gateway_inboxes, [])
    if len(gateways) < 2:
        return [message.inbox]
    # Two silent gateways use up a function's time, so the later ones get to go first on a retry.
    first = attempt % len(gateways) if len(gateways) > 2 else 0
    return gateways[first:] + gateways[:first]


def _request_of(message: OutboxMessage) -> InboxRequest:
    headers = {}
    for name, value in message.headers.items():
        if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise DoNotRetry(f"The message's header {name[:60]!r} cannot be sent over HTTP.")
        if name.lower() not in _OWN_HEADERS:
            headers[name.lower()] = value.strip()
    headers["content-type"] = "application/activity+json"
    try:
        body = stringify(message.activity).encode()
    except (TypeError, ValueError) as error:
        raise DoNotRetry(f"The activity cannot be sent. {error}") from None
    if (key := signing_key(message.keys)) is None:
        logger.warning("Message %r has no RSA key, so it is delivered unsigned.", message.id)
    contact = re.sub(r"[^!-~]", "", message.base_url)
    return InboxRequest(body, headers, key, f"fedify-netlify (+{contact})")


def _how_hopeless(failure: DeliveryError | RetryAfter) -> tuple[int, timedelta]:
    """The gateway that can be tried again soonest decides."""
    if isinstance(failure, RetryAfter):
        return 1, failure.delay
    return 2 if isinstance(failure, DoNotRetry) else 0, timedelta(0)


def _wait(seconds: float, reason: str) -> RetryAfter:
    bounded = min(max(seconds, _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
    return RetryAfter(timedelta(seconds=bounded), reason)


def _seconds_until(instant: str | None, now: float) -> float:
    try:
        return read_instant(instant or "").timestamp() - now
    except ValueError:
        return 0


def _describe(inbox: str, response: Response) -> str:
    said = " ".join(response.body[:160].decode(errors="replace").split())
    text = f"{inbox} answered {response.status}" + (f" {said!r}." if said else ".")
    if response.status == 401:
        text += " Check that keyId serves the public key, and that the activity's actor owns it."
    return text

"""Lets in only this machine's user, and no page of another site that their browser has open."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def guarded(app: ASGIApp, token: str | None) -> ASGIApp:
    """A token is the first part of every path: a cookie would also go to other ports."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope, token)
        answer = PlainTextResponse(refusal, 403) if refusal else app
        mounted = {**scope, "root_path": f"/{token}"} if token else scope
        await answer(mounted, receive, send_with_headers)

    return guard


def _refusal(scope: Scope, token: str | None) -> str | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        return "The dashboard answers only at localhost or 127.0.0.1."
    is_foreign = headers.get("sec-fetch-site", "same-origin") != "same-origin"
    if headers.get("origin", f"http://{host}") != f"http://{host}" or (
        is_foreign and scope["method"] == "POST"
    ):
        return "The dashboard answers only its own pages."
    first_part = scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
    if token and not secrets.compare_digest(first_part, token.encode()):
        return "Open the whole address that `fedify-netlify dashboard` printed."
    return None

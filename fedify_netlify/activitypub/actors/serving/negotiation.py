"""Chooses between a document and its page, and says how long the CDN may keep an answer."""

from typing import Literal

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.http.messages import Response

_JSON_TYPES = ("application/activity+json", "application/ld+json", "application/json")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_MAX_ACCEPT_LENGTH = 2048


def wanted(accept: str) -> Literal["json", "html"] | None:
    """JSON, unless HTML is preferred. None if neither will do."""
    ranked = []
    for place, item in enumerate((accept.strip() or "*/*")[:_MAX_ACCEPT_LENGTH].lower().split(",")):
        name, *parameters = (part.strip() for part in item.split(";"))
        if (quality := _quality(parameters)) > 0:
            ranked.append((-quality, "*" in name, place, name))
    for *_, name in sorted(ranked):
        if name in (*_JSON_TYPES, "application/*", "*/*"):
            return "json"
        if name in (*_HTML_TYPES, "text/*"):
            return "html"
    return None


def answer(
    document: object, content_type: str, *, status: int = 200, shared_seconds: int = 0
) -> Response:
    """Only the CDN may keep it, since a deploy can clear no other cache."""
    headers = {"content-type": content_type, "x-content-type-options": "nosniff"}
    return Response(status, headers | caching(shared_seconds), stringify(document).encode())


def caching(shared_seconds: int) -> dict[str, str]:
    headers = {"vary": "Accept", "access-control-allow-origin": "*"}
    if not shared_seconds:
        return headers | {"cache-control": "private, no-store"}
    return headers | {
        "cache-control": "public, max-age=0, must-revalidate",
        "netlify-cdn-cache-control": f"public, durable, s-maxage={shared_seconds}",
    }


def _quality(parameters: list[str]) -> float:
    try:
        return next((float(text[2:]) for text in parameters if text.startswith("q=")), 1.0)
    except ValueError:
        return 0

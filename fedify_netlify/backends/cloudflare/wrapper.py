"""The body of a message on Cloudflare Queues."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.wire import explain, given, or_missing
from fedify_netlify.generated.models.cloudflare_formats import Postponement, WrappedMessage


@dataclass(frozen=True)
class Unwrapped:
    message: Any = field(repr=False)
    ordering_key: str | None = None
    postponement: Postponement | None = None

    def text(self) -> str:
        body = WrappedMessage.model_construct(
            field__fedify_ordering_key__=or_missing(self.ordering_key),
            field__fedify_payload__=self.message,
            field__fedify_netlify__=or_missing(self.postponement),
        )
        return stringify(body)


def read_wrapper(body: Any) -> Unwrapped:
    """A body with no payload is the message itself. Raises ValueError."""
    if not isinstance(body, Mapping) or "__fedify_payload__" not in body:
        return Unwrapped(body)
    try:
        wrapped = WrappedMessage.from_wire(dict(body))
    except ValidationError as error:
        raise ValueError(f"malformed wrapper: {explain(error)}") from None
    return Unwrapped(
        wrapped.field__fedify_payload__,
        given(wrapped.field__fedify_ordering_key__, None),
        given(wrapped.field__fedify_netlify__, None),
    )


def decode_pulled(body: Any) -> Any:
    """Cloudflare documents base64, and has been seen to send plain JSON. Raises ValueError."""
    if not isinstance(body, str):
        return body
    try:
        plain = body.lstrip().startswith(("{", "[", '"'))
        return parse(body if plain else base64.b64decode(body, validate=True))
    except ValueError:
        raise ValueError(
            "the body is not JSON: producers must send with the content type json"
        ) from None

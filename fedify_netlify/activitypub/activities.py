"""Reads an activity as plain JSON, with no JSON-LD processing."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError

CONTEXT = "https://www.w3.org/ns/activitystreams"
NAMESPACE = f"{CONTEXT}#"

_PORTABLE = re.compile(r"ap(?:\+ef61)?://([^/?#]+)|(did:[^/?#]+)", re.IGNORECASE)


def short_name(iri: str) -> str:
    """`Follow` for each way to spell that type."""
    return iri.removeprefix(NAMESPACE).removeprefix("as:")


def types_of(activity: Mapping[str, Any]) -> list[str]:
    types = as_list(activity.get("type", activity.get("@type")))
    return [short_name(name) for name in types if isinstance(name, str) and name]


def id_of(thing: object) -> str | None:
    if isinstance(thing, Mapping):
        thing = thing.get("id", thing.get("@id"))
    return thing if isinstance(thing, str) and thing else None


def actors_of(activity: Mapping[str, Any]) -> list[str]:
    """Empty unless every actor has an id."""
    ids = [id_of(actor) for actor in as_list(activity.get("actor"))]
    return [actor for actor in ids if actor] if all(ids) else []


def origin_of_id(identifier: str) -> str | None:
    """A URL's origin, or a portable identifier's DID."""
    if portable := _PORTABLE.match(identifier):
        return unquote(portable[1] or portable[2])
    try:
        return parse_target(identifier).origin
    except AddressRefusedError:
        return None


def canonical_id(identifier: str) -> str:
    """One spelling for a URL, whose host may be Unicode, escaped or punycode."""
    address, mark, fragment = identifier.partition("#")
    try:
        return parse_target(address).url + mark + fragment
    except AddressRefusedError:
        return identifier


def same_id(left: str | None, right: str | None) -> bool:
    if left is None or right is None:
        return False
    return left == right or canonical_id(left) == canonical_id(right)


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]

"""Gives listeners one spelling of an activity, however its sender or Fedify wrote the JSON-LD."""

from collections.abc import Mapping
from typing import Any

from fedify_netlify.activitypub.activities import NAMESPACE, as_list, short_name
from fedify_netlify.activitypub.documents import MAX_DEPTH

PUBLIC = f"{NAMESPACE}Public"

AUDIENCE = frozenset({"to", "cc", "bto", "bcc", "audience"})
_LISTS = AUDIENCE | {"tag", "attachment"}
_SINGLES = frozenset({"type", "actor", "object", "target", "inReplyTo", "attributedTo"})
_VERBATIM = frozenset({"@context", "signature", "proof"})
_EXTENSIONS = {
    ("as:", NAMESPACE): "sensitive manuallyApprovesFollowers movedTo alsoKnownAs quoteUrl",
    ("toot:", "http://joinmastodon.org/ns#"): "Emoji blurhash focalPoint votersCount featured "
    "featuredTags discoverable indexable suspended memorial attributionDomains",
    ("schema:", "http://schema.org#", "http://schema.org/"): "PropertyValue value",
    ("ostatus:", "http://ostatus.org#"): "atomUri inReplyToAtomUri conversation",
    ("litepub:", "http://litepub.social/ns#"): "EmojiReact ChatMessage directMessage",
    ("misskey:", "https://misskey-hub.net/ns#"): "_misskey_content _misskey_quote "
    "_misskey_reaction isCat",
    ("fedibird:", "http://fedibird.com/ns#"): "quoteUri",
}
_TERMS = {
    prefix + term: term
    for prefixes, terms in _EXTENSIONS.items()
    for prefix in prefixes
    for term in terms.split()
}
_KEYWORDS = {"@id": "id", "@type": "type"}


def standard_form(node: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """A copy in which only spellings differ. Members that it does not know stay as they are."""
    form: dict[str, Any] = {}
    for name, value in node.items():
        if name in _TERMS or (name in _KEYWORDS and _KEYWORDS[name] not in node):
            continue
        form[name] = value if name in _VERBATIM else _member(name, value, depth)
    # Last, since a Linked Data signature covers `as:sensitive`, and not an undefined `sensitive`.
    for name, value in node.items():
        if name in _TERMS:
            form[_TERMS[name]] = _member(_TERMS[name], _unwrapped(value), depth)
        elif name in _KEYWORDS and name not in form:
            form[_KEYWORDS[name]] = _member(_KEYWORDS[name], value, depth)
    return form


def _member(name: str, value: Any, depth: int) -> Any:
    value = _within(value, depth + 1)
    if name in _LISTS:
        items = [item for item in as_list(value) if item is not None]
        if name in AUDIENCE:
            items = [PUBLIC if item in ("as:Public", "Public") else item for item in items]
        return items
    if name == "type":
        value = [
            _TERMS.get(t) or short_name(t) if isinstance(t, str) else t for t in as_list(value)
        ]
    return value[0] if name in _SINGLES and isinstance(value, list) and len(value) == 1 else value


def _within(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, Mapping):
        return dict(value) if "@value" in value else standard_form(value, depth)
    return [_within(item, depth + 1) for item in value] if isinstance(value, list) else value


def _unwrapped(value: Any) -> Any:
    """Without its own context, an extension's value comes wrapped in what that context said."""
    if isinstance(value, list):
        return [_bare(item) for item in value]
    return _bare(value)


def _bare(value: Any) -> Any:
    if isinstance(value, Mapping):
        if "@value" in value:
            return value["@value"]
        if len(value) == 1 and value.keys() <= {"id", "@id", "@list"}:
            return next(iter(value.values()))
    return value

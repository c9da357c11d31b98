"""Tells whether an activity likes, boosts or replies to something of this site."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from fedify_netlify.activitypub.activities import (
    actors_of,
    as_list,
    id_of,
    origin_of_id,
    same_id,
    types_of,
)
from fedify_netlify.activitypub.sanitizing import sanitize_html, words_of
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.errors import AddressRefusedError

_KINDS: dict[str, Literal["like", "boost"]] = {
    "Like": "like",
    "EmojiReact": "like",
    "Announce": "boost",
}


@dataclass(frozen=True)
class Reaction:
    """A like of, boost of or reply to a post of this site."""

    kind: Literal["like", "boost", "reply"]
    post: str
    """The id of the post. It is at this site's origin, but the sender chose it."""
    actor: str
    """Who reacted. It is verified."""
    id: str | None
    """That of the Like, the Announce or the reply, by which an Undo or Delete names it."""
    undone: bool = False
    """Whether this takes a like or boost back."""
    public: bool = False
    """Whether it is addressed to everyone. A reply that is not may be a private message."""
    content: str = ""
    """A reply's HTML, sanitised."""
    url: str | None = None
    """The http(s) address of a reply's own page."""
    published: str | None = None
    """As the sender wrote it."""
    warning: str | None = None
    """A reply's content warning, as plain text. Hide `content` behind it."""


def reaction_in(activity: Mapping[str, Any], origin: str) -> Reaction | None:
    """`activity` is in the listeners' shape, and its actor is verified."""
    actor, types, inner = actors_of(activity)[0], types_of(activity), activity.get("object")
    if "Undo" in types:
        if isinstance(inner, Mapping) and is_by(actor, inner, inner.get("actor", actor)):
            return _like_or_boost(inner, actor, origin, undone=True)
        return None
    if "Create" in types or "Update" in types:
        return _reply(activity, inner, actor, origin) if isinstance(inner, Mapping) else None
    return _like_or_boost(activity, actor, origin, undone=False)


def _like_or_boost(
    activity: Mapping[str, Any], actor: str, origin: str, *, undone: bool
) -> Reaction | None:
    kind = next((_KINDS[name] for name in types_of(activity) if name in _KINDS), None)
    post = _first_at(origin, activity.get("object"))
    if not kind or not post:
        return None
    public, published = _is_public(activity), _text(activity.get("published"))
    return Reaction(kind, post, actor, id_of(activity), undone, public, published=published)


def _reply(
    activity: Mapping[str, Any], note: Mapping[str, Any], actor: str, origin: str
) -> Reaction | None:
    post, note_id = _first_at(origin, note.get("inReplyTo")), id_of(note)
    if not post or not note_id or not is_by(actor, note, note.get("attributedTo", actor)):
        return None
    translations = note.get("contentMap")
    contents = [note.get("content"), *(translations.values() if type(translations) is dict else ())]
    links = [u.get("href") if isinstance(u, Mapping) else u for u in as_list(note.get("url"))]
    return Reaction(
        "reply",
        post,
        actor,
        note_id,
        public=_is_public(note if "to" in note or "cc" in note else activity),
        content=sanitize_html(next(filter(None, map(_text, contents)), None)),
        url=next(filter(None, map(_web_address, [*links, note_id])), None),
        published=_text(note.get("published")),
        warning=words_of(sanitize_html(_text(note.get("summary")))) or None,
    )


def is_by(actor: str, thing: Mapping[str, Any], authors: object) -> bool:
    """An embedded object is only the sender's word, which counts for what is its own."""
    identifier = id_of(thing)
    is_local = identifier is None or origin_of_id(identifier) == origin_of_id(actor)
    return is_local and any(same_id(id_of(author), actor) for author in as_list(authors))


def _first_at(origin: str, things: object) -> str | None:
    ids = filter(None, map(id_of, as_list(things)))
    ours = origin_of_id(origin)
    return next((each for each in ids if ours and origin_of_id(each) == ours), None)


def _is_public(thing: Mapping[str, Any]) -> bool:
    return PUBLIC in (*thing.get("to", ()), *thing.get("cc", ()))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _web_address(url: object) -> str | None:
    try:
        if not isinstance(url, str):
            return None
        page, mark, anchor = url.partition("#")
        return parse_target(page).url + mark + quote(anchor, safe="%/?:@=&+,", errors="ignore")
    except AddressRefusedError:
        return None

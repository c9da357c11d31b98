"""Whom a post is for."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal, get_args

from fedify_netlify.activitypub.activities import as_list, id_of, short_name, types_of
from fedify_netlify.activitypub.actors.errors import NotFoundError
from fedify_netlify.activitypub.actors.stored.blocks import Blocklist, Blocks
from fedify_netlify.activitypub.actors.stored.followers import handle_of, inboxes_of
from fedify_netlify.activitypub.actors.stored.home import Home, Json
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.generated.models.actor_records import RemoteInbox

Visibility = Literal["public", "unlisted", "followers", "direct"]

MAX_ADDRESSED = 100
_OPEN = ("to", "cc")
_BLIND = ("bto", "bcc")


def addressed(post: Mapping[str, Any], *members: str) -> list[str]:
    """The ids in those members, with the public's in its full form."""
    ids = [id_of(item) for name in members for item in as_list(post.get(name) or [])]
    return list(dict.fromkeys(PUBLIC if short_name(i) == "Public" else i for i in ids if i))


def is_public(post: Mapping[str, Any]) -> bool:
    return PUBLIC in addressed(post, *_OPEN)


def followers_of(post: Mapping[str, Any]) -> str:
    """A post from before a change of domain keeps its author's id of that time."""
    return f"{post['attributedTo']}/followers"


def reaches_followers(post: Mapping[str, Any]) -> bool:
    return bool({PUBLIC, followers_of(post)} & {*addressed(post, *_OPEN)})


def has_audience(post: Mapping[str, Any]) -> bool:
    return any(name in post for name in (*_OPEN, *_BLIND, "audience"))


def with_visibility(post: Json, visibility: Visibility | None, followers: str) -> Json:
    """A post that says nothing of its audience is public."""
    if visibility is None:
        if has_audience(post):
            return post
        visibility = "public"
    if visibility not in get_args(Visibility):
        raise ValueError(f"visibility is one of {', '.join(get_args(Visibility))}.")
    to, cc = {
        "public": ([PUBLIC], [followers]),
        "unlisted": ([followers], [PUBLIC]),
        "followers": ([followers], []),
        "direct": ([], []),
    }[visibility]
    if wider := {PUBLIC, followers} & {*addressed(post, *_OPEN)} - {*to, *cc}:
        raise ValueError(f"The post is addressed to {min(wider)}, so it cannot be {visibility!r}.")
    _check_addresses(post)
    return post | {"to": [*to, *addressed(post, "to")], "cc": [*cc, *addressed(post, "cc")]}


async def resolve(
    home: Home, author: str, post: Json, known: Mapping[str, RemoteInbox], blocks: Blocks
) -> tuple[Json, dict[str, RemoteInbox]]:
    """The post with ids in place of handles and no blind copies, and the inboxes of its actors."""
    _check_addresses(post)
    followers = followers_of(post)
    if {PUBLIC, followers} & {*addressed(post, *_BLIND)}:
        raise ValueError("The public and the followers go in `to` or `cc`, not in a blind copy.")
    tags = as_list(post.get("tag") or [])
    mentioned = [_mentioned(tag) for tag in tags if _is_mention(tag)]
    named = dict.fromkeys([*addressed(post, *_OPEN, *_BLIND, "audience"), *mentioned])
    targets = [target for target in named if target not in (PUBLIC, followers, *known)]
    if len(targets) > MAX_ADDRESSED:
        raise ValueError(f"A post may address {MAX_ADDRESSED} accounts beside the followers.")
    # Another account's followers are often in `cc`, and only its own server can reach them.
    optional = {*addressed(post, "cc", "audience")} - {*mentioned}
    blocked = await blocks.current() if targets else Blocklist({})
    blocked.refuse(targets)
    answers = await asyncio.gather(*[home.lookup(target, author) for target in targets])
    blocked.refuse(document["id"] for document in answers if document)
    recipients, actors = dict(known), {}
    for target, document in zip(targets, answers, strict=True):
        if document and (inboxes := inboxes_of(document)):
            actors[target], recipients[document["id"]] = document, inboxes
        elif not document and (target not in optional or "://" not in target):
            raise NotFoundError(f"There is no account {target[:200]!r}. Nothing was published.")
        elif target in mentioned:
            raise NotFoundError(f"{target[:200]!r} is mentioned, but is no account with an inbox.")

    def ids(names: list[str]) -> list[str]:
        return [*dict.fromkeys(actors[name]["id"] if name in actors else name for name in names)]

    def completed(tag: Json) -> Json:
        if not (actor := actors.get(_mentioned(tag))):
            return tag
        return {"name": handle_of(actor) or actor["id"], **tag, "href": actor["id"]}

    result = {name: value for name, value in post.items() if name not in _BLIND}
    if tags:
        # One account may be named both by its handle and by its id.
        result["tag"] = []
        for tag in (completed(tag) if _is_mention(tag) else tag for tag in tags):
            if tag not in result["tag"]:
                result["tag"].append(tag)
    is_direct = not reaches_followers(post)
    result["to"] = ids([*addressed(post, "to"), *(mentioned if is_direct else ())])
    result["cc"] = [i for i in ids([*addressed(post, "cc"), *mentioned]) if i not in result["to"]]
    if is_direct and not recipients:
        raise ValueError("The post would reach nobody. Mention an account, or put one in `to`.")
    return result, recipients


def _check_addresses(post: Json) -> None:
    for name in (*_OPEN, *_BLIND):
        if not all(map(id_of, as_list(post.get(name) or []))):
            raise ValueError(f"`{name}` is a list of handles or actors' URLs.")


def _is_mention(tag: object) -> bool:
    return isinstance(tag, dict) and "Mention" in types_of(tag)


def _mentioned(tag: Json) -> str:
    if target := id_of(tag.get("href")) or id_of(tag.get("name")):
        return target
    raise ValueError('A Mention needs an `href`, or a `name` such as "@alice@example.com".')

"""Applies a feed's changes to a post, and leaves what its owner changed by hand."""

from fedify_netlify.activitypub.activities import as_list, origin_of_id
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.sanitizing import words_of
from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import PostRecord

_LISTS = ("attachment", "tag", "to", "cc")
_OF_THE_ACTOR = ("id", "attributedTo", "to", "cc", "updated")
_TEXTS = ("name", "content", "summary", "url")


def fingerprints(post: Json) -> dict[str, list[str]]:
    return {name: [*map(_fingerprint, as_list(value))] for name, value in post.items()}


def merged(record: PostRecord, fed: Json) -> Json:
    post, now = dict(record.object), fingerprints(fed)
    before = given(record.from_feed, fingerprints({n: post[n] for n in _TEXTS if n in post}))
    for name in dict.fromkeys([*now, *before]):
        if before.get(name) == now.get(name):
            continue
        value = fed.get(name)
        if name in _LISTS:
            feeds = {*before.get(name, ()), *now.get(name, ())}
            own = [
                item for item in as_list(post.get(name) or []) if _fingerprint(item) not in feeds
            ]
            value = [*(value or ()), *own] or ([] if name in fed else None)
        post[name] = value
    return {name: value for name, value in post.items() if value is not None}


def is_news(record: PostRecord, post: Json) -> bool:
    """A post with no fingerprints is from 0.2.0, so only its words can be compared."""
    if given(record.quiet, False):
        return False
    if given(record.from_feed, None) is None:
        return _words(record.object) != _words(post)
    # A new domain changes every post's links, and none of them is an edit.
    return _at_no_domain(record.object) != _at_no_domain(post)


def _at_no_domain(post: Json) -> object:
    origin = origin_of_id(str(post.get("url")))
    text = stringify({name: value for name, value in post.items() if name not in _OF_THE_ACTOR})
    return parse(text.replace(f"{origin}/", "/") if origin else text)


def _words(post: Json) -> tuple[str, str]:
    return words_of(post.get("name", "")), words_of(post.get("content", ""))


def _fingerprint(value: object) -> str:
    """Some stores reorder an object's members."""
    return digest(stringify(sorted(value.items()) if isinstance(value, dict) else value))[:12]

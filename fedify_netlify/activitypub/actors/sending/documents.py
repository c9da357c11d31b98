"""The JSON that stands for an actor and its posts."""

import mimetypes
from html import escape
from urllib.parse import urlsplit

from fedify_netlify.activitypub.activities import CONTEXT, as_list
from fedify_netlify.activitypub.actors.addresses import Addresses
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import ActorConfig

ACTIVITY_JSON = "application/activity+json"

_TERMS = {
    "toot": "http://joinmastodon.org/ns#",
    "schema": "http://schema.org#",
    "Hashtag": "as:Hashtag",
    "sensitive": "as:sensitive",
    "manuallyApprovesFollowers": "as:manuallyApprovesFollowers",
    "Emoji": "toot:Emoji",
    "PropertyValue": "schema:PropertyValue",
    "value": "schema:value",
    "discoverable": "toot:discoverable",
    "indexable": "toot:indexable",
    "attributionDomains": "toot:attributionDomains",
    "gts": "https://gotosocial.org/ns#",
    "QuoteRequest": "https://w3id.org/fep/044f#QuoteRequest",
    "QuoteAuthorization": "https://w3id.org/fep/044f#QuoteAuthorization",
    **{
        term.partition(":")[2]: {"@id": term, "@type": "@id"}
        for term in (
            *("toot:featured", "as:alsoKnownAs", "as:movedTo", "gts:interactionPolicy"),
            *(
                "gts:canQuote",
                "gts:automaticApproval",
                "gts:interactingObject",
                "gts:interactionTarget",
            ),
        )
    },
}
_CONTEXT = [CONTEXT, "https://w3id.org/security/v1", _TERMS]


def with_context(document: Json) -> Json:
    """A post's own context adds to ours."""
    own = [item for item in as_list(document.get("@context") or []) if item not in _CONTEXT]
    return {"@context": None, **document} | {"@context": [*_CONTEXT, *own]}


def wrapping(kind: str, fragment: str, post: Json) -> Json:
    """The activity that brings a post, under an id that is the same whenever it is made."""
    activity = {"id": f"{post['id']}#{fragment}", "type": kind, "actor": post["attributedTo"]}
    activity |= {name: post[name] for name in ("@context", "to", "cc") if name in post}
    activity["published"] = post.get("deleted") or post.get("updated") or post["published"]
    return with_context(activity | {"object": {n: v for n, v in post.items() if n != "@context"}})


def actor_document(urls: Addresses, name: str, profile: ActorConfig, public_pem: str) -> Json:
    actor, has_feed = urls.actor(name), bool(given(profile.feed, ""))
    document: Json = {
        "id": actor,
        "type": profile.type,
        "preferredUsername": name,
        "name": given(profile.name, name),
        "url": urls.absolute(profile.url),
        "inbox": f"{actor}/inbox",
        "outbox": f"{actor}/outbox",
        "followers": f"{actor}/followers",
        "following": f"{actor}/following",
        "featured": f"{actor}/featured",
        "discoverable": given(profile.discoverable, has_feed),
        "indexable": given(profile.indexable, has_feed),
        "attributionDomains": [urlsplit(urls.origin).hostname],
        "endpoints": {"sharedInbox": urls.shared_inbox},
        "manuallyApprovesFollowers": profile.follows == "manual",
        "publicKey": {"id": f"{actor}#main-key", "owner": actor, "publicKeyPem": public_pem},
    }
    if summary := given(profile.summary, ""):
        document["summary"] = paragraphs(summary)
    for member, picture in (("icon", profile.icon), ("image", profile.image)):
        if path := given(picture, None):
            document[member] = {"type": "Image", "url": urls.absolute(path)}
            if media_type := mimetypes.guess_type(urls.absolute(path))[0]:
                document[member]["mediaType"] = media_type
    if fields := given(profile.fields, None):
        document["attachment"] = [
            {"type": "PropertyValue", "name": label, "value": _field_html(text)}
            for label, text in fields.items()
        ]
    return document


def webfinger_document(urls: Addresses, name: str, profile: ActorConfig) -> Json:
    actor, page = urls.actor(name), urls.absolute(profile.url)
    links = [
        {"rel": "self", "type": ACTIVITY_JSON, "href": actor},
        {"rel": "http://webfinger.net/rel/profile-page", "type": "text/html", "href": page},
    ]
    if icon := given(profile.icon, None):
        links.append({"rel": "http://webfinger.net/rel/avatar", "href": urls.absolute(icon)})
    return {"subject": f"acct:{name}@{urls.host}", "aliases": [actor], "links": links}


def paragraphs(text: str) -> str:
    """Plain text as HTML."""
    blocks = filter(None, map(str.strip, text.replace("\r\n", "\n").split("\n\n")))
    return "".join("<p>{}</p>".format(escape(block).replace("\n", "<br>")) for block in blocks)


def _field_html(text: str) -> str:
    shown = escape(text)
    return f'<a href="{shown}" rel="me">{shown}</a>' if " " not in text and web_url(text) else shown

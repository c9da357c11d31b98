"""Reads another server's post: whom it is for, and what of it may be shown."""

from collections.abc import Mapping
from html import escape
from typing import Any

from fedify_netlify.activitypub.activities import as_list, id_of, types_of
from fedify_netlify.activitypub.actors.addresses import Addresses
from fedify_netlify.activitypub.actors.stored.audience import Visibility, addressed
from fedify_netlify.activitypub.actors.stored.followers import handle_of, web_url
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.sanitizing import sanitize_html, words_of
from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.text.printing import UNSTORABLE

MAX_CHARACTERS = 10_000
_MAX_ATTACHMENTS = 4
_MAX_NAME = 100
_MAX_WARNING = 500
_MAX_ALT = 1500
_MAX_MENTIONS = 20


def visibility_of(post: Mapping[str, Any]) -> Visibility:
    """What is neither public nor addressed to the author's followers counts as direct."""
    if PUBLIC in addressed(post, "to"):
        return "public"
    if PUBLIC in addressed(post, "cc"):
        return "unlisted"
    followers = f"{id_of(post.get('attributedTo'))}/followers"
    return "followers" if followers in addressed(post, "to", "cc") else "direct"


def named_in(post: Mapping[str, Any]) -> list[str]:
    """The ids that it mentions or addresses."""
    tags = [tag for tag in as_list(post.get("tag")) if isinstance(tag, Mapping)]
    mentions = [id_of(tag.get("href")) for tag in tags if "Mention" in types_of(tag)]
    return [*dict.fromkeys(filter(None, [*mentions, *addressed(post, "to", "cc", "bto", "bcc")]))]


def actors_named(activity: Mapping[str, Any], urls: Addresses) -> list[str]:
    """The names of the site's actors that the post of a Create or Update is meant for."""
    post = activity.get("object")
    if not isinstance(post, Mapping) or not {"Create", "Update"} & {*types_of(activity)}:
        return []
    names = map(urls.name_in, [*named_in(post), *named_in(activity)])
    return [*dict.fromkeys(filter(None, names))][:_MAX_MENTIONS]


def author_members(document: Json) -> Json:
    handle = handle_of(document)
    name = _plain(document.get("name"), _MAX_NAME) or handle
    return _present(name=name, handle=handle, avatar=_address(document.get("icon")))


def shown_members(post: Mapping[str, Any]) -> Json:
    """`content` includes the warning and the attachments, so a page may show just that."""
    translations = post.get("contentMap")
    texts = [post.get("content"), *(translations.values() if type(translations) is dict else ())]
    text = next((text for text in texts if text and isinstance(text, str)), "")
    # Again, to close the tags that the cut leaves open.
    content = sanitize_html(sanitize_html(text)[:MAX_CHARACTERS])
    files = [*filter(None, map(_attachment, as_list(post.get("attachment"))[:_MAX_ATTACHMENTS]))]
    for file in files:
        is_picture = file.get("mediaType", "").startswith("image/")
        label = escape(file.get("alt") or ("Picture" if is_picture else "Attachment"))
        content += (
            f'<p><a class="{"picture" if is_picture else "attachment"}" '
            f'href="{escape(file["url"])}" rel="nofollow noopener noreferrer ugc">{label}</a></p>'
        )
    summary = post.get("summary")
    warning = words_of(sanitize_html(summary))[:_MAX_WARNING] if isinstance(summary, str) else ""
    if not warning and post.get("sensitive") is True:
        warning = "Sensitive content"
    if warning:
        content = f"<details><summary>{escape(warning)}</summary>{content}</details>"
    page = _address(post.get("url")) or id_of(post)
    return {"content": content, **_present(url=page, warning=warning, attachments=files)}


def plain_text(item: Mapping[str, Any]) -> str:
    """The `content` that `shown_members` gives, on one line and after its content warning."""
    return words_of(item.get("content", "").replace("</summary>", ": "))


def _attachment(file: object) -> Json | None:
    if not isinstance(file, Mapping) or not (url := _address(file)):
        return None
    kind = _plain(file.get("mediaType"), _MAX_NAME) or (
        "image/*" if "Image" in types_of(file) else ""
    )
    return _present(url=url, mediaType=kind, alt=_plain(file.get("name"), _MAX_ALT))


def _address(links: object) -> str | None:
    for link in as_list(links):
        if isinstance(link, Mapping):
            link = link.get("href") or as_list(link.get("url") or None)[0]
        if url := web_url(link.get("href") if isinstance(link, Mapping) else link):
            return url
    return None


def _plain(text: object, most: int) -> str:
    return UNSTORABLE.sub("", text[:most]) if isinstance(text, str) else ""


def _present(**members: object) -> Json:
    return {name: value for name, value in members.items() if value}

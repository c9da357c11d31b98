"""Reads an Atom, RSS or JSON feed as posts."""

import io
import json
from calendar import timegm
from collections.abc import Callable, Iterable, Mapping
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from html import unescape
from typing import Any
from urllib.parse import urljoin

import feedparser  # type: ignore[import-untyped]
import nh3

from fedify_netlify.activitypub.activities import as_list
from fedify_netlify.activitypub.actors.errors import FeedError
from fedify_netlify.activitypub.actors.feeds.entries import FeedEntry
from fedify_netlify.activitypub.actors.feeds.repair import legible, repaired
from fedify_netlify.activitypub.actors.sending.documents import paragraphs
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.sanitizing import words_of
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import instant_of
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.saved import decode_saved

logger = get_logger()

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read_feed(body: bytes, url: str, content_type: str = "") -> list[FeedEntry]:
    """Each entry once. One that cannot be read is left out, and FeedError says that none can."""
    # Templates often leave a blank line before the XML declaration.
    body = body.removeprefix(_BYTE_ORDER_MARK).lstrip(b" \t\r\n")
    is_json = decode_saved(body[:64]).lstrip().startswith("{")
    return _json_feed(body, url) if is_json else _xml_feed(body, url, content_type)


def _readable(read: Callable[[Any], FeedEntry], items: Iterable[Any], url: str) -> list[FeedEntry]:
    first: dict[str, FeedEntry] = {}
    errors = []
    for item in items:
        try:
            entry = read(item)
        except FeedError as error:
            errors.append(error)
            continue
        if entry.id:
            first.setdefault(entry.id, entry)
        else:
            errors.append(
                FeedError(f"An entry of {url} has neither an id nor a link. Give it one.")
            )
    if errors and not first:
        raise errors[0]
    for flaw in errors:
        logger.warning("%s That entry is left out.", flaw)
    return list(first.values())


def _xml_feed(body: bytes, url: str, content_type: str) -> list[FeedEntry]:
    declared = {"content-type": content_type if "charset" in content_type else "application/xml"}
    text = feedparser.encodings.convert_to_utf8(declared, body, {}).decode(errors="replace")
    try:
        feed = feedparser.parse(
            # As a stream, or it would take the bytes for a file's name.
            io.BytesIO(repaired(text, url).encode()),
            response_headers={"content-type": "application/xml", "content-location": url},
            # It would resolve links against the feed, and cut words out of titles.
            resolve_relative_uris=False,
            sanitize_html=False,
        )
    except (ValueError, OverflowError) as error:
        raise FeedError(f"{url} is not well-formed: a character is invalid ({error}).") from None
    if not feed.get("version"):
        raise FeedError(f"{url} is no Atom, RSS or JSON feed. Check its address.")
    if feed.bozo and not isinstance(feed.bozo_exception, feedparser.ThingsNobodyCaresAboutButMe):
        raise FeedError(f"{url} is not well-formed: {feed.bozo_exception}")
    return _readable(lambda entry: _xml_entry(dict(entry), feed, url), feed.entries, url)


def _xml_entry(entry: Mapping[str, Any], feed: Any, feed_url: str) -> FeedEntry:
    link = _link(entry.get("link"), feed_url)
    page, feed_base = link or feed_url, feed.feed.get("title_detail", {}).get("base")

    def html(text: Mapping[str, str]) -> str:
        value, base = text.get("value", ""), text.get("base")
        if text.get("type") == "text/plain":
            return paragraphs(value)
        return _clean(value, page if base in (feed_url, feed_base) else web_url(base) or page)

    date = entry.get("published_parsed") or entry.get("updated_parsed")
    title = entry.get("title", "")
    if "html" in entry.get("title_detail", {}).get("type", ""):
        # In RSS that type is only a guess, which a title about a tag misleads.
        title = words_of(title) if feed.version.startswith("atom") else unescape(title)
    content: Mapping[str, str] = next(iter(entry.get("content", ())), {})
    summary = entry.get("summary_detail", {})
    files = [each for each in entry.get("links", ()) if each.get("rel") == "enclosure"]
    covers = [
        each.get("href") or each.get("url")
        for each in (*files, *entry.get("media_content", ()))
        if (each.get("medium") or each.get("type") or "").startswith("image")
    ] or [each.get("url") for each in entry.get("media_thumbnail", ())]
    return FeedEntry(
        entry.get("id") or link or "",
        link,
        _real_date(instant_of(timegm(date) * 1000)) if date else None,
        title,
        html(content),
        html(summary),
        entry.get("language")
        or (content or summary).get("language")
        or feed.feed.get("language", ""),
        tuple(tag.get("label") or tag.get("term") or "" for tag in entry.get("tags", ())),
        tuple(filter(None, (_link(cover, page) for cover in covers))),
        claims_date="published" in entry or "updated" in entry,
    )


def _clean(html: str, base: str) -> str:
    """Other servers cannot follow a relative link."""
    return nh3.clean(html, url_relative=("rewrite_with_base", base))


def _json_feed(body: bytes, url: str) -> list[FeedEntry]:
    try:
        feed = parse(body.decode(json.detect_encoding(body)))
    except ValueError as error:
        raise FeedError(f"{url} is not JSON: {error}") from None
    items = feed.get("items")
    if "jsonfeed.org" not in str(feed.get("version")) or not isinstance(items, list):
        raise FeedError(f"{url} is JSON, but no JSON Feed: that has a `version` and `items`.")
    return _readable(lambda item: _json_entry(item, feed, url), items, url)


def _json_entry(item: object, feed: Json, feed_url: str) -> FeedEntry:
    if not isinstance(item, dict):
        raise FeedError(f"An item of {feed_url} is no JSON object.")
    link = _link(_text(item.get("url")), feed_url)
    date = _text(item.get("date_published") or item.get("date_modified"))
    try:
        published = datetime.fromisoformat(date.upper()) if date else None
    except ValueError:
        raise FeedError(f"{feed_url} has the date {date[:40]!r}, which is not RFC 3339.") from None
    page = link or feed_url
    cover = _link(_text(item.get("image") or item.get("banner_image")), page)
    return FeedEntry(
        _text(item.get("id")) or link or "",
        link,
        published and _real_date(published.replace(tzinfo=published.tzinfo or UTC)),
        _text(item.get("title")),
        _clean(_text(item.get("content_html")), page)
        or paragraphs(_text(item.get("content_text"))),
        paragraphs(_text(item.get("summary"))),
        _text(item.get("language") or feed.get("language")),
        tuple(map(_text, as_list(item.get("tags")))),
        (cover,) if cover else (),
        claims_date=bool(date),
    )


def _text(value: object) -> str:
    # A template that cuts a text short can leave half of an emoji, and one that copies, anything.
    return legible(str(value)) if isinstance(value, (str, int)) else ""


def _real_date(date: datetime) -> datetime | None:
    """The first and last years stand for none: Hugo dates an undated page 0001-01-01."""
    return date if MINYEAR < date.year < MAXYEAR else None


def _link(link: str | None, feed_url: str) -> str | None:
    try:
        return web_url(urljoin(feed_url, link.strip())) if link else None
    except ValueError:
        return None

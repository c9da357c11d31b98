"""Reads an Atom, RSS or JSON feed as posts."""

import io
from calendar import timegm
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from html import unescape
from typing import Any
from urllib.parse import urljoin

import feedparser  # type: ignore[import-untyped]
import nh3

from fedify_netlify.activitypub.actors.documents import paragraphs
from fedify_netlify.activitypub.actors.errors import FeedError
from fedify_netlify.activitypub.actors.followers import web_url
from fedify_netlify.activitypub.actors.home import Json
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.kv import instant_of
from fedify_netlify.text.saved import decode_saved

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class FeedEntry:
    id: str
    url: str | None
    published: datetime | None
    title: str
    content: str
    summary: str

    def as_post(self) -> Json:
        """Without its date, which is no change worth an Update."""
        post = {"name": self.title, "content": self.content or self.summary, "url": self.url}
        if self.title and self.content and self.summary != self.content:
            # On a Note it would be a content warning.
            post["summary"] = self.summary
        kind = "Article" if self.title else "Note"
        return {"type": kind, **{name: value for name, value in post.items() if value}}


def read_feed(body: bytes, url: str, content_type: str = "") -> list[FeedEntry]:
    """Each entry once. Raises FeedError unless all of the feed can be read."""
    # Templates often leave a blank line before the XML declaration.
    body = body.removeprefix(_BYTE_ORDER_MARK).lstrip(b" \t\r\n")
    is_json = decode_saved(body[:64]).lstrip().startswith("{")
    entries = _json_feed(body, url) if is_json else _xml_feed(body, url, content_type)
    if not all(entry.id for entry in entries):
        raise FeedError(f"An entry of {url} has neither an id nor a link. Give each one of them.")
    first: dict[str, FeedEntry] = {}
    for entry in entries:
        first.setdefault(entry.id, entry)
    return list(first.values())


def _xml_feed(body: bytes, url: str, content_type: str) -> list[FeedEntry]:
    headers = {"content-type": content_type if "charset" in content_type else "application/xml"}
    headers["content-location"] = url
    try:
        # As a stream, or it would take the bytes for a file's name.
        feed = feedparser.parse(io.BytesIO(body), response_headers=headers)
    except (ValueError, OverflowError) as error:
        raise FeedError(f"{url} is not well-formed: a character is invalid ({error}).") from None
    if not feed.get("version"):
        raise FeedError(f"{url} is no Atom, RSS or JSON feed. Check its address.")
    if feed.bozo and not isinstance(feed.bozo_exception, feedparser.ThingsNobodyCaresAboutButMe):
        raise FeedError(f"{url} is not well-formed: {feed.bozo_exception}")
    return [_xml_entry(dict(entry), url) for entry in feed.entries]


def _xml_entry(entry: Mapping[str, Any], feed_url: str) -> FeedEntry:
    link = _link(entry.get("link"), feed_url)
    date = entry.get("published_parsed") or entry.get("updated_parsed")
    title = entry.get("title_detail", {})
    return FeedEntry(
        entry.get("id") or link or "",
        link,
        _real_date(instant_of(timegm(date) * 1000)) if date else None,
        _plain(title.get("value", ""))
        if "html" in title.get("type", "")
        else entry.get("title", ""),
        _html(next(iter(entry.get("content", ())), {})),
        _html(entry.get("summary_detail", {})),
    )


def _html(text: Mapping[str, str]) -> str:
    value = text.get("value", "")
    return paragraphs(value) if text.get("type") == "text/plain" else value


def _plain(html: str) -> str:
    return unescape(nh3.clean(html, tags=set()))


def _json_feed(body: bytes, url: str) -> list[FeedEntry]:
    try:
        feed = parse(decode_saved(body))
    except ValueError as error:
        raise FeedError(f"{url} is not JSON: {error}") from None
    items = feed.get("items")
    if "jsonfeed.org" not in str(feed.get("version")) or not isinstance(items, list):
        raise FeedError(f"{url} is JSON, but no JSON Feed: that has a `version` and `items`.")
    if not all(isinstance(item, dict) for item in items):
        raise FeedError(f"An item of {url} is no JSON object.")
    return [_json_entry(item, url) for item in items]


def _json_entry(item: Json, feed_url: str) -> FeedEntry:
    def text(name: str) -> str:
        value = item.get(name)
        # A template that cuts a text short can leave half of an emoji.
        return str(value).encode(errors="ignore").decode() if isinstance(value, (str, int)) else ""

    link = _link(text("url"), feed_url)
    date = text("date_published") or text("date_modified")
    try:
        published = datetime.fromisoformat(date.upper()) if date else None
    except ValueError:
        raise FeedError(f"{feed_url} has the date {date[:40]!r}, which is not RFC 3339.") from None
    # Other servers cannot follow a relative link.
    html = nh3.clean(text("content_html"), url_relative=("rewrite_with_base", link or feed_url))
    return FeedEntry(
        text("id") or link or "",
        link,
        published and _real_date(published.replace(tzinfo=published.tzinfo or UTC)),
        text("title"),
        html or paragraphs(text("content_text")),
        paragraphs(text("summary")),
    )


def _real_date(date: datetime) -> datetime | None:
    """The first and last years stand for none: Hugo dates an undated page 0001-01-01."""
    return date if MINYEAR < date.year < MAXYEAR else None


def _link(link: str | None, feed_url: str) -> str | None:
    try:
        return web_url(urljoin(feed_url, link.strip())) if link else None
    except ValueError:
        return None

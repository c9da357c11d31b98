"""An entry of a feed, and the post that is made of it."""

import mimetypes
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from html import escape
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

from fedify_netlify.activitypub.actors.addresses import MAX_SLUG_BYTES, is_slug
from fedify_netlify.activitypub.actors.stored.followers import web_url
from fedify_netlify.activitypub.actors.stored.home import Json, digest
from fedify_netlify.activitypub.sanitizing import words_of
from fedify_netlify.core.jsontext import stringify

# Misskey's inboxes take 64 KB, of which the activity around the post needs some.
MAX_POST_BYTES = 56_000
_MAX_PICTURES = 4
_MAX_HASHTAGS = 20
_MAX_ALT = 1500
_EXCERPT = 500
_LANGUAGE = re.compile(r"[a-z]{2,3}(?=$|[-_])", re.IGNORECASE)


@dataclass(frozen=True)
class FeedEntry:
    id: str
    url: str | None
    published: datetime | None
    title: str
    content: str
    summary: str
    language: str = ""
    categories: tuple[str, ...] = ()
    covers: tuple[str, ...] = ()
    """Pictures that the feed names beside the text."""
    claims_date: bool = False
    """Whether the feed gives a date, even a placeholder such as 0001-01-01."""

    @property
    def slug(self) -> str:
        """The page's path, so that a template can name its post."""
        path = unquote(urlsplit(self.url or "").path).strip("/").removeprefix("posts/")
        fits = is_slug(path) and len(path.encode()) <= MAX_SLUG_BYTES - 8
        return path if fits else digest(self.id)

    @property
    def filter_digest(self) -> str:
        """A digest of it that changes with what `matches` looks at."""
        return digest(stringify([self.id, urlsplit(self.url or "").path, sorted(self.categories)]))

    def matches(self, rules: Iterable[str]) -> bool:
        """Each is a path, with `*` for anything, or "#category"."""
        path = unquote(urlsplit(self.url or "").path)
        tags = {_hashtag(category).casefold() for category in self.categories} - {""}
        return any(
            _hashtag(rule).casefold() in tags
            if rule.startswith("#")
            else fnmatchcase(path, rule) or path.rstrip("/") == rule.rstrip("/")
            for rule in rules
        )

    def as_post(self, max_bytes: int = MAX_POST_BYTES) -> Json:
        """Without its date, which is no change worth an Update."""
        content = self.content or self.summary
        title = " ".join(re.split(r"[ \t\r\n]+", self.title.strip()))[:_EXCERPT]
        post: Json = {"type": "Article" if title else "Note", "name": title}
        post |= {"url": self.url, "tag": self._hashtags(), "attachment": self._pictures()}
        if title:
            # Mastodon shows it in place of the content. On a Note it would be a content warning.
            is_own = self.summary not in ("", content) and len(self.summary) <= 4 * _EXCERPT
            post["summary"] = self.summary if is_own else _excerpt(self.summary or content)
        whole = self._with_text(post, content)
        # Its language doubles its text, and is the first to go.
        for form in (whole, {name: value for name, value in whole.items() if name != "contentMap"}):
            if len(stringify(form).encode()) <= max_bytes:
                return form
        link = f'<p><a href="{escape(self.url)}">{escape(self.url)}</a></p>' if self.url else ""
        return self._with_text(post, _excerpt(content) + link)

    def as_first_stored(self) -> Json:
        """The form whose digest 0.2.0 stored."""
        post = {"name": self.title, "content": self.content or self.summary, "url": self.url}
        if self.title and self.content and self.summary != self.content:
            post["summary"] = self.summary
        kind = "Article" if self.title else "Note"
        return {"type": kind, **{name: value for name, value in post.items() if value}}

    def _with_text(self, post: Json, content: str) -> Json:
        post = post | {"content": content}
        if content and (language := _LANGUAGE.match(self.language.strip())):
            # Mastodon knows regions only for Chinese.
            code, region = language[0].lower(), self.language.strip()[3:].upper()
            has_region = code == "zh" and region in ("CN", "HK", "TW")
            post["contentMap"] = {f"zh-{region}" if has_region else code: content}
        return {name: value for name, value in post.items() if value}

    def _hashtags(self) -> list[Json]:
        names = {name.casefold(): name for name in map(_hashtag, self.categories) if name}
        return [{"type": "Hashtag", "name": f"#{name}"} for name in names.values()][:_MAX_HASHTAGS]

    def _pictures(self) -> list[Json]:
        finder = _Pictures(dict.fromkeys(self.covers, ""))
        for html in (self.content, self.summary):
            if "<img" in html:
                finder.feed(html)
        pictures = []
        for url, alt in finder.found.items():
            kind = mimetypes.guess_type(urlsplit(url).path)[0]
            # Mastodon takes no SVG, and would show a broken picture.
            if kind != "image/svg+xml":
                members = {"type": "Image", "url": url, "mediaType": kind, "name": alt[:_MAX_ALT]}
                pictures.append({name: value for name, value in members.items() if value})
        return pictures[:_MAX_PICTURES]


class _Pictures(HTMLParser):
    def __init__(self, found: dict[str, str]) -> None:
        super().__init__()
        self.found = found

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        members = dict(attrs)
        is_counter = "1" in (members.get("width"), members.get("height"))
        if tag == "img" and not is_counter and (url := web_url(members.get("src"))):
            self.found[url] = self.found.get(url) or members.get("alt") or ""


def page_key(url: str) -> str:
    """The same for each spelling of a page's address, and at each of the site's domains."""
    parts = urlsplit(url)
    path = unicodedata.normalize("NFC", unquote(parts.path)).casefold()
    path = re.sub(r"(/index)?\.html?$", "", path).rstrip("/")
    query = "&".join(pair for pair in parts.query.split("&") if not pair.startswith("utm_"))
    return f"{path}?{query}#{parts.fragment}"


def _excerpt(html: str) -> str:
    words = words_of(html)
    if len(words) > _EXCERPT:
        start = words[:_EXCERPT]
        words = (start.rpartition(" ")[0] if " " in start[-50:] else start) + "…"
    return f"<p>{escape(words, quote=False)}</p>" if words else ""


def _hashtag(category: str) -> str:
    # Marks count, as many scripts write their vowels with them.
    kept = (c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in category[:100])
    words = "".join(kept).split()
    name = "".join(word[0].upper() + word[1:] for word in words) if words[1:] else "".join(words)
    return "" if name.isdigit() else name

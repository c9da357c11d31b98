"""Finds an existing site's feed: in its built pages, or else by how it is built."""

from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from fedify_netlify.operations.starter.existing import Existing

_TYPES = ("application/atom+xml", "application/rss+xml", "application/feed+json")
_USUAL_PATHS = (
    *("/feed.xml", "/atom.xml", "/rss.xml", "/index.xml", "/feed.json"),
    *("/feeds/all.atom.xml", "/feed/feed.xml", "/blog/feed.xml", "/blog/rss.xml"),
)


class Blog(NamedTuple):
    title: str | None
    feed: str | None


def find_blog(existing: Existing) -> Blog:
    home, built = _HomePage(), existing.publish_folder
    if built:
        home.feed(existing.text(built / "index.html"))
    paths = (*home.feeds, *_USUAL_PATHS)
    feeds = [path for path in paths if built and existing.text(built / unquote(path[1:]))]
    # Astro makes a feed with an endpoint, which is named after its path.
    pages = existing.folder / "src/pages"
    feeds += [path for path in _USUAL_PATHS if any(pages.glob(f"{path[1:]}.[jt]s"))]
    usual = existing.generator.feed if existing.generator else None
    return Blog(" ".join(home.title.split()) or None, next(iter(feeds), usual))


class _HomePage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.feeds: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        if tag == "link" and link.get("type") in _TYPES and (address := link.get("href")):
            try:
                path = urlsplit(urljoin("/", address)).path
            except ValueError:
                return
            if "comments" not in path:
                self.feeds.append(path)

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title" and not self.title:
            self.title = data

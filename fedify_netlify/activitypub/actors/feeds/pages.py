"""Fetches a feed, and the pages of the posts that it no longer lists."""

import re
from dataclasses import dataclass
from datetime import timedelta
from html import unescape
from urllib.parse import urljoin

from fedify_netlify.activitypub.activities import origin_of_id
from fedify_netlify.activitypub.actors.stored.home import Home, Json
from fedify_netlify.activitypub.sanitizing import words_of
from fedify_netlify.http.errors import DeliveryError
from fedify_netlify.http.guarded import GuardedClient
from fedify_netlify.http.messages import Response

_MAX_PAGE_BYTES = 2_000_000
# How static generators keep an old path alive.
_REFRESH = re.compile(r"""<meta[^<>]{0,200}?content=["']?0; ?url=[']?([^"'<>\s]+)""", re.IGNORECASE)
_TIMEOUT = timedelta(seconds=10)
# A feed may add a few words of its own, such as "Read more".
_ENOUGH_OF_THE_WORDS = 0.9


@dataclass(frozen=True)
class Page:
    place: str
    """Where its address now leads."""
    html: str = ""

    def shows(self, post: Json) -> bool:
        """Whether it has the post's words, unlike a notice of removal or a catch-all page."""
        words = _words(f"{post.get('name', '')} {words_of(post.get('content', ''))}")
        found = words & _words(words_of(self.html))
        return bool(found) and len(found) >= _ENOUGH_OF_THE_WORDS * len(words)


class Pages:
    def __init__(self, home: Home) -> None:
        self._home = home
        # The site's own address is not a stranger's choice, and under `dev` it is on this machine.
        self._own_site = GuardedClient(timeout=_TIMEOUT, allow_private=True, runtime=home.runtime)

    async def aclose(self) -> None:
        await self._own_site.aclose()

    async def get(self, url: str, max_bytes: int) -> tuple[str, Response]:
        client = self._own_site if origin_of_id(url) == self._home.origin() else self._home.client
        headers = {"accept": "*/*", "user-agent": "fedify-netlify", "cache-control": "no-cache"}
        final, response = await client.fetch("GET", url, headers, max_bytes=max_bytes)
        return final.url, response

    async def find(self, url: str, origin: str | None) -> Page | None:
        """None if it is gone. `origin` is where the pages are now, which may have changed."""
        page = await self._at(url)
        if page is None and origin and origin != origin_of_id(url):
            return await self._at(origin + re.sub(r"^[^/]*//[^/?#]*", "", url))
        return page

    async def _at(self, url: str) -> Page | None:
        try:
            final, response = await self.get(url, _MAX_PAGE_BYTES)
            html = response.body.decode(errors="replace") if response.is_success else ""
            refresh = _REFRESH.search(html[:4096])
            place = urljoin(final, unescape(refresh[1])) if refresh else final
        except (DeliveryError, ValueError):
            return Page(url)
        return None if response.status in (404, 410) else Page(place, html)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))

"""The URLs of a site's actors and posts. Other servers remember them, so they never change."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urljoin, urlsplit

# No page lives under these, since a function cannot pass a request on to a static file.
PATHS = ("/.well-known/webfinger", "/.well-known/nodeinfo", "/ap/*")
MAX_SLUG_BYTES = 200

_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,62}[a-z0-9_])?")


@dataclass(frozen=True)
class Addresses:
    origin: str
    former: tuple[str, ...] = ()
    """Ids at these origins are the site's too, and no new one is made there."""

    @property
    def origins(self) -> tuple[str, ...]:
        return self.origin, *self.former

    @property
    def host(self) -> str:
        return self.origin.partition("://")[2]

    @property
    def shared_inbox(self) -> str:
        return f"{self.origin}/ap/inbox"

    def actor(self, name: str) -> str:
        return f"{self.origin}/ap/actors/{name}"

    def post(self, slug: str) -> str:
        return f"{self.origin}/ap/posts/{quote(slug)}"

    def absolute(self, path_or_url: str) -> str:
        return urljoin(f"{self.origin}/", path_or_url)

    def name_in(self, url: str | None) -> str | None:
        """The name of the local actor that `url` would be the id of."""
        name = self._after("/ap/actors/", url)
        return name if is_name(name) else None

    def slug_in(self, url: str | None) -> str | None:
        slug = unquote(self._after("/ap/posts/", url))
        return slug if is_slug(slug) else None

    def _after(self, path: str, url: str | None) -> str:
        prefixes = (origin + path for origin in self.origins)
        return next((url[len(p) :] for p in prefixes if url and url.startswith(p)), "")


def is_loopback(origin: str) -> bool:
    """Such a site is under development, and its port may differ at each start."""
    return urlsplit(origin).hostname in ("127.0.0.1", "localhost", "::1")


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_slug(slug: str) -> bool:
    return (
        slug.isprintable()
        and len(slug.encode()) <= MAX_SLUG_BYTES
        and all(part not in ("", ".", "..") for part in slug.split("/"))
    )

"""Makes another server's HTML safe to put in a page, with nh3."""

import re
from functools import cache
from html import unescape
from typing import Any

from fedify_netlify.activitypub.errors import MissingExtraError
from fedify_netlify.text.printing import SURROGATE

_TAGS = frozenset(
    {
        *("p", "br", "span", "a", "del", "s", "pre", "code", "em", "strong", "b", "i", "u"),
        *("ul", "ol", "li", "blockquote", "ruby", "rt", "rp", "sub", "sup"),
    }
)
_CLASSES = {"h-card", "u-url", "mention", "hashtag", "ellipsis", "invisible"}
# Parsing takes time by the square of the nesting: 60,000 open tags take over ten seconds.
MAX_TAGS = 1000
MAX_LENGTH = 65_536
_MOST_GROWTH = 16
_BREAK = re.compile(
    r"<(?=/?(?:p|br|div|li|h[1-6]|t[dh]|pre|blockquote|figcaption)\b)", re.IGNORECASE
)


def sanitize_html(html: str | None) -> str:
    """Keeps text, simple formatting and http(s) links, and drops the rest.

    None gives "". What follows the first 1,000 tags or 65,536 characters is cut off.
    """
    if html is not None and not isinstance(html, str):
        raise TypeError(f"HTML is a string, not a {type(html).__name__}.")
    if not html:
        return ""
    start = "<".join(html[:MAX_LENGTH].split("<", MAX_TAGS + 1)[: MAX_TAGS + 1])
    start = SURROGATE.sub("\ufffd", start)
    safe: str = _cleaner(_TAGS).clean(start)
    # A tag that is left open is repeated in every later paragraph.
    if len(safe) > _MOST_GROWTH * len(start):
        safe = _cleaner(frozenset()).clean(start)
    return safe


def words_of(html: str) -> str:
    """The text that HTML shows, on one line. It is for the site's own, so it cuts nothing off."""
    return " ".join(unescape(_cleaner(frozenset()).clean(_BREAK.sub(" <", html))).split())


@cache
def _cleaner(tags: frozenset[str]) -> Any:
    try:
        import nh3
    except ImportError as error:
        raise MissingExtraError(
            "Sanitising HTML needs the `nh3` package. Install it with: pip install "
            "'fedify-netlify[delivery]', or add nh3 to `python.requirements` in the YAML."
        ) from error
    return nh3.Cleaner(
        tags=set(tags),
        attributes={"*": set(), "a": {"href"}, "ol": {"start", "reversed"}},
        allowed_classes={"a": _CLASSES, "span": _CLASSES},
        url_schemes={"http", "https"},
        url_relative="deny",
        link_rel="nofollow noopener noreferrer ugc",
    )

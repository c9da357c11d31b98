"""Makes another server's HTML safe to put in a page, with nh3."""

import re
from functools import cache
from typing import Any

from fedify_netlify.activitypub.errors import MissingExtraError

_TAGS = {
    *("p", "br", "span", "a", "del", "s", "pre", "code", "em", "strong", "b", "i", "u"),
    *("ul", "ol", "li", "blockquote", "ruby", "rt", "rp", "sub", "sup"),
}
_CLASSES = {"h-card", "u-url", "mention", "hashtag", "ellipsis", "invisible"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def sanitize_html(html: str | None) -> str:
    """Keeps text, simple formatting and http(s) links, and drops the rest. None gives ""."""
    if html is not None and not isinstance(html, str):
        raise TypeError(f"HTML is a string, not a {type(html).__name__}.")
    return str(_cleaner().clean(_SURROGATE.sub("\ufffd", html))) if html else ""


@cache
def _cleaner() -> Any:
    try:
        import nh3
    except ImportError as error:
        raise MissingExtraError(
            "Sanitising HTML needs the `nh3` package. Install it with: pip install "
            "'fedify-netlify[delivery]', or add nh3 to `python.requirements` in the YAML."
        ) from error
    return nh3.Cleaner(
        tags=_TAGS,
        attributes={"*": set(), "a": {"href"}, "ol": {"start", "reversed"}},
        allowed_classes={"a": _CLASSES, "span": _CLASSES},
        url_schemes={"http", "https"},
        url_relative="deny",
        link_rel="nofollow noopener noreferrer ugc",
    )

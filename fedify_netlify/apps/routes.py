"""Which paths an app answers, by the URL patterns that Netlify uses."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from urlpattern import URLPattern

DASHBOARD_PREFIX = "/.fedify-netlify"
RESERVED = {"/.netlify": "Netlify's own functions", DASHBOARD_PREFIX: "the dashboard"}

_VARIABLE_PART = re.compile(r"(?<!\\)(?:(?::\w+)?\((?:[^()]|\([^()]*\))*\)|:\w+|\*)[?*+]?")
_GROUP = re.compile(r"\{([^{}]*)\}([?*+]?)")
_MOST_GUESSES = 2000


class Route:
    """Its patterns must be valid."""

    def __init__(self, paths: Sequence[str], excluded: Sequence[str] = ()) -> None:
        self.paths = list(paths)
        # A pattern such as /* would otherwise take the requests of the queues' router.
        taken = [
            f"{prefix}/*"
            for prefix in RESERVED
            if any(_shared_paths(path, f"{prefix}/*") for path in paths)
        ]
        self.excluded = list(dict.fromkeys([*excluded, *taken]))

    def takes(self, path: str) -> bool:
        """`path` is still escaped."""
        return any(_matches(pattern, path) for pattern in self.paths) and not any(
            _matches(pattern, path) for pattern in self.excluded
        )

    def overlap(self, pattern: str, other: "Route") -> str | None:
        """A path of one of its patterns that `other` takes too."""
        shared = (path for theirs in other.paths for path in _shared_paths(pattern, theirs))
        return next((path for path in shared if self.takes(path) and other.takes(path)), None)


def pattern_problem(pattern: str) -> str | None:
    if re.search(r"<[\w:]+>|/\{\w+(:\w+)?\}", pattern):
        return "this is a framework's syntax: write :name for one segment, and * for any number"
    if re.search(r"#|\?\w+=|\s", pattern):
        return "a pattern holds only a path, with no query, fragment or space"
    try:
        _compiled(pattern)
    except (TypeError, ValueError):
        if re.search(r"\(\?<?[=!]", pattern):
            return "a pattern cannot look ahead or behind: use `excluded_paths`"
        return "it is no URL pattern: write it as /hook, /users/:name or /api/*"
    return None


def reserved_for(path: str) -> str | None:
    return RESERVED.get("/" + path.lower().split("/")[1].rstrip("*"))


def normal_path(path: str) -> str:
    """As the URL standard has it, and so the function: without dot segments, and all in ASCII."""
    match = _compiled("*").exec({"pathname": path})
    return match["pathname"]["input"] if match else path


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> "URLPattern":
    from urlpattern import URLPattern

    return URLPattern({"pathname": pattern}, {"ignoreCase": True})


def _matches(pattern: str, path: str) -> bool:
    """Netlify allows one more slash at the end."""
    spellings = {path, path.removesuffix("/") or "/"}
    return any(_compiled(pattern).test({"pathname": spelling}) for spelling in spellings)


@lru_cache(maxsize=1024)
def _shared_paths(first: str, second: str) -> list[str]:
    """Found by filling each pattern with pieces of the other, so every one is a true example."""
    guesses = dict.fromkeys([*_filled(first, second), *_filled(second, first)])
    return [path for path in guesses if _matches(first, path) and _matches(second, path)]


def _filled(pattern: str, other: str) -> Iterator[str]:
    pieces = ["x", "1", *re.findall(r"[\w-]+", "".join(re.findall(r"\(.*?\)", pattern + other)))]
    for form in _forms(other):
        segments = "x".join(form).split("/")[1:]
        ends = range(len(segments) + 1)
        pieces += ["/".join(segments[start:end]) for end in ends for start in range(end)]
    for first, *rest in _forms(pattern):
        fillings = product(dict.fromkeys([*pieces, ""]), repeat=len(rest))
        for filling in islice(fillings, _MOST_GUESSES):
            yield first + "".join(map("".join, zip(filling, rest, strict=True)))


def _forms(pattern: str) -> list[list[str]]:
    """The fixed texts around its variable parts: with its optional groups, and without."""
    marked = _VARIABLE_PART.sub("\0", pattern)
    forms = _GROUP.sub(r"\1", marked), _GROUP.sub(lambda g: "" if g[2] else g[1], marked)
    return [form.replace("\\", "").split("\0") for form in dict.fromkeys(forms)]

"""Trims a record that is too large, at the expense of whoever has sent the most."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.generated.models.actor_records import StoredNotification, StoredReaction

T = TypeVar("T", StoredReaction, StoredNotification)

# Under a country's code, these are registries' own labels. Any other is somebody's domain.
_SECOND_LEVELS = frozenset(
    {"ac", "co", "com", "edu", "go", "gob", "gov", "gr", "id", "in", "ltd", "me", "ne", "net"}
    | {"nom", "or", "org", "pe", "plc", "pp", "sch", "web"}
)


def domain_of(url: str) -> str:
    """Without subdomains, which cost a sender nothing. `example.co.uk` keeps its three parts."""
    labels = (urlsplit(url).hostname or "").rstrip(".").split(".")
    is_national = len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _SECOND_LEVELS
    return ".".join(labels[-3 if is_national else -2 :])


def fitted(items: Sequence[T], max_bytes: int, choose: Callable[[list[int]], int]) -> list[T]:
    """Drops items of the largest account of the largest domain. `choose` picks their indexes."""
    sizes = {place: len(stringify(item).encode()) + 1 for place, item in enumerate(items)}
    while sum(sizes.values()) > max_bytes:
        places = list(sizes)
        for party_of in (domain_of, str):
            parties = {place: party_of(items[place].actor) for place in places}
            shares = Counter[str]()
            for place, party in parties.items():
                shares[party] += sizes[place]
            # Of equals, the latest to arrive.
            largest = max(reversed(shares), key=shares.__getitem__)
            places = [place for place in places if parties[place] == largest]
        del sizes[choose(places)]
    return [items[place] for place in sizes]

import json
from contextlib import suppress
from typing import Any

from fedify_netlify.config import Site
from fedify_netlify.core.kv import KvKey, as_key
from fedify_netlify.dashboard.board import PAGE_ROWS, Visit
from fedify_netlify.dashboard.keys import path_in
from fedify_netlify.dashboard.readings import NotReadYetError
from fedify_netlify.operations import RefusedError
from fedify_netlify.operations.kv.browsing import EntryPage, count_prefixes, read_page


async def show(visit: Visit) -> dict[str, Any]:
    stores = list(visit.board.site.stores)
    store, prefix = visit.query.get("store", next(iter(stores), "")), _prefix(visit)
    if not stores:
        return {"page": None}
    if store not in stores:
        raise RefusedError(f"The YAML declares no store {store!r}.")
    page, below = await visit.read(_page, store, prefix, visit.page), {}
    # Counting lists every key, so a large store's page comes first, and its counts with a refresh.
    if visit.is_refresh or not page.has_more:
        with suppress(NotReadYetError):
            below = await visit.read(_prefixes, store, prefix)
    return {"stores": stores, "store": store, "prefix": prefix, "page": page, "below": below}


async def _page(site: Site, store: str, prefix: KvKey, page: int) -> EntryPage:
    return await read_page(site.stores[store], prefix, (page - 1) * PAGE_ROWS, PAGE_ROWS)


async def _prefixes(site: Site, store: str, prefix: KvKey) -> dict[str, int]:
    return await count_prefixes(site.stores[store], prefix)


def _prefix(visit: Visit) -> KvKey:
    text = visit.query.get("prefix", "").strip()
    try:
        parts = json.loads(text) if text.startswith("[") else path_in(text)
        return as_key(list(parts), empty=True)
    except (ValueError, TypeError, RecursionError):
        raise ValueError('A prefix is like users / 7, or a list such as ["users", "7"].') from None

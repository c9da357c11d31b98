"""Fills in the sections that make a queue safe, so that the shortest YAML has them all."""

from typing import Any

from fedify_netlify.backend_api.traits import store_traits
from fedify_netlify.config.actors import fill_in_for_actors
from fedify_netlify.durable.notes import OWN_STORE
from fedify_netlify.generated.models.config import SiteConfig

# Longer than the sweep takes to send a lost message again, so only one that was never sent goes.
DEFAULT_GAP_TIMEOUT = "1h"

_SECTIONS = ("ordering", "deduplication", "jobs", "limits", "dead_letters", "delivery")
# A section that names no store takes that of the first of these to name one.
_SHARES_WITH = {
    "deduplication": ("delivery", "ordering"),
    "limits": ("jobs", "ordering", "deduplication"),
    "dead_letters": ("ordering", "deduplication"),
    "delivery": ("deduplication", "ordering"),
}


def with_defaults(config: dict[str, Any]) -> SiteConfig:
    """`config` has the schema's shape, and is changed in place."""
    fill_in_for_actors(config)
    stores = store_traits(SiteConfig.from_wire(config))
    fit = {name for name, store in stores.items() if store.has_cas}
    for name, queue in config.get("queues", {}).items():
        if queue.get("type", "netlify") == "netlify":
            # An anchor may stand for several queues' settings.
            config["queues"][name] = _filled(queue, fit)
    used = (
        section.get("store")
        for queue in config.get("queues", {}).values()
        for section in queue.values()
        if isinstance(section, dict)
    )
    if OWN_STORE in used:
        config["stores"] = {**config.get("stores", {})}
        config["stores"].setdefault(OWN_STORE, {"type": "netlify-blobs"})
    return SiteConfig.from_wire(config)


def _filled(queue: dict[str, Any], fit: set[str]) -> dict[str, Any]:
    consumer = queue.get("consumer", {}).get("type")
    is_python = consumer in ("python", "remote")
    queue = {**queue, "jobs": {}} if queue.get("jobs") is True else queue
    named = {s: queue[s]["store"] for s in _SECTIONS if "store" in (queue.get(s) or {})}
    filled = dict(queue)
    for section in _SECTIONS:
        if queue.get(section) is False:
            del filled[section]
        elif section in queue or _is_wanted(section, queue, consumer):
            shared = (named.get(other) for other in _SHARES_WITH.get(section, ()))
            usable = (s for s in shared if s in fit or (s and section == "delivery"))
            store = named.get(section) or queue.get("store") or next(usable, OWN_STORE)
            if is_python or "store" in queue or section != "delivery":
                filled[section] = {**queue.get(section, {}), "store": store}
    if ordering := filled.get("ordering"):
        if ordering.get("gap_timeout") is False:
            del ordering["gap_timeout"]
        elif is_python:
            ordering.setdefault("gap_timeout", DEFAULT_GAP_TIMEOUT)
    return filled


def _is_wanted(section: str, queue: dict[str, Any], consumer: str | None) -> bool:
    if section == "ordering" and "filter" in queue:
        # A dropped event's sequence would never complete.
        return False
    if consumer == "fedify":
        return "store" in queue and section in ("ordering", "deduplication")
    return consumer is not None or "store" in queue

"""A site, as the admin of its Netlify queues sees it."""

from collections.abc import Mapping
from typing import Protocol

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.netlify.queue import NetlifyMessageQueue
from fedify_netlify.errors import DeployContextError


class NetlifySite(SiteView, Protocol):
    @property
    def queues(self) -> Mapping[str, NetlifyMessageQueue]: ...


def context_refusal(site: NetlifySite, queue: str) -> str | None:
    """A preview may share production's ordering store, and would judge it by its own events."""
    return site.queues[queue].driver.context_refusal(site.runtime.environ.get("CONTEXT"))


def check_context(site: NetlifySite, queue: str) -> None:
    if refusal := context_refusal(site, queue):
        raise DeployContextError(f"Nothing was changed: {refusal}.")

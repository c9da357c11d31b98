"""Builds a site's memory stores."""

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.core.memory import MemoryKvStore
from fedify_netlify.generated.models.config import MemoryStoreConfig


def build_store(site: SiteView, name: str, config: MemoryStoreConfig) -> MemoryKvStore:
    return MemoryKvStore(ttls=settings.ttls(config), runtime=site.runtime)

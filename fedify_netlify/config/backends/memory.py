from fedify_netlify.config.site import Site
from fedify_netlify.core import settings
from fedify_netlify.core.memory import MemoryKvStore
from fedify_netlify.generated.models.config import MemoryStoreConfig


def build_store(site: Site, name: str, config: MemoryStoreConfig) -> MemoryKvStore:
    return MemoryKvStore(ttls=settings.ttls(config), runtime=site.runtime)

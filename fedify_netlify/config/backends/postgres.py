from fedify_netlify.config.site import Site
from fedify_netlify.core import settings
from fedify_netlify.generated.models.config import PostgresStoreConfig
from fedify_netlify.postgres import PostgresKvStore


def build_store(site: Site, name: str, config: PostgresStoreConfig) -> PostgresKvStore:
    return PostgresKvStore(
        settings.address(config.url, site.runtime),
        table_name=config.table,
        initialized=config.initialized,
        unlogged=config.unlogged,
        ttls=settings.ttls(config),
        runtime=site.runtime,
    )

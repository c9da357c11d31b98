"""Builds a site's PostgreSQL stores."""

from fedify_netlify.core import settings
from fedify_netlify.core.backends import SiteView
from fedify_netlify.generated.models.config import PostgresStoreConfig
from fedify_netlify.postgres.kv import PostgresKvStore


def build_store(site: SiteView, name: str, config: PostgresStoreConfig) -> PostgresKvStore:
    return PostgresKvStore(
        settings.address(config.url, site.runtime),
        table_name=config.table,
        initialized=config.initialized,
        unlogged=config.unlogged,
        ttls=settings.ttls(config),
        runtime=site.runtime,
    )

"""Builds a site's PostgreSQL stores."""

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.backends.postgres.kv import PostgresKvStore
from fedify_netlify.core.previews import has_database_branch
from fedify_netlify.generated.models.config import PostgresStoreConfig


def build_store(site: SiteView, name: str, config: PostgresStoreConfig) -> PostgresKvStore:
    store = PostgresKvStore(
        settings.address(config.url, site.runtime),
        table_name=config.table,
        initialized=config.initialized,
        unlogged=config.unlogged,
        ttls=settings.ttls(config),
        runtime=site.runtime,
    )
    has_branch = has_database_branch(site.runtime.environ, site.root)
    store.only_production_writes = settings.only_production_writes(config, has_branch=has_branch)
    return store

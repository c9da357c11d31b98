"""The PostgreSQL store, blocking."""

from fedify_netlify.backends.postgres import kv
from fedify_netlify.blocking.contracts import AtomicKvStore
from fedify_netlify.concurrency.blocking import blocking_form
from fedify_netlify.core.kv import Ttls
from fedify_netlify.core.runtime import Runtime, Setting


class PostgresKvStore(AtomicKvStore):
    """Shares its rows with the TypeScript class of the same name."""

    asynchronous: kv.PostgresKvStore
    table_name: str

    def __init__(
        self,
        url: Setting | None = None,
        *,
        table_name: str = "fedify_kv_v2",
        initialized: bool = False,
        unlogged: bool = False,
        max_connections: int = 10,
        ttls: Ttls | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(
            kv.PostgresKvStore(
                url,
                table_name=table_name,
                initialized=initialized,
                unlogged=unlogged,
                max_connections=max_connections,
                ttls=ttls,
                runtime=runtime,
            )
        )

    initialize = blocking_form(kv.PostgresKvStore.initialize)
    drop = blocking_form(kv.PostgresKvStore.drop)
    check_entry = blocking_form(kv.PostgresKvStore.check_entry)
    count_expired = blocking_form(kv.PostgresKvStore.count_expired)
    purge_expired = blocking_form(kv.PostgresKvStore.purge_expired)

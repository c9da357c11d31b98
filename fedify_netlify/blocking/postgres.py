"""The PostgreSQL store, blocking."""

from fedify_netlify.backends.postgres import kv
from fedify_netlify.blocking.contracts import AtomicKvStore
from fedify_netlify.blocking.faces import constructor_of
from fedify_netlify.concurrency.blocking import blocking_form


class PostgresKvStore(AtomicKvStore):
    """Shares its rows with the TypeScript class of the same name."""

    asynchronous: kv.PostgresKvStore
    table_name: str

    @constructor_of(kv.PostgresKvStore)
    def __init__(self) -> None: ...

    initialize = blocking_form(kv.PostgresKvStore.initialize)
    drop = blocking_form(kv.PostgresKvStore.drop)
    check_entry = blocking_form(kv.PostgresKvStore.check_entry)
    count_expired = blocking_form(kv.PostgresKvStore.count_expired)
    purge_expired = blocking_form(kv.PostgresKvStore.purge_expired)

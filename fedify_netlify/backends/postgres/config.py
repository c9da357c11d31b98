"""What the YAML may say of a PostgreSQL store, and what follows from it."""

from collections.abc import Iterator

from pydantic_core import MISSING

from fedify_netlify.backend_api.traits import FedifyStore, ProducerStore, StoreTraits, unexpanded
from fedify_netlify.backend_api.typescript import MARK, address_expression, literal, render
from fedify_netlify.backends.postgres.statements import Statements
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import PostgresStoreConfig
from fedify_netlify.text.hints import Flaw


class PostgresTraits(StoreTraits[PostgresStoreConfig]):
    has_web_url = False
    # `dev` removes the default variable, unless it is local.
    is_local_without_url = True
    packages = ("psycopg>=3.2", "psycopg-binary>=3.2")
    extra = "postgres"
    class_name = "PostgresKvStore"

    def failures(self) -> Iterator[Flaw]:
        yield from unexpanded(self.config, "table")
        try:
            Statements(self.config.table)
        except ValueError as error:
            yield ("table",), str(error)

    def loss(self) -> str | None:
        unlogged = self.config.unlogged
        return "is unlogged, so a crash empties it: remove `unlogged`" if unlogged else None

    def in_fedify(self) -> FedifyStore:
        imports = [
            'import { PostgresKvStore } from "@fedify/postgres";',
            'import postgres from "postgres";',
        ]
        if self.config.url is MISSING:
            url = "getConnectionString()"
            imports.append('import { getConnectionString } from "@netlify/database";')
        else:
            url = address_expression(self.config.url)
        # Never `initialized`: with it, Fedify up to 2.4 encodes each value twice.
        table: dict[str, object] = {"tableName": self.config.table}
        if self.config.unlogged:
            table["unlogged"] = True
        store = f"new PostgresKvStore(postgres(url), {literal(table)})"
        return FedifyStore(f"once(\n    (url) => {store},\n    () => {url},\n  )", tuple(imports))

    def in_producer(self) -> ProducerStore:
        url = address_expression(given(self.config.url, "${NETLIFY_DB_URL}"))
        table = literal(Statements(self.config.table).table)
        module = render(__package__, "postgres.mts.template", mark=MARK)
        return ProducerStore("postgres.mts", module, "postgresStore", f"() => {url}, {table}")


TRAITS = {"postgres": PostgresTraits}

import asyncio
import hashlib
import subprocess
import sys

import pytest

from fedify_netlify import (
    ABSENT,
    AsyncWorkloadsClient,
    ConfigError,
    KvEntry,
    NetlifyMessageQueue,
    PostgresKvStore,
    Runtime,
    load,
)
from fedify_netlify.errors import AuthenticationError, MissingCredentialsError
from tests.support.postgres import PASSWORD
from tests.support.store_contract import listed

STATE = ("fedify", "netlify", "ordering", "fedify:queue", "post/1")


def persistence(postgres, table):
    return postgres.sql("SELECT relpersistence FROM pg_class WHERE relname = %s", [table])[0][0]


async def make_unlogged(postgres, table):
    async with PostgresKvStore(postgres.url, table_name=table, unlogged=True) as kv:
        assert kv.crash_safe is False
        await kv.set(("cache",), 1)
    assert persistence(postgres, table) == "u"


async def test_racing_stores_create_one_logged_table_with_its_index(postgres, table):
    stores = [PostgresKvStore(postgres.url, table_name=table) for _ in range(16)]
    await asyncio.gather(*(kv.set((str(n),), n) for n, kv in enumerate(stores)))
    assert len(await listed(stores[0], ())) == 16
    await asyncio.gather(*(kv.aclose() for kv in stores))
    assert persistence(postgres, table) == "p"
    digest = hashlib.md5(f"public.{table}".encode()).hexdigest()
    indexes = postgres.sql("SELECT indexname FROM pg_indexes WHERE tablename = %s", [table])
    assert sorted(indexes) == [(f"idx_fedify_kv_expiry_{digest[:16]}",), (f"{table}_pkey",)]


async def test_set_up_survives_a_rival_that_takes_no_lock(kv, postgres, table):
    with postgres.connect() as rival, rival.transaction():
        rival.execute(
            f"CREATE TABLE {table} "
            "(key text[] PRIMARY KEY, value jsonb NOT NULL, created timestamptz, ttl interval)"
        )
        write = asyncio.ensure_future(kv.set(("k",), 1))
        async with asyncio.timeout(30):
            while not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.02)
    await write
    assert await kv.get(("k",)) == 1


async def test_a_tables_name_is_quoted_and_may_have_a_schema(postgres):
    postgres.sql('CREATE SCHEMA "My Site"')
    async with PostgresKvStore(postgres.url, table_name='My Site.K"v%s$1') as kv:
        await kv.set_many([(("k",), 1)])
    assert postgres.sql('SELECT key FROM "My Site"."K""v%s$1"') == [(["k"],)]
    for name in ("", "a.", "a.b.c", "x" * 64, "a\0"):
        with pytest.raises(ValueError, match="SCHEMA.TABLE"):
            PostgresKvStore(table_name=name)


async def test_an_unlogged_table_becomes_logged_by_default(kv, postgres, table):
    await make_unlogged(postgres, table)
    assert await kv.get(("cache",)) == 1
    assert persistence(postgres, table) == "u"
    await kv.set(STATE, {})
    assert persistence(postgres, table) == "p"


async def test_reads_create_nothing_and_notice_the_first_write(kv, postgres, table):
    assert await kv.get_many([("k",), ("l",)], 0) == [0, 0]
    assert await kv.cas(("k",), ABSENT, ABSENT) is True
    await kv.check_entry(KvEntry((*STATE, "x" * 5000), 1))
    assert postgres.sql("SELECT to_regclass(%s)", [table]) == [(None,)]
    async with PostgresKvStore(postgres.url, table_name=table) as other:
        await other.set(("k",), 1)
    assert await kv.get(("k",)) == 1


@pytest.mark.parametrize("option", ["unlogged", "initialized"])
async def test_an_unlogged_table_is_refused_for_ordering(postgres, netlify, table, option):
    await make_unlogged(postgres, table)
    async with (
        PostgresKvStore(postgres.url, table_name=table, **{option: True}) as kv,
        NetlifyMessageQueue(AsyncWorkloadsClient(runtime=netlify.runtime), ordering_kv=kv) as queue,
    ):
        with pytest.raises(ConfigError, match="unlogged"):
            await queue.enqueue({"type": "task"}, ordering_key="post/1")
        with pytest.raises(ConfigError, match="unlogged"):
            await kv.set_many([(("fedify-netlify", "parked", "0", "2"), {})])
        assert kv.crash_safe is False
        assert await listed(kv, ()) == {("cache",): 1}
    assert netlify.take_counts()["router"] == 0


async def test_ordering_is_accepted_once_the_table_is_logged(postgres, table):
    await make_unlogged(postgres, table)
    async with PostgresKvStore(postgres.url, table_name=table, initialized=True) as kv:
        with pytest.raises(ConfigError, match=f'ALTER TABLE "{table}" SET LOGGED'):
            await kv.set(STATE, {})
        postgres.sql(f'ALTER TABLE "{table}" SET LOGGED')
        await kv.set(STATE, {})
        assert kv.crash_safe is True


async def test_initialized_creates_nothing(postgres, table):
    async with PostgresKvStore(postgres.url, table_name=table, initialized=True) as kv:
        with pytest.raises(ConfigError, match="does not exist"):
            await kv.get(("k",))
    assert postgres.sql("SELECT to_regclass(%s)", [table]) == [(None,)]


async def test_a_read_only_user_can_read(postgres, table, caplog):
    await make_unlogged(postgres, table)
    postgres.sql(f"CREATE USER reader PASSWORD '{PASSWORD}'; GRANT SELECT ON {table} TO reader")
    async with PostgresKvStore(postgres.url_for(user="reader"), table_name=table) as kv:
        assert await listed(kv, ()) == {("cache",): 1}
        with pytest.raises(ConfigError, match="unlogged"):
            await kv.check_entry(KvEntry(STATE, {}))
        with pytest.raises(AuthenticationError, match="permission denied"):
            await kv.set(("k",), 1)
    assert "is unlogged" in caplog.text


async def test_a_table_of_another_shape_is_named(kv, postgres, table):
    postgres.sql(f"CREATE TABLE {table} (id int)")
    with pytest.raises(ConfigError, match=f"{table}.* cannot be used"):
        await kv.get(("k",))


async def test_batches_refuse_an_inherited_table(kv, postgres, table):
    await kv.initialize()
    postgres.sql(f"CREATE TABLE {table}_child () INHERITS ({table})")
    await kv.initialize()
    with pytest.raises(ConfigError, match="inherit"):
        await kv.set_many([(("k",), 1)])


async def test_the_yaml_reads_its_addresses_at_first_use(postgres, table, tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text(
        "version: 1\nstores:\n"
        f"  main: {{type: postgres, table: {table}, ttls: [{{prefix: [cache], ttl: 5m}}]}}\n"
        f"  other: {{type: postgres, table: {table}, url: '${{OTHER_URL}}', initialized: true}}\n"
    )
    environ = {}
    async with load(tmp_path, runtime=Runtime(environ=environ)) as site:
        for name, variable in (("main", "NETLIFY_DB_URL"), ("other", "OTHER_URL")):
            with pytest.raises(MissingCredentialsError, match=variable):
                await site.stores[name].get(("k",))
        environ.update(NETLIFY_DB_URL=postgres.url, OTHER_URL=postgres.url)
        await site.stores["main"].set(("cache", "a"), 1)
        assert (await site.stores["other"].get_entry(("cache", "a"))).expires_at is not None


def test_without_the_extra_the_error_names_it():
    script = (
        "import sys; sys.modules['psycopg'] = None\n"
        "from fedify_netlify import ConfigError, PostgresKvStore\n"
        "try: PostgresKvStore()\n"
        "except ConfigError as error: print(error)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'fedify-netlify[postgres]'" in result.stdout, result.stderr


@pytest.mark.parametrize("initialized", [False, True])
async def test_drop_removes_the_table_and_a_write_makes_it_again(postgres, table, initialized):
    await make_unlogged(postgres, table)
    async with PostgresKvStore(postgres.url, table_name=table, initialized=initialized) as kv:
        await kv.set(("before",), 1)
        await kv.drop()
        await kv.drop()
        assert postgres.sql("SELECT 1 FROM pg_class WHERE relname = %s", [table]) == []
        assert await kv.get(("before",)) is None
        await kv.set(("after",), 2)
        assert await listed(kv, ()) == {("after",): 2}

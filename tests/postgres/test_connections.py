import asyncio
import gc
import os
import socket
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fedify_netlify import ABSENT, ConfigError, OutcomeUnknownError, PostgresKvStore
from fedify_netlify.backends.postgres import statements
from fedify_netlify.errors import AuthenticationError, MissingCredentialsError, ServiceError
from tests.support.postgres import PASSWORD, LossyProxy
from tests.support.processes import wait_until

KEY = ("k",)
OURS = "FROM pg_stat_activity WHERE application_name = 'fedify-netlify'"


@pytest.fixture
async def lossy(postgres, table):
    with LossyProxy(postgres) as proxy:
        async with PostgresKvStore(proxy.url, table_name=table) as kv:
            await kv.set(KEY, 1)
            await kv.aclose()
            yield proxy, kv


async def test_a_failure_to_connect_names_its_cause_and_not_the_address(postgres):
    with socket.socket() as unanswering:
        unanswering.bind(("127.0.0.1", 0))
        cases = [
            (postgres.url_for(password="hunter2"), AuthenticationError, "user or password"),
            (postgres.url_for(database="hunter2"), ServiceError, "does not exist"),
            (postgres.url_for(port=unanswering.getsockname()[1]), ServiceError, "was refused"),
            (postgres.url_for(password="hunter2%zz"), ConfigError, "percent-encoded"),
            ("hunter2", ConfigError, "not a connection string"),
            (" ", MissingCredentialsError, "empty"),
        ]
        for url, kind, cause in cases:
            kv = PostgresKvStore(url)
            with pytest.raises(kind, match=cause) as caught:
                await kv.get(KEY)
            shown = "".join(traceback.format_exception(caught.value)) + repr(kv)
            assert not any(secret in shown for secret in ("hunter2", PASSWORD, "127.0.0.1"))


@pytest.mark.fault("S2")
async def test_a_conditional_write_whose_answer_is_lost_is_in_doubt_and_not_repeated(lossy):
    proxy, kv = lossy
    writes = [
        (b"UPDATE", lambda: kv.update(KEY, lambda n: n + 1), 2),
        (b"COMMIT\0", lambda: kv.cas_many([(KEY, 2, 3)]), 3),
        (b"DELETE", lambda: kv.cas(KEY, 3, ABSENT), ABSENT),
        (b"INSERT", lambda: kv.cas(KEY, ABSENT, 4), 4),
    ]
    for statement, write, result in writes:
        proxy.lose(statement)
        with pytest.raises(OutcomeUnknownError, match="Read the entry"):
            await write()
        async with asyncio.timeout(30):
            while await kv.get(KEY, ABSENT) != result:
                await asyncio.sleep(0.02)


async def test_reads_and_plain_writes_are_repeated_a_bounded_number_of_times(lossy):
    proxy, kv = lossy
    proxy.lose(b"INSERT")
    await kv.set(KEY, 2)
    proxy.lose(b"SELECT", times=2)
    assert await kv.get(KEY) == 2
    proxy.lose(b"SELECT", times=5)
    with pytest.raises(ServiceError, match="kept breaking"):
        await kv.get(KEY)
    proxy.lose(b"INSERT", times=5)
    with pytest.raises(OutcomeUnknownError):
        await kv.set(KEY, 3)


async def test_a_crash_loses_nothing_and_leaves_no_stale_connection(kv, postgres):
    await kv.set(KEY, 1)
    await kv.aclose()
    await asyncio.gather(*(kv.get(KEY) for _ in range(4)))
    postgres.crash()
    postgres.start()
    assert await kv.cas(KEY, 1, 2) is True


async def test_connections_are_bounded_reused_and_closed(postgres, table):
    wait_until(lambda: not postgres.sql(f"SELECT pid {OURS}"), "earlier connections to end")
    async with PostgresKvStore(postgres.url, table_name=table, max_connections=3) as kv:
        await asyncio.gather(*(kv.set((str(n),), n) for n in range(50)))
        first = set(postgres.sql(f"SELECT pid {OURS}"))
        await asyncio.gather(*(kv.get((str(n),)) for n in range(50)))
        assert set(postgres.sql(f"SELECT pid {OURS}")) == first
        assert len(first) == 3
    wait_until(lambda: not postgres.sql(f"SELECT pid {OURS}"), "the connections to end")


async def test_a_cancelled_call_gives_its_connection_back(postgres, table):
    async with PostgresKvStore(postgres.url, table_name=table, max_connections=1) as kv:
        await kv.initialize()
        with postgres.connect() as rival, rival.transaction():
            rival.execute(f"LOCK TABLE {table}")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(kv.cas_many([(KEY, ABSENT, 1)]), 0.2)
        assert await kv.cas(KEY, ABSENT, 2) is True


async def test_calls_cancelled_at_any_point_leave_the_pool_sound(postgres, table):
    async with PostgresKvStore(postgres.url, table_name=table, max_connections=2) as kv:
        await kv.set(KEY, 0)
        for turns in range(30):
            call = asyncio.ensure_future(kv.cas_many([((str(turns),), ABSENT, 1)]))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            assert call.cancelled() or call.result() is True
            assert await kv.cas_many([(KEY, turns, turns + 1)]) is True


async def test_a_writer_that_falls_silent_loses_its_lock(kv, postgres, table, monkeypatch):
    await kv.initialize()
    monkeypatch.setattr(statements, "LONGEST_SILENCE", "100ms")
    with closing(postgres.connect()) as vanished:
        vanished.execute(f"BEGIN; {statements.Statements(table).lock_table}")
        await asyncio.wait_for(kv.set(KEY, 1), 30)
    assert await kv.get(KEY) == 1


def test_loops_that_end_without_closing_leave_no_pile_of_connections(postgres, table):
    kv = PostgresKvStore(f"{postgres.url}&application_name={table}", table_name=table)

    async def last():
        async with kv:
            return await kv.get(KEY)

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        for n in range(3):
            asyncio.run(kv.set(KEY, n))
        assert asyncio.run(last()) == 2
        gc.collect()
    theirs = f"SELECT pid FROM pg_stat_activity WHERE application_name = '{table}'"
    wait_until(lambda: not postgres.sql(theirs), "the connections to end")


def test_one_store_serves_several_event_loops(postgres, table):
    kv = PostgresKvStore(postgres.url, table_name=table)

    async def count():
        async with kv:
            return [await kv.update(KEY, lambda n: n + 1, default=0) for _ in range(5)]

    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda _: asyncio.run(count()), range(4))
        assert sorted(n for some in counts for n in some) == list(range(1, 21))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(postgres, table):
    kv = PostgresKvStore(postgres.url, table_name=table)

    async def write():
        async with kv:
            await kv.set(KEY, "from the child")

    with asyncio.Runner() as parent:
        parent.run(kv.initialize())
        parent.run(kv.get(KEY))
        before = set(postgres.sql(f"SELECT pid {OURS} AND query LIKE '%{table}%'"))
        if not (child := os.fork()):
            try:
                asyncio.run(write())
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert parent.run(kv.get(KEY)) == "from the child"
        assert before
        assert before <= set(postgres.sql(f"SELECT pid {OURS}"))
        parent.run(kv.aclose())

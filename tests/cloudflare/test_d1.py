"""WorkersD1KvStore on workerd, through the exported proxy Worker."""

import asyncio
import json
import time
from datetime import timedelta

import httpx
import pytest

from fedify_netlify import ABSENT, OutcomeUnknownError, WorkersD1KvStore
from fedify_netlify.core.jsontext import RawJson
from fedify_netlify.core.runtime import Runtime, default_runtime
from fedify_netlify.errors import PayloadTooLargeError, ServiceError, StoredFormatError
from tests.support.cloudflare import Counting
from tests.support.store_contract import AtomicContract, listed

LIMIT = 1_999_000
ENTRIES = "(key TEXT PRIMARY KEY NOT NULL, value TEXT NOT NULL, expires INTEGER)"


@pytest.fixture
def kv(site):
    return site.stores["d1"]


@pytest.fixture
def table(key):
    return f"t{key[0]}"


@pytest.fixture
def open_table(workerd, transport, table):
    def open_(**options):
        options = {"table_name": table, "client": workerd.client(transport=transport), **options}
        return WorkersD1KvStore("database", **options)

    return open_


@pytest.fixture
async def own(open_table, transport):
    """A store with a table to itself, whose requests are counted from here on."""
    store = open_table()
    await store.initialize()
    transport.requests.clear()
    return store


class TestContract(AtomicContract):
    pass


async def test_each_call_is_one_request(own, transport):
    for start in range(0, 500, 125):
        await own.set_many([(("n", str(n)), n) for n in range(start, start + 125)])
    assert await own.get(("n", "7")) == 7
    assert await own.cas(("n", "7"), 7, 8)
    assert await own.get_many([("n", "7"), ("n", "8")]) == [8, 8]
    assert len(await listed(own, ("n",))) == 500
    assert len(transport.requests) == 4 + 4
    params = [
        p for r in transport.requests for s in json.loads(r.content)["batch"] for p in s["params"]
    ]
    assert {type(param) for param in params} == {str}


async def test_racing_first_calls_create_the_schema_once(open_table, transport):
    store = open_table()
    assert await asyncio.gather(*(store.get(("k",)) for _ in range(5))) == [None] * 5
    assert len(transport.requests) == 1 + 5


@pytest.mark.parametrize(("count", "requests"), [(1000, 1), (1001, 2), (2500, 3)])
async def test_a_listing_is_paged_by_rows(workerd, own, table, transport, count, requests):
    workerd.js(
        "sql",
        f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
        f"INSERT INTO {table} SELECT json_array('n', '' || i), i, NULL FROM n",
    )
    values = [entry.value async for entry in own.list()]
    assert sorted(values) == list(range(1, count + 1))
    assert len(transport.requests) == requests


async def test_large_entries_page_a_listing_and_bound_a_snapshot(workerd, own, table, transport):
    keys = [(name,) for name in "abcdef"]
    for name in "abcdef":
        workerd.js(
            "sql",
            f"INSERT INTO {table} VALUES (json_array(?), json_quote(hex(zeroblob(950000))), NULL)",
            name,
        )
    assert [entry.key async for entry in own.list()] == keys
    assert len(transport.requests) == 2
    with pytest.raises(PayloadTooLargeError, match="fewer keys"):
        await own.get_many(keys[:5])
    workerd.js("sql", f"UPDATE {table} SET expires = 1 WHERE key = '[\"e\"]'")
    # Repeats and the expired entry take nothing from the budget.
    sizes = [len(value) for value in await own.get_many([*keys[:5], keys[0]], "")]
    assert sizes == [1_900_000] * 4 + [0, 1_900_000]


async def test_the_largest_calls_work(own):
    keys = [("k", str(n)) for n in range(128)]
    assert await own.cas_many([(key, ABSENT, 1) for key in keys])
    assert await own.get_many(keys * 2) == [1] * 256
    await own.delete_many(keys)
    largest = "x" * (LIMIT - len('["k"]""'))
    await own.set(("k",), largest)
    assert await own.cas(("k",), largest, ABSENT)
    assert await listed(own, ()) == {}


def numbered(count, *rest):
    return [(("k", str(n)), *rest) for n in range(count)]


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda kv: kv.get_many([("k",)] * 257), "keys in one get_many"),
        (lambda kv: kv.set_many(numbered(129, 1)), "entries"),
        (lambda kv: kv.cas_many(numbered(129, ABSENT, 1)), "entries"),
        (lambda kv: kv.delete_many([("k", str(n)) for n in range(129)]), "one delete_many"),
        (lambda kv: kv.set(("k",), "x" * (LIMIT - 6)), "key with its value"),
        (lambda kv: kv.set(("k",), "é" * (LIMIT // 2)), "key with its value"),
        (lambda kv: kv.cas(("k",), "x" * LIMIT, 1), "expected value"),
        (lambda kv: kv.get(("x" * LIMIT,)), "encoded key"),
        (lambda kv: anext(kv.list(("x" * LIMIT,))), "encoded prefix"),
        (lambda kv: kv.set_many(numbered(9, "x" * 1_900_000)), "bytes in one write"),
        (lambda kv: kv.cas_many(numbered(5, *["x" * 1_900_000] * 2)), "bytes in one write"),
        (lambda kv: kv.get_many([("x" * 1_000_000,)] * 2), "encoded keys"),
        (lambda kv: kv.delete_many([('"' * 600_000,)]), "as a JSON array"),
    ],
)
async def test_an_oversized_call_is_refused_before_any_request(open_table, transport, call, what):
    with pytest.raises(PayloadTooLargeError, match=what):
        await call(open_table())
    assert transport.requests == []


async def test_ttls_go_by_the_databases_clock(workerd, own, table):
    class WrongClock:
        def now(self):
            return 0

    with default_runtime(Runtime(clock=WrongClock())):
        assert own.client.runtime.now_ms() == 0
        await own.set_many([(("a",), 1, "1h"), (("b",), 1, "2h")])
    first, second = workerd.js("sql", f"SELECT expires FROM {table} ORDER BY key")
    assert second["expires"] - first["expires"] == 3_600_000
    assert first["expires"] > time.time() * 1000


async def test_ttl_bounds(own):
    for ttl in (timedelta(0), timedelta(days=-1), timedelta(microseconds=999)):
        await own.set(("k",), "old")
        await own.set(("k",), "new", ttl=ttl)
        assert await own.get(("k",), ABSENT) is ABSENT
    await own.set(("k",), "far", ttl=timedelta(days=100_000_000))
    for days in (100_000_001, -100_000_001):
        with pytest.raises(ValueError, match="at most"):
            await own.set(("k",), 1, ttl=timedelta(days=days))
    assert await own.get(("k",)) == "far"


async def test_only_a_successful_write_purges_and_only_100_rows(workerd, own, table):
    def rows(name):
        return workerd.js("sql", f"SELECT count(*) AS n FROM {name}")[0]["n"]

    workerd.js(
        "sql",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250) "
        f"INSERT INTO {table} SELECT json_array('' || i), 0, i FROM n",
    )
    assert not await own.cas(("k",), 1, 2)
    await own.delete(("k",))
    assert rows(table) == 250
    await own.set(("k",), 1)
    assert rows(table) == 151
    assert await own.cas(("other",), ABSENT, ABSENT)
    assert (rows(table), rows(f"{table}_atomic")) == (51, 0)


async def test_expired_rows_are_counted_and_purged_by_prefix(workerd, own, table):
    await own.set_many([(("a", "lasting"), 1), (("a", "later"), 1, "1h")])
    workerd.js(
        "sql",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1010) "
        f"INSERT INTO {table} SELECT json_array(iif(i > 5, 'a', 'ab'), '' || i), '\"é\"', i FROM n",
    )
    assert await own.count_expired() == (1010, 4040)
    assert await own.count_expired(("a",)) == (1005, 4020)
    assert [await own.purge_expired(("a",)) for _ in range(3)] == [(1000, 4000), (5, 20), (0, 0)]
    assert await own.count_expired(("a",)) == (0, 0)
    assert await own.count_expired() == (5, 20)
    assert len(await listed(own, ())) == 2


@pytest.mark.parametrize(
    ("stored", "expected", "matches"),
    [
        ('{ "b": [1.0, "\\u00e9"], "a": 1e2 }', {"a": 100, "b": [1, "é"]}, True),
        ('{"a.b":1}', {"a": {"b": 1}}, False),
        ('{"a":[]}', {"a": {}}, False),
        ('["a\\u0000b"]', ["a\0c"], False),
        ('{"a\\u0000b":1}', {"a\0c": 1}, False),
        ('["\\ud800"]', ["\ud801"], False),
        ("[1,1]", [1], False),
        ("9007199254740992", 2**53 + 1, False),
        ("not JSON", "not JSON", False),
    ],
)
async def test_comparison_is_structural(workerd, kv, key, stored, expected, matches):
    await kv.initialize()
    workerd.js("sql", "INSERT INTO fedify_kv VALUES (json_array(?), ?, NULL)", key[0], stored)
    try:
        assert await kv.cas(key, expected, "new") is matches
    finally:
        await kv.delete(key)


async def test_a_value_too_deep_for_sqlite_is_compared_as_text(workerd, own, table):
    workerd.js("sql", f"INSERT INTO {table} VALUES ('[\"k\"]', ?, NULL)", "[" * 1001 + "]" * 1001)
    assert not await own.cas(("k",), [[]], 1)
    assert not await own.cas(("k",), RawJson("[" * 1002 + "]" * 1002), 1)
    assert await own.cas(("k",), RawJson("[" * 1001 + "]" * 1001), 1)


async def test_keys_with_nul_or_a_lone_surrogate_survive_every_call(own):
    keys = [("a\0b",), ("a\0c",), ("\ud800",), ("\\",), ("\\", "x"), ("🌍",)]
    await own.set_many([(key, key[0]) for key in keys])
    assert await own.get_many(keys) == [key[0] for key in keys]
    assert set(await listed(own, ())) == set(keys)
    assert set(await listed(own, ("\\",))) == {("\\",), ("\\", "x")}
    await own.delete_many(keys[1:])
    assert set(await listed(own, ())) == {keys[0]}


async def test_foreign_rows_are_skipped_and_broken_values_named(workerd, own, table):
    for row in (("[1]", "1"), ('["a", "b"]', "1"), ("[oops", "1"), ('["good"]', "1")):
        workerd.js("sql", f"INSERT INTO {table} VALUES (?, ?, NULL)", *row)
    assert await listed(own, ()) == {("good",): 1}
    workerd.js("sql", f"UPDATE {table} SET value = '{{'")
    with pytest.raises(StoredFormatError, match="good"):
        await own.get(("good",))


@pytest.mark.parametrize("name", ["json_each", "json_tree", "select", "e", "r", "excluded"])
async def test_awkward_table_names_work(open_table, name):
    store = open_table(table_name=name)
    await store.set(("k",), 0)
    await store.set(("k",), {"a": 1, "b": 2})
    assert await store.cas(("k",), {"b": 2, "a": 1}, 3)
    assert await store.get_many([("k",)]) == [3]
    assert await listed(store, ()) == {("k",): 3}


@pytest.mark.parametrize(
    "name", ["", "1a", "a-b", 'a"; --', "é", "a\n", "x" * 65, "SQLite_x", "_cf_KV", "kv_Atomic"]
)
def test_bad_table_names_are_refused(name):
    with pytest.raises(ValueError, match="cannot name a D1 table"):
        WorkersD1KvStore("database", table_name=name)


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        (["TABLE @ (key TEXT PRIMARY KEY COLLATE NOCASE, value, expires)"], "primary key"),
        (["TABLE @ (key TEXT, value, expires, PRIMARY KEY (key, value))"], "primary key"),
        (["TABLE @ (key TEXT UNIQUE, value, expires)"], "primary key"),
        (["TABLE @ (key INTEGER PRIMARY KEY, value, expires)"], "primary key"),
        ([f"TABLE @ {ENTRIES}", "UNIQUE INDEX idx_@_expires ON @ (expires)"], "must index"),
        ([f"TABLE @ {ENTRIES}", "INDEX idx_@_expires ON @ (expires) WHERE expires"], "must index"),
        ([f"TABLE @ {ENTRIES}", "INDEX idx_@_expires ON @ (expires, value)"], "must index"),
        ([f"TABLE @_other {ENTRIES}", "INDEX idx_@_expires ON @_other (expires)"], "must index"),
        (["TABLE @_atomic (singleton INTEGER PRIMARY KEY, mine TEXT)"], "exactly"),
        (
            ["TABLE @_atomic (singleton INTEGER PRIMARY KEY, cutoff INTEGER, matched INTEGER)"],
            "exactly",
        ),
    ],
)
async def test_an_incompatible_schema_is_refused_on_every_call(
    workerd, open_table, table, statements, fault
):
    for statement in statements:
        workerd.js("sql", f"CREATE {statement.replace('@', table)}")
    store = open_table()
    for _ in range(2):
        with pytest.raises(StoredFormatError, match=fault):
            await store.set(("k",), 1)
    assert workerd.js("sql", f"SELECT * FROM {table}") == []


async def test_another_programs_table_is_named_as_such(workerd, open_table, table):
    workerd.js("sql", f"CREATE TABLE {table} (id INTEGER PRIMARY KEY)")
    with pytest.raises(ServiceError, match="not a Fedify table"):
        await open_table().get(("k",))


async def test_case_counts_even_if_the_column_ignores_it(workerd, open_table, table):
    workerd.js(
        "sql",
        f"CREATE TABLE {table} (key TEXT COLLATE NOCASE NOT NULL, value TEXT COLLATE NOCASE NOT "
        "NULL, expires INTEGER, PRIMARY KEY (key COLLATE BINARY)) WITHOUT ROWID",
    )
    store = open_table()
    await store.set_many([(("a",), "x"), (("A",), "y")])
    assert await store.get_many([("a",), ("A",)]) == ["x", "y"]
    assert await listed(store, ("A",)) == {("A",): "y"}
    assert not await store.cas(("a",), "X", 1)
    await store.set(("a",), "gone", ttl=timedelta(0))
    await store.delete(("a",))
    await store.delete_many([("a",)])
    assert await listed(store, ()) == {("A",): "y"}


async def test_an_initialized_store_needs_the_exported_migration(workerd, site):
    store = site.stores["migrated"]
    with pytest.raises(ServiceError, match="Apply the exported migration"):
        await store.set(("k",), 1)
    migration = workerd.config.parent / "cloudflare/migrations/D1_D1/0001_migrated.sql"
    for statement in migration.read_text().partition("\n")[2].split(";")[:-1]:
        workerd.js("sql", statement)
    assert await store.cas(("k",), ABSENT, 1)
    async with WorkersD1KvStore("database", client=store.client, table_name="migrated") as checking:
        assert await checking.get(("k",)) == 1


async def test_a_failing_statement_rolls_the_batch_back(workerd, own, table):
    workerd.js(
        "sql",
        f"CREATE TRIGGER {table}_no BEFORE INSERT ON {table} WHEN new.value = '2' "
        "BEGIN SELECT RAISE(ABORT, 'timeout, says the trigger'); END",
    )
    with pytest.raises(ServiceError, match="says the trigger"):
        await own.set_many([(("a",), 1), (("b",), 2)])
    assert await own.cas(("a",), ABSENT, 3)


async def test_a_stranded_guard_row_is_explained(workerd, own, table):
    workerd.js("sql", f"INSERT INTO {table}_atomic VALUES (1, 0, 0)")
    with pytest.raises(ServiceError, match=f"DELETE FROM {table}_atomic"):
        await own.set(("k",), 1)


@pytest.mark.fault("S2")
async def test_a_write_whose_answer_is_lost_is_not_sent_again(workerd, own, open_table):
    class Losing(Counting):
        async def handle_async_request(self, request):
            await (await super().handle_async_request(request)).aread()
            raise httpx.ReadError("reset")

    async with Losing() as losing:
        store = open_table(client=workerd.client(transport=losing), initialized=True)
        with pytest.raises(OutcomeUnknownError, match="unknown"):
            await store.cas(("k",), ABSENT, "mine")
    assert len(losing.requests) == 1
    assert await own.get(("k",)) == "mine"

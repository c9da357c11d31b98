import asyncio
import secrets
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedify_netlify import ABSENT, KvEntry, PostgresKvStore
from fedify_netlify.backends.postgres.rows import is_storable_text
from fedify_netlify.core.jsontext import stringify
from tests.support.processes import wait_until
from tests.support.store_contract import AtomicContract, listed


class TestContract(AtomicContract):
    pass


def add_expired_rows(postgres, table, count):
    postgres.sql(
        f"INSERT INTO {table} SELECT ARRAY['old', n::text], 'true', now() - interval '2h', '1h' "
        f"FROM generate_series(1, {count}) AS n"
    )


async def test_a_row_has_fedifys_shape(kv, postgres, table):
    await kv.set(("a", "b,c"), {"n": 1}, ttl="26h")
    await kv.set(("null",), None)
    assert postgres.sql(f"SELECT key, value::text, ttl::text FROM {table} ORDER BY key") == [
        (["a", "b,c"], '{"n": 1}', "26:00:00"),
        (["null"], "null", None),
    ]


async def test_numbers_come_back_as_they_went(kv):
    for number in (1e21, 1e23, -1.5e300, 5e-324, 10**30 + 1, 2**64):
        await kv.set(("n",), [number])
        [stored] = await kv.get(("n",))
        assert (stored, type(stored)) == (number, type(number))
        assert await kv.cas(("n",), [stored], "matched")


async def test_far_and_negative_lifetimes(kv):
    last = datetime(9999, 12, 31, 23, 59, 59, 999000, tzinfo=UTC)
    await kv.set_entry(KvEntry(("far",), 1, last))
    assert (await kv.get_entry(("far",))).expires_at == last
    await kv.set(("far",), 2, ttl=timedelta(days=365 * 100_000))
    assert (await kv.get_entry(("far",))).expires_at.year == 9999
    with pytest.raises(ValueError, match="last timestamp"):
        await kv.set(("far",), 3, ttl=timedelta.max)
    await kv.set(("far",), 4, ttl=timedelta.min)
    assert await kv.get(("far",), ABSENT) is ABSENT


@pytest.mark.parametrize("text", ["\0", "\ud800", "a\udfffb", "\\\0"])
async def test_what_jsonb_cannot_hold_is_refused_and_matches_nothing(kv, text):
    await kv.set(("k",), "kept")
    for value in (text, {text: 1}):
        with pytest.raises(ValueError, match="U\\+0000 or a lone surrogate"):
            await kv.set(("k",), value)
        with pytest.raises(ValueError, match="U\\+0000 or a lone surrogate"):
            await kv.set_many([(("other",), 1), (("k",), value)])
        assert await kv.cas(("k",), value, 1) is False
        assert await kv.cas_many([(("k",), value, 1)]) is False
    with pytest.raises(ValueError, match="cannot hold a key"):
        await kv.get((text,))
    assert await listed(kv, (text,)) == {}
    assert await listed(kv, ()) == {("k",): "kept"}
    await kv.set(("k",), stringify(text))
    assert await kv.get(("k",)) == stringify(text)


def test_the_check_of_values_agrees_with_the_server(postgres):
    pieces = st.sampled_from(["\\", "u0000", "\0", "\ud83d", "\ude00", "ud800", "\x01", "😀", '"'])

    @settings(derandomize=True, max_examples=300, deadline=None, database=None)
    @given(st.lists(pieces, max_size=5).map("".join))
    def agrees(value):
        try:
            accepted = bool(connection.execute("SELECT %s::jsonb", [stringify(value)]))
        except connection.DataError:
            accepted = False
        assert is_storable_text(stringify(value)) == accepted

    with postgres.connect() as connection:
        agrees()


async def test_only_a_key_that_does_not_compress_is_too_long(kv):
    fits, too_long = ("a" * 5000,), (secrets.token_hex(2000),)
    await kv.check_entry(KvEntry(fits, 1))
    assert await listed(kv, ()) == {}
    await kv.set(fits, 1)
    await kv.check_entry(KvEntry(fits, 2))
    for refused in (kv.set(too_long, 1), kv.check_entry(KvEntry(too_long, 1))):
        with pytest.raises(ValueError, match="too long"):
            await refused
    assert await listed(kv, ()) == {fits: 1}


async def test_list_pages_by_rows_and_by_bytes(kv):
    small = {("small", str(n)): n for n in range(1000)}
    large = {("large", str(n)): secrets.token_hex(400_000) for n in range(7)}
    await kv.set_many({**small, **large, ("smaller",): 0}.items())
    assert await listed(kv, ("small",)) == small
    assert await listed(kv, ("large",)) == large
    assert len([entry async for entry in kv.list()]) == 1008


async def test_list_passes_over_rows_whose_key_is_no_list_of_strings(kv, postgres, table):
    await kv.set(("z",), 1)
    postgres.sql(f"INSERT INTO {table} VALUES ('{{a,NULL}}', '1'), ('{{{{a}},{{b}}}}', '1')")
    assert await listed(kv, ()) == {("z",): 1}


async def test_list_follows_the_databases_collation(postgres, table):
    postgres.sql(
        f'CREATE TABLE {table} (key text[] COLLATE "en-x-icu" PRIMARY KEY, value jsonb NOT NULL, '
        "created timestamptz DEFAULT now(), ttl interval)"
    )
    entries = {(part, f"{case}{n}"): n for part in "aAá" for case in "xX" for n in range(300)}
    async with PostgresKvStore(postgres.url, table_name=table) as kv:
        await kv.set_many(entries.items())
        assert await listed(kv, ("A",)) == {k: v for k, v in entries.items() if k[0] == "A"}


async def test_a_batch_waits_for_a_writer_of_a_key_that_does_not_exist_yet(kv, postgres, table):
    await kv.initialize()
    with postgres.connect() as rival, rival.transaction():
        rival.execute(f"INSERT INTO {table} (key, value) VALUES ('{{a}}', '1')")
        batch = asyncio.ensure_future(kv.cas_many([(("a",), ABSENT, 2), (("b",), ABSENT, 2)]))
        waiting = "SELECT 1 FROM pg_locks WHERE mode = 'ShareRowExclusiveLock' AND NOT granted"
        await asyncio.to_thread(wait_until, lambda: postgres.sql(waiting), "the batch to wait")
    assert await batch is False
    assert await listed(kv, ()) == {("a",): 1}


async def test_racers_agree_where_the_default_isolation_is_serializable(postgres, table):
    url = postgres.url + "&options=-cdefault_transaction_isolation%3Dserializable"
    async with PostgresKvStore(url, table_name=table) as kv:
        await kv.set(("k",), 0)
        results = await asyncio.gather(*(kv.cas(("k",), 0, n) for n in range(1, 17)))
        assert results.count(True) == 1


async def test_a_write_purges_a_bounded_number_of_rows_now_and_then(kv, postgres, table):
    await kv.initialize()
    add_expired_rows(postgres, table, 1200)
    assert await kv.get(("old", "1"), ABSENT) is ABSENT
    assert (await kv.count_expired()).rows == 1200
    await kv.set(("new",), 1)
    await kv.aclose()
    assert (await kv.count_expired()).rows == 200
    assert (await kv.purge_expired(("other",))).rows == 0
    assert (await kv.purge_expired(("old",))).rows == 200
    assert postgres.sql(f"SELECT key FROM {table}") == [(["new"],)]


@pytest.mark.fault("S8")
async def test_a_purge_leaves_a_row_that_a_writer_is_replacing(kv, postgres, table):
    await kv.initialize()
    add_expired_rows(postgres, table, 2)
    with postgres.connect() as writer, writer.transaction():
        writer.execute(f"UPDATE {table} SET value = '2', ttl = NULL WHERE key = '{{old,1}}'")
        assert (await kv.purge_expired()).rows == 1
    assert await listed(kv, ()) == {("old", "1"): 2}

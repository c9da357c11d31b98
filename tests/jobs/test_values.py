"""A step's value or exception comes back from the history as it was."""

import enum
import json
import math
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from pydantic import BaseModel, Field, HttpUrl, SecretStr, ValidationError, field_validator

from fedify_netlify import DoNotRetry, RetryAfter
from fedify_netlify.errors import JobFailedError
from fedify_netlify.federation import TaskDataError
from fedify_netlify.jobs.history import values
from fedify_netlify.jobs.history.failures import read_failure, store_failure


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: float
    y: Decimal


class Markup(str):
    pass


@dataclass(frozen=True)
class Line:
    price: Decimal
    tags: tuple = ()
    total: int = field(default=3, init=False)


class Order(BaseModel):
    cents: int = Field(alias="amountInCents")
    anything: Any = None
    token: SecretStr | None = None

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Response(dict):
    def __init__(self):
        super().__init__(id="ch_1")
        self.api_key = "secret"


class Declined(Exception):
    def __init__(self, code, *, response):
        super().__init__(f"declined: {code}")
        self.code, self.response = code, response


VALUES = [
    *(12.0, -0.0, 2**70, 1 + 2j, Decimal("12.50"), Fraction(1, 3), b"\0", bytearray(b"a")),
    *((1, (2,)), {1, 2}, frozenset({(1, 2)}), deque([1], 3), {2: "b", 1: "a"}, {"2": 0, "1": 0}),
    *(Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), {"__python__": "os:system"}),
    *(date(2030, 1, 1), time(1, 2, tzinfo=UTC), timedelta(microseconds=-1), datetime(2030, 1, 1)),
    datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=9))),
    *(UUID(int=1), Path("a/b"), ip_address("192.0.2.1"), HttpUrl("https://a.test"), Colour.RED),
    *(Point(1.0, Decimal(2)), Markup("<b>"), Line(Decimal(1), (Colour.RED,)), "\ud800\0"),
    Order(amountInCents=1, anything=[Line(Decimal(2))], token="hush"),
]


@pytest.mark.fault("J6")
@pytest.mark.parametrize("style", ["async", "plain"])
async def test_a_value_comes_back_equal_and_of_its_own_type(shop, style):
    seen = []

    async def give(ctx):
        seen.append([await ctx.step("value", lambda n=n: VALUES[n]) for n in range(len(VALUES))])
        await ctx.sleep("1h")
        return VALUES

    def give_plainly(ctx):
        seen.append([ctx.step("value", VALUES.__getitem__, n) for n in range(len(VALUES))])
        ctx.sleep("1h")
        return VALUES

    job = await shop.task("give")(give if style == "async" else give_plainly).enqueue()
    await shop.drain()
    assert [*seen, await job.result("0s")] == [VALUES] * 3
    assert [repr(found) for found in [*seen, await job.result("0s")]] == [repr(VALUES)] * 3


_LEAVES = some.one_of(
    some.none(), some.booleans(), some.integers(), some.floats(allow_nan=False), some.text(),
    some.binary(), some.decimals(allow_nan=False), some.datetimes(), some.dates(), some.uuids(),
    some.timedeltas(),
)  # fmt: skip


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    some.recursive(
        _LEAVES,
        lambda inner: some.lists(inner) | some.tuples(inner) | some.dictionaries(_LEAVES, inner),
        max_leaves=8,
    )
)
def test_any_plain_value_comes_back(value):
    assert repr(values.load(values.dump(value))) == repr(value)


def test_what_would_not_come_back_is_refused():
    cycle = []
    cycle.append(cycle)
    for value in (threading.Lock(), Response(), cycle, defaultdict(lambda: 1), iter(()), range(2)):
        with pytest.raises(TaskDataError):
            values.dump([value])
    assert math.isnan(values.load(values.dump((math.nan,)))[0])


def test_stored_data_can_call_nothing_but_a_class_of_a_known_kind():
    for path in ("os:system", "subprocess:Popen"):
        with pytest.raises(TaskDataError):
            values.unpack({"__python__": path, "value": "true"})


async def test_a_class_that_only_the_annotation_can_name_comes_back_too(shop):
    class Local(BaseModel):
        price: Decimal

    def make() -> Local:
        return Local(price=1)

    @shop.task("local")
    async def local(ctx):
        made = await ctx.step("annotated", make)
        await ctx.sleep("1h")
        assert made == Local(price=1)
        await ctx.step("bare", lambda: made)

    job = await local.enqueue()
    await shop.drain()
    with pytest.raises(JobFailedError, match="'bare' cannot be kept. The class .*Local cannot be"):
        await job.result("0s")


def raised_by(function, *arguments):
    with pytest.raises(Exception) as caught:  # noqa: PT011 - any will do
        function(*arguments)
    return caught.value


@pytest.mark.fault("J1")
def test_an_exception_comes_back_as_its_own_class_with_its_text_and_data():
    class Local(KeyError):
        pass

    request = httpx.Request("GET", "https://a.test/?key=hush", headers={"authorization": "hush"})
    response = httpx.Response(402, json={"code": "funds"}, request=request)
    errors = [
        *(KeyError("k"), Local(1), TimeoutError(), RetryAfter("1m"), raised_by(open, "/no/such")),
        *(raised_by(json.loads, "{"), raised_by(b"\xff".decode), raised_by(int, "x")),
        ExceptionGroup("both", [ValueError(1), OSError(2, "gone")]),
        httpx.HTTPStatusError("no", request=request, response=response),
        Declined(Decimal(7), response=Response()),
    ]
    rebuilt = [read_failure(store_failure(error)) for error in errors]
    assert all(isinstance(new, type(old)) for new, old in zip(rebuilt, errors, strict=True))
    assert list(map(str, rebuilt)) == list(map(str, errors))
    assert (rebuilt[3].delay, rebuilt[4].errno, rebuilt[5].pos) == (timedelta(minutes=1), 2, 1)
    assert [type(member) for member in rebuilt[8].exceptions] == [ValueError, FileNotFoundError]
    assert (rebuilt[9].response.status_code, rebuilt[9].response.json()) == (402, {"code": "funds"})
    assert "hush" not in store_failure(errors[9])
    assert rebuilt[10].code == Decimal(7)
    with pytest.raises(DoNotRetry, match="not its Response's 'get'"):
        rebuilt[10].response.get("id")
    invalid = read_failure(store_failure(raised_by(Order.model_validate, {})))
    assert (type(invalid), invalid.errors()[0]["loc"]) == (ValidationError, ("amountInCents",))

"""A replay leaves the job with the data and the exceptions that its first run had."""

import asyncio
import contextlib
from dataclasses import dataclass

import httpx
import pytest

from fedify_netlify.errors import JobFailedError
from tests.jobs.running import finish


@pytest.fixture
async def shop(open_shop):
    return await open_shop(jobs="jobs: {store: main, keep: 30d}")


class Row:
    """As a Django model is."""

    pk = None

    def save(self):
        self.pk = 7


@dataclass
class Line:
    price: int = 0


@pytest.mark.fault("J14")
@pytest.mark.parametrize("form", ["method", "closure", "list of rows", "alias", "failed"])
async def test_what_a_step_changes_is_changed_in_every_run(shop, form):
    seen = []

    def price(lines):
        lines[0].price = 7

    def half_done(line):
        line.price = 7
        raise OSError

    async def job(ctx):
        row, line = Row(), Line()
        if form == "method":
            await ctx.step("save", row.save)
        elif form == "closure":
            await ctx.step("save", lambda: row.save())
        elif form == "list of rows":
            await ctx.step("save", lambda rows: rows[0].save(), [row])
        elif form == "alias":
            await ctx.step("price", price, [line])
        else:
            with contextlib.suppress(OSError):
                await ctx.step("price", half_done, line)
        seen.append(row.pk or line.price)
        await ctx.sleep("1h")

    await finish(shop, job)
    assert seen == [7, 7]


async def test_a_step_that_only_reads_a_dict_does_not_undo_the_jobs_own_writes(shop):
    async def job(ctx):
        order = {"id": 7}

        async def look_up(order, what):
            if what != "price":
                await asyncio.sleep(0.1)
            return what.upper()

        async def fill(what):
            order[what] = await ctx.step(what, look_up, order, what)

        await asyncio.gather(fill("price"), fill("tax"), fill("stock"))
        await ctx.sleep("1h")
        return order

    assert await finish(shop, job) == {"id": 7, "price": "PRICE", "tax": "TAX", "stock": "STOCK"}


async def test_a_replayed_failure_keeps_its_cause(shop):
    log = []

    def ship():
        raise RuntimeError("failed") from TimeoutError()

    async def job(ctx):
        try:
            await ctx.step("ship", ship)
        except RuntimeError as error:
            what = "reship" if isinstance(error.__cause__, TimeoutError) else "refund"
            await ctx.step(what, lambda: log.append(what))
        await ctx.sleep("1h")

    await finish(shop, job)
    assert log == ["reship"]


async def test_a_replayed_response_keeps_its_headers(shop):
    seen = []

    def fetch():
        answer = httpx.Response(403, headers={"x-ratelimit-remaining": "0"})
        transport = httpx.MockTransport(lambda _: answer)
        httpx.Client(transport=transport).get("https://api.example").raise_for_status()

    async def job(ctx):
        try:
            await ctx.step("fetch", fetch)
        except httpx.HTTPStatusError as error:
            seen.append(error.response.headers.get("x-ratelimit-remaining"))
        await ctx.sleep("1h")

    await finish(shop, job)
    assert seen == ["0", "0"]


@dataclass
class Invoice:
    net: int

    def __post_init__(self):
        self.gross = self.net * 2


async def test_a_dataclass_keeps_what_post_init_set(shop):
    async def job(ctx):
        return (await ctx.step("invoice", lambda: Invoice(5))).gross

    assert await finish(shop, job) == 10


async def test_removals_and_rebound_variables_are_replayed(shop):
    async def job(ctx):
        queue, tags, total = [1, 2, 3], {"new"}, 0

        def take():
            nonlocal total
            total += queue.pop(0)
            tags.symmetric_difference_update({"new", "begun"})

        await ctx.step("take", take)
        await ctx.sleep("1h")
        return queue, tags, total

    assert await finish(shop, job) == ([2, 3], {"begun"}, 1)


async def test_a_change_that_cannot_be_stored_fails_the_replay(shop):
    async def job(ctx):
        rows = []
        await ctx.step("load", lambda: rows.append(Row()))
        await ctx.sleep("1h")

    with pytest.raises(JobFailedError, match="'load' cannot be replayed. It changed"):
        await finish(shop, job)


async def test_the_credentials_in_a_failed_requests_url_are_not_stored(shop):
    def fetch():
        transport = httpx.MockTransport(lambda _: httpx.Response(402))
        url = "https://ann:hunter2@api.example/x?page=2&api_key=hunter2"
        httpx.Client(transport=transport).get(url).raise_for_status()

    async def job(ctx):
        with contextlib.suppress(httpx.HTTPError):
            await ctx.step("fetch", fetch)
        await ctx.sleep("1d")

    await shop.task("job")(job).enqueue()
    await shop.settle()
    stored = repr([entry.value for entry in await shop.stored("job")])
    assert "api.example/x?page=2" in stored
    assert "hunter2" not in stored

"""For type checkers. Exactly the lines that are marked must be errors."""

from typing import assert_type

from pydantic import BaseModel

from fedify_netlify import Federation, blocking
from fedify_netlify.blocking.federation import Context as PlainContext
from fedify_netlify.federation import Context, Job, Task


class Order(BaseModel):
    id: int


async def charge(order: Order) -> str:
    return str(order.id)


async def use(federation: Federation, context: Context) -> None:
    @federation.task("fulfil")
    async def fulfil(ctx: Context, order: Order) -> int:
        assert_type(await ctx.step("charge", charge, order), str)
        assert_type(await ctx.step("count", len, "text"), int)
        assert_type(await ctx.wait_for("changed", Order), Order | None)
        await ctx.step("charge", charge, 5)  # wrong
        return 1

    @federation.task("tidy")
    def tidy(ctx: PlainContext) -> str:
        return ctx.step("charge", charge, Order(id=1))

    task: Task[Order, int] = fulfil
    job = await task.enqueue(Order(id=1), delay="1m", priority=1)
    assert_type(await job.result(), int)
    assert_type((await job.status()).result, int | None)
    assert_type(await fulfil.enqueue_many([Order(id=1)]), list[Job[int]])
    assert_type(await fulfil(context, Order(id=1)), int)
    assert_type(await tidy.enqueue(), Job[str])
    assert_type(fulfil.blocking.enqueue(Order(id=1)).result(), int)
    await federation.enqueue_task(fulfil, Order(id=1))
    await fulfil.enqueue("order")  # wrong
    await fulfil.enqueue()  # wrong
    await fulfil.enqueue(Order(id=1), dealy="1m")  # wrong
    await fulfil.enqueue_many([1])  # wrong
    await fulfil(context, 1)  # wrong
    await tidy.enqueue(1)  # wrong
    assert_type(await context.call("one", fulfil, Order(id=1)), int)
    assert_type(await context.call("tidy", tidy), str)
    assert_type(await context.map("all", fulfil, [Order(id=1)]), list[int])
    await context.call("one", fulfil, "order")  # wrong
    await context.map("all", fulfil, [1])  # wrong


def use_blocking(federation: blocking.Federation) -> None:
    @federation.task("fulfil")
    def fulfil(ctx: PlainContext, order: Order) -> int:
        assert_type(ctx.wait_for("changed", Order), Order | None)
        return 1

    assert_type(fulfil.enqueue(Order(id=1)).result(), int)
    fulfil.enqueue("order")  # wrong
    fulfil.enqueue()  # wrong
    fulfil.enqueue_many([1])  # wrong

    def parent(ctx: PlainContext) -> None:
        assert_type(ctx.map("all", fulfil, [Order(id=1)]), list[int])

    blocking.PostgresKvStore(tabel_name="kv")  # wrong

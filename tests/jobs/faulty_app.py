"""The jobs of faults J1 to J5. Their effects go to the store, so any host can run them."""

import asyncio

from fedify_netlify import load

site = load()
federation = site.federation("main")


class Customer:
    def __init__(self, name):
        self._nickname = name


async def note(job: str, effect: str) -> None:
    await site.stores["main"].update(("effects", job), lambda old: [*old, effect], default=[])


async def fail_once(job: str, effect: str) -> None:
    if await site.stores["main"].update(("tries", job), lambda tries: tries + 1, default=0) == 1:
        raise OSError("not now")
    await note(job, effect)


async def slow() -> None:
    await asyncio.sleep(0.2)


@federation.task("compensate")
async def compensate(ctx) -> None:
    try:
        await ctx.step("ship", fail_once, ctx.message_id, "shipped")
    except OSError:
        await ctx.step("refund", note, ctx.message_id, "refunded")
    await ctx.sleep("3s")


@federation.task("two waits")
async def two_waits(ctx) -> None:
    async def branch(first, wait):
        await ctx.step("prepare", first)
        await ctx.sleep(wait)
        await ctx.step("follow up", note, ctx.message_id, wait)

    await asyncio.gather(branch(slow, "14d"), branch(dict, "3s"))


@federation.task("first of two")
async def first_of_two(ctx) -> None:
    approved = asyncio.create_task(ctx.wait_for("approved"))
    rejected = asyncio.create_task(ctx.wait_for("rejected"))
    try:
        done, _ = await asyncio.wait([approved, rejected], return_when=asyncio.FIRST_COMPLETED)
        await ctx.step("act", note, ctx.message_id, "shipped" if approved in done else "refunded")
    finally:
        await ctx.step("close", note, ctx.message_id, "closed")


@federation.task("race")
async def race(ctx) -> None:
    paid = asyncio.create_task(ctx.wait_for("paid"))
    expired = asyncio.create_task(ctx.sleep("5s"))
    done, _ = await asyncio.wait([paid, expired], return_when=asyncio.FIRST_COMPLETED)
    if expired in done:
        await ctx.step("expire", note, ctx.message_id, "expired")
    else:
        await ctx.step("ship", note, ctx.message_id, "shipped")
    await ctx.sleep("6s")


@federation.task("charge both")
async def charge_both(ctx) -> None:
    async def charge(customer):
        await (fail_once if customer._nickname == "ann" else note)(
            ctx.message_id, customer._nickname
        )

    await asyncio.gather(*(ctx.step("charge", charge, Customer(n)) for n in ("ann", "bob")))

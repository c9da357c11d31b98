"""Leaves jobs in every state while RECORDING is set, and lets them finish once it is not."""

import asyncio
import os
import threading
from decimal import Decimal

from pydantic import BaseModel

from fedify_netlify import DoNotRetry, load

federation = load().federation("main")
effects = []
is_in_mid_step = threading.Event()


class Charge(BaseModel):
    amount: Decimal


async def effect(name: str) -> str:
    effects.append(name)
    return name.upper()


async def charge(amount: str) -> Charge:
    effects.append(f"charge {amount}")
    return Charge(amount=amount)


async def flaky(name: str) -> str:
    if os.environ.get("RECORDING"):
        raise OSError("not yet")
    return await effect(name)


async def slow(name: str) -> str:
    if os.environ.get("RECORDING"):
        is_in_mid_step.set()
        await asyncio.Event().wait()
    return await effect(name)


@federation.task("note")
@federation.task("limited")
async def note(ctx, text: str) -> str:
    return await ctx.step("note", effect, text)


@federation.task("retrying")
async def retrying(ctx) -> list[str]:
    return await asyncio.gather(
        ctx.step("send", flaky, "retrying 1"), ctx.step("send", effect, "retrying 2")
    )


@federation.task("failed")
async def failed(ctx) -> str:
    before = await ctx.step("before", effect, "failed 1")
    if os.environ.get("RECORDING"):
        raise DoNotRetry("refused")
    return before + await ctx.step("after", effect, "failed 2")


@federation.task("asleep")
async def asleep(ctx) -> Decimal:
    await ctx.sleep("1m")
    paid = await ctx.step("charge", charge, "1.50")
    await ctx.sleep("14d")
    await ctx.step("remind", effect, "asleep")
    return paid.amount * 2


@federation.task("branches")
async def branches(ctx) -> list[str]:
    async def after(wait: str) -> str:
        await ctx.step("begin", effect, f"begin {wait}")
        await ctx.sleep(wait)
        return await ctx.step("end", effect, f"end {wait}")

    return await asyncio.gather(after("2d"), after("1m"), after("1d"))


@federation.task("waiting")
def waiting(ctx) -> list:
    first = ctx.wait_for("first")
    missed = ctx.wait_for("missed", timeout="1m")
    sent = [ctx.step("mail", lambda to=to: effects.append(to) or to) for to in ("ann", "bob")]
    return [first, missed, sent, ctx.wait_for("go", timeout="30d"), ctx.wait_for("unread")]


@federation.task("paged")
async def paged(ctx) -> int:
    names = [await ctx.step("item", effect, f"item {number}") for number in range(120)]
    await ctx.wait_for("go")
    return len(set(names))


@federation.task("mid-step")
async def mid_step(ctx) -> str:
    return await ctx.step("one", effect, "mid 1") + await ctx.step("two", slow, "mid 2")

"""Leaves events in every state while FAILING is set, and lets them all finish once it is not."""

import os

from fedify_netlify import DoNotRetry, load

federation = load().federation("main")


@federation.task("note")
async def note(ctx, text: str):
    entry = f"{text}@{ctx.attempt}"
    await ctx.stores["main"].update(("journal",), lambda entries: [*entries, entry], default=[])


@federation.task("flaky")
async def flaky(ctx, text: str):
    if os.environ.get("FAILING"):
        raise RuntimeError("not yet")
    await note(ctx, text)


@federation.task("fatal")
async def fatal(ctx, text: str):
    if os.environ.get("FAILING"):
        raise DoNotRetry("refused")
    await note(ctx, text)

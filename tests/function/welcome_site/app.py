"""The code that the queues run."""

from dataclasses import dataclass

from fedify_netlify import load

site = load()
federation = site.federation("main")
sandbox = site.federation("sandbox")


@dataclass
class Welcome:
    name: str


@federation.task("welcome")
async def welcome(ctx, payload: Welcome) -> None:
    """An exception here means a retry, and after the last retry a dead letter."""
    await ctx.stores["main"].set(("welcomed", payload.name), True)
    print(f"Welcome, {payload.name}!", flush=True)


@federation.task("headcount")
async def headcount(ctx) -> None:
    """The YAML gives this one a schedule."""
    names = [key async for key in ctx.stores["main"].list_keys(("welcomed",))]
    print(f"Welcomed by {ctx.now():%d %B}: {len(names)}", flush=True)

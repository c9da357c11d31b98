"""The worker's app in test_netlify.py. Its clock follows Netlify's, which the tests move on."""

import sys
import time
from pathlib import Path

from fedify_netlify import load
from fedify_netlify.core.events import current_event
from fedify_netlify.core.runtime import SystemClock

# The export imports this module too, in the tests' own process.
if "worker" in sys.argv:
    SystemClock.now = lambda _: time.time() + float(Path("skipped").read_text())
federation = load().federation("main")


def write(line):
    with Path("ran").open("a") as ran:
        ran.write(f"{line}\n")


@federation.task("say")
@federation.task("cheap")
@federation.task("limited")
async def say(ctx, word):
    write(f"{word}@{ctx.attempt}")


@federation.task("long-cheap")
@federation.task("long-daily")
@federation.task("short")
async def timed(ctx, word):
    """Notes how many minutes its function has."""
    word = word if isinstance(word, str) else ctx.task
    write(f"{word}:{current_event.get().timeout.total_seconds() / 60:.0f}")
    if word == "broken" and Path("broken").exists():
        raise OSError
    if word == "waits":
        await ctx.wait_for("go")


long = federation.task("long")(timed)


@federation.task("parent")
async def parent(ctx):
    await ctx.call("child", long, "child")


@federation.task("digest")
async def digest(ctx, run):
    write("digest")


@federation.task("nap")
async def nap(ctx):
    await ctx.step("charge", write, "charged")
    await ctx.sleep("10m")
    await ctx.step("ship", write, "shipped")


@federation.task("flaky")
async def flaky(ctx):
    write(f"flaky@{ctx.attempt}")
    if ctx.attempt == 0:
        raise OSError


@federation.task("wait")
async def wait(ctx):
    write(f"{await ctx.wait_for('go')}@{ctx.attempt}")

import asyncio
import os

from fedify_netlify import load

if os.environ.get("SENTRY_DSN"):
    import sentry_sdk

    sentry_sdk.init(auto_enabling_integrations=False)

loop_at_import = asyncio.get_event_loop()
seen = []
site = load()
federation = site.federation("main")


@federation.task("record")
async def record(ctx, order):
    assert loop_at_import is asyncio.get_running_loop()
    store, key = site.stores["main"], ("orders", order["customer"])
    await store.set(key, [*(await store.get(key) or []), order["number"]])
    seen.append(order["customer"])


@federation.task("render")
async def render(ctx, text):
    from markdown_it import MarkdownIt

    await site.stores["main"].set(("rendered",), MarkdownIt().render(text))


def context_data(event):
    print("headers:", sorted(event.headers))


@federation.task("fail")
async def fail(ctx, user):
    if user:
        sentry_sdk.set_user({"id": user})
    raise LookupError("no such order")

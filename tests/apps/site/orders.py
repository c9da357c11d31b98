from fedify_netlify import load

site = load()
federation = site.federation("main")


@federation.task("record")
async def record(ctx, order):
    store, key = site.stores["main"], ("orders", order["customer"])
    await store.set(key, [*(await store.get(key) or []), order["number"]])

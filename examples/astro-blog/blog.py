"""Tells the blog's followers of each post that is new, changed or gone."""

from fedify_netlify import Context, load

site = load()
federation = site.federation("main")
blog = site.actors["blog"]


@federation.task("deployed")
async def deployed(ctx: Context) -> None:
    # Under one ordering key, two quick deploys cannot publish at the same time.
    await federation.enqueue_task("publish", ordering_key="publish")


@federation.task("publish")
async def publish(ctx: Context, _: object) -> None:
    """Safe to repeat: a run that is cut short leaves the rest to its retry."""
    await blog.sync_feed("/feed.json")

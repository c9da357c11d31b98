"""Tasks that note what they were given."""

from fedify_netlify import DeploySucceeded, FormSubmitted, ScheduledRun, load

site = load()
federation = site.federation("main")


async def note(ctx, *what):
    await ctx.stores["main"].update(("seen",), lambda seen: [*seen, list(what)], default=[])


@federation.task("digest")
async def digest(ctx, run: ScheduledRun):
    await note(ctx, run.scheduled_at.isoformat(), ctx.now().isoformat(), run.manual)


@federation.task("announce")
async def announce(ctx, event: DeploySucceeded):
    await note(ctx, event.deploy.branch, event.deploy.created_at.tzname())


@federation.task("contact")
async def contact(ctx, form: FormSubmitted):
    await note(ctx, form.data)


@federation.task("tick")
def tick(ctx):
    ctx.federation.enqueue_task("order", {"id": ctx.now().minute}, delay="10m")


@federation.task("order")
async def order(ctx, payload):
    await note(ctx, payload["id"])

"""A site with something for every view. Its names and errors hold HTML."""

HTML = '<img src=x onerror="window.injected=1">'
FAILING = f"<b>mail</b>{HTML}"
FILES = {
    "fedify-netlify.yaml": """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main:
    retries: {max: 1, backoff: [10m]}
    ordering: {store: main}
    jobs: {store: main}
    consumer: {type: python, handler: "app:federation"}
    tasks:
      fulfil: {schema: order.schema.json}
      digest: {schedule: {cron: "0 9 1 1 *", timezone: Europe/Berlin}}
  other:
    event: other
    retries: {max: 0}
    ordering: {store: main}
    consumer: {type: python, handler: "app:other"}
actors:
  blog: {queue: main, name: The blog, follows: manual, reactions: approve, blocked: [spam.test]}
""",
    "order.schema.json": """\
{
  "type": "object",
  "required": ["item", "quantity"],
  "properties": {
    "item": {"type": "string", "description": "What was ordered."},
    "quantity": {"type": "integer", "minimum": 1},
    "gift": {"type": "boolean"},
    "shipping": {"enum": ["standard", "express"]},
    "tags": {"type": "array", "items": {"type": "string"}}
  }
}
""",
    # The inbox, the queues and the dashboard each have a process, and all ask for its accounts.
    "stranger.py": """\
import runpy
from pathlib import Path

from fedify_netlify import Runtime
from fedify_netlify.http.messages import Response


def document_at(address):
    return Path(f"{Path.cwd()}.{address.partition('#')[0].rpartition('/')[2]}")


def stand_in(server=None):
    async def answer(sent):
        if sent.method == "GET" and (file := document_at(sent.url)).exists():
            return Response(200, {"content-type": "application/activity+json"}, file.read_bytes())
        return await server(sent) if server else Response(404)

    Runtime.stand_ins = {"remote.test": answer}


if __name__ == "__main__":
    stand_in()
    runpy.run_module("fedify_netlify", run_name="__main__")
""",
    "app.py": f"""\
import json
import os
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx

from fedify_netlify import DoNotRetry, load
from fedify_netlify.hosts.local.remote_server import RemoteServer
from stranger import document_at, stand_in

site, url = load(), os.environ["URL"]
federation, other = site.federation("main"), site.federation("other")
remote = RemoteServer("remote.test", url, lambda: httpx.Client(base_url=url), site.runtime.clock)
stand_in(remote)


def account_of(name):
    account = remote.account(name)
    document_at(account.id).write_text(json.dumps(remote.documents[account.id]))
    return account


def charge(order):
    return {{"cents": 1200 * order["quantity"]}}


@federation.task("fulfil")
async def fulfil(ctx, order):
    paid = await ctx.step("charge", charge, order)
    await ctx.progress(1, 2, "Charged")
    if ctx.attempt == 0 and order["item"] == "kettle":
        raise ConnectionError("the warehouse did not answer")
    answer = await ctx.wait_for("confirmed", timeout="300d")
    return {{"paid": paid, "answer": answer}}


@federation.task("digest")
async def digest(ctx, payload):
    pass


async def mail(ctx, number):
    if not Path(f"{{Path.cwd()}}.mended").exists():
        raise OSError({HTML!r} + f" for user {{number}}")


federation.task({FAILING!r})(mail)
other.task({FAILING!r})(mail)


@dataclass
class Price:
    amount: Decimal
    note: str | None
    parts: list[Decimal] | None = None


@federation.task("quote")
async def quote(ctx, price: Price):
    return repr(price)


@federation.task("haggle")
async def haggle(ctx, name):
    return repr(await ctx.wait_for("offer", Price, timeout="200d"))


def stamp(name):
    with Path(f"{{Path.cwd()}}.stamps-{{name}}").open("a") as file:
        file.write("x")


@federation.task("post-parcel")
async def post_parcel(ctx, name):
    await ctx.step("stamp", stamp, name)
    if not Path(f"{{Path.cwd()}}.open-{{name}}").exists():
        raise DoNotRetry("the post office is shut")


@federation.task("square")
async def square(ctx, number: int) -> int:
    return number**2


@federation.task("squares")
async def squares(ctx, last: int):
    return [await ctx.call("first", square, 0), *await ctx.map("rest", square, range(1, last + 1))]


@other.task("refuse")
async def refuse(ctx, number):
    raise ValueError(f"order {{number}} is refused")


@federation.task("react")
def react(ctx, what):
    account = account_of(what["name"])
    if "text" in what:
        account.reply(what["post"], what["text"], public=what.get("public", True))
    else:
        account.like(what["post"])


@federation.task("note-received")
async def note_received(ctx, payload):
    await ctx.stores["main"].set(("received",), remote.received)


@other.task("note")
async def note(ctx, name):
    await ctx.stores["main"].set(("noted", name), True)


@federation.task("follow")
def follow(ctx, name):
    account_of(name).follow(site.actors["blog"])


@federation.task("go-down")
async def go_down(ctx, payload):
    remote.go_down()
    await site.actors["blog"].publish({{"type": "Note", "content": "<p>Hello</p>"}})
""",
}

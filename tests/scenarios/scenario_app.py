"""The user's code of the scenarios. It may run inside a function, so it reports through a store."""

import asyncio
import json
import logging
from dataclasses import dataclass, field
from datetime import timedelta

from fedify_netlify import DoNotRetry, RetryAfter, load

site = load()
journal = site.stores["journal"]
federation = site.federation("main")


async def note(case, entry):
    await journal.update(("ran", case), lambda entries: [*entries, entry], default=[])


@dataclass
class Step:
    case: str
    name: str
    # What each attempt does: "fail", "refuse", or the seconds to ask for. Later ones succeed.
    script: list[str | int] = field(default_factory=list)
    # The names of steps to enqueue from inside this one.
    then: list[str] = field(default_factory=list)


@federation.task("step")
async def step(ctx, payload: Step):
    await note(payload.case, f"{payload.name}@{ctx.attempt}")
    action = payload.script[ctx.attempt] if ctx.attempt < len(payload.script) else None
    if action == "fail":
        raise RuntimeError(f"{payload.name} failed as scripted")
    if action == "refuse":
        raise DoNotRetry(f"{payload.name} refused as scripted")
    if action is not None:
        raise RetryAfter(timedelta(seconds=action))
    if payload.then:
        steps = [Step(payload.case, name) for name in payload.then]
        await ctx.federation.enqueue_task_many("step", steps, ordering_key=payload.case)


@federation.task("describe")
async def describe(ctx, payload):
    await note(payload["case"], {"data": ctx.data, "payload": repr(payload["value"])})


@federation.task("interrupted")
async def interrupted(ctx, payload):
    await note(payload["case"], f"began@{ctx.attempt}")
    if not ctx.attempt:
        raise KeyboardInterrupt


@federation.task("slow")
async def slow(ctx, payload):
    """Takes its time on the first attempt only."""
    await note(payload["case"], f"began@{ctx.attempt}")
    try:
        await asyncio.sleep(0 if ctx.attempt else payload["seconds"])
    except asyncio.CancelledError:
        await note(payload["case"], "cancelled")
        raise
    await note(payload["case"], "ended")


@federation.task("plain")
def plain(ctx, payload):
    raise DoNotRetry(f"a plain function got {payload!r}")


def context(event):
    return {"id": event.event_id, "name": event.event_name, "headers": dict(event.headers)}


class Recorder:
    """A handler that is no Federation. It delivers nothing: recorded inboxes are not ours."""

    def __init__(self, event):
        self._event = event

    async def process_queued_task(self, context_data, message):
        if message.get("mishandle"):
            logging.getLogger("scenario").error("handling %r", message)
            raise DoNotRetry(f"cannot use {dict(message['keys'][0]['privateKey'])}")
        case = self._event.event_data.get("orderingKey") or message["id"]
        await note(case, json.dumps(message, sort_keys=True))

"""`make demo`: the queues of config/fedify-netlify.yaml, on the local platform."""

import asyncio
import inspect
import json
import logging
import sys
import textwrap
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from examples.demo import replay
from examples.demo.app import Like, count_like, federation, site
from examples.demo.inboxes import Inbox
from fedify_netlify.federation import generate_key_pair
from fedify_netlify.testing import LocalPlatform

RECORDING = site.root / "tests" / "data" / "envelopes.jsonl"
ACTOR = "https://example.com/users/alice"
KINDS = ["Create", "Update", "Delete"]


async def run_a_task(platform):
    print("\n1. A task\n")
    print(textwrap.indent(inspect.getsource(count_like), "   "))
    for fan in ("bob", "carol", "bob", "dan"):
        sent = await federation.enqueue_task(count_like, Like("post/1"), deduplication_key=fan)
        print(f"   {fan} likes post/1: {'enqueued' if sent else 'a duplicate, so not enqueued'}")
    await platform.drain()
    likes = await site.stores["main"].get(("likes", "post/1"))
    print(f"   The store counts {likes} likes.")
    return likes == 3


async def replay_fedify(platform):
    envelopes = [json.loads(line) for line in RECORDING.read_bytes().splitlines()]
    kinds = Counter(envelope["message"]["type"] for envelope in envelopes)
    print(f"\n2. {len(envelopes)} messages recorded from Fedify", end=" ")
    print(f"({', '.join(f'{count} {kind}' for kind, count in kinds.items())})\n")
    start = platform.clock.now()
    for envelope in envelopes:
        await site.queues["recorded"].enqueue(
            envelope["message"], ordering_key=envelope.get("orderingKey")
        )
    await platform.drain()

    dead = [letter["eventData"] for letter in platform.dead_letters]
    last_runs = {(run.ordering_key, run.sequence): run for run in replay.runs}
    fatal = [last_runs[envelope["orderingKey"], envelope["orderingSequence"]] for envelope in dead]
    by_key = defaultdict(list)
    for run in replay.runs:
        by_key[run.ordering_key].append(run)
    unordered = by_key.pop(None)
    shown = {key: runs for key, runs in sorted(by_key.items()) if len(runs) > 1}
    for key, runs in shown.items():
        print("   Ordering key", key.replace("\n", " for "))
        for run in runs:
            failure = f"{run.error}: {'dead letter' if run in fatal else 'retry'}"
            at = timedelta(seconds=round(run.at - start))
            print(
                f"     {at}  #{run.sequence} {run.subject:<17} {failure if run.error else 'done'}"
            )
    print(f"   {len(by_key) - len(shown)} more keys had one message each,", end=" ")
    print(f"and {len(unordered)} messages had no key.")
    done = sum(not run.error for run in replay.runs)
    print(f"   {done} are done. Kept as a dead letter, with its reason:")
    for letter in platform.dead_letters:
        print(f"     {letter['reason']}")
    sequences = [[run.sequence for run in runs] for runs in by_key.values()]
    return all(s == sorted(s) for s in sequences) and done + len(dead) == len(envelopes)


async def deliver_a_post(platform):
    print("\n3. A post's Create, Update and Delete, signed and sent to three local inboxes\n")
    key = generate_key_pair().sender_key(f"{ACTOR}#main-key")
    with Inbox("one") as one, Inbox("two") as two, Inbox("three", failures=1) as three:
        inboxes = [one, two, three]
        for kind in KINDS:
            activity = {
                "@context": "https://www.w3.org/ns/activitystreams",
                "id": f"{ACTOR}/posts/1#{kind}",
                "type": kind,
                "actor": ACTOR,
                "object": f"{ACTOR}/posts/1",
            }
            await federation.send_activity(
                activity, keys=[key], inboxes=[i.url for i in inboxes], ordering_key="post/1"
            )
        await platform.settle()
        print("   At once")
        for inbox in inboxes:
            print(f"     {inbox.name:<6} {', '.join(inbox.history)}")
        await platform.drain()
        print("   After the retry")
        print(f"     {three.name:<6} {', '.join(three.history)}")
    return all(inbox.accepted == KINDS for inbox in inboxes)


async def main():
    # The failures are staged, and shown below without their tracebacks.
    logging.getLogger("fedify_netlify").setLevel(logging.CRITICAL)
    print("The queues of config/fedify-netlify.yaml, on a local stand-in for Netlify.")
    print("Its clock skips the waits.")
    async with LocalPlatform(site) as platform:
        for part in (run_a_task, replay_fedify, deliver_a_post):
            if not await part(platform):
                sys.exit("That is not what should have happened.")
    print("\nStart a project of your own: .venv/bin/fedify-netlify init my-site")
    print("Then see its work in the dashboard: cd my-site && ../.venv/bin/fedify-netlify dev,")
    print("and open the address that it prints, which ends in /.fedify-netlify/")


if __name__ == "__main__":
    asyncio.run(main())

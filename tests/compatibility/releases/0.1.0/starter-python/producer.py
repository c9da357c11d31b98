"""Enqueues some work. Try it offline with `fedify-netlify dev -- python producer.py`."""

import asyncio
import os
import sys
from secrets import token_hex

from fedify_netlify import FedifyNetlifyError
from fedify_netlify.federation import MissingExtraError, generate_key_pair

from app import Welcome, federation, sandbox, site, welcome
from inboxes import Inbox

ACTOR = "https://example.com/users/alice"


async def enqueue_tasks() -> None:
    # One ordering key, so these run one at a time and in this order.
    for name in ("Alice", "Bob", "Carol"):
        await federation.enqueue_task(welcome, Welcome(name), ordering_key="newcomers")


async def publish(inboxes: list[str]) -> None:
    """Each server gets a post's activities in order, and none waits for another server."""
    # A real actor keeps its key, and serves `public_pem` in its actor document.
    key = generate_key_pair().sender_key(f"{ACTOR}#main-key")
    post = f"posts/{token_hex(4)}"
    for kind, content in (
        ("Create", {"type": "Note", "content": "Helo, fediverse"}),
        ("Update", {"type": "Note", "content": "Hello, fediverse"}),
        ("Delete", {"type": "Tombstone"}),
    ):
        activity = {
            "@context": "https://www.w3.org/ns/activitystreams",
            "id": f"{ACTOR}/{post}#{kind}",
            "type": kind,
            "actor": ACTOR,
            "object": {"id": f"{ACTOR}/{post}", **content},
        }
        await sandbox.send_activity(activity, keys=[key], inboxes=inboxes, ordering_key=post)


async def publish_to_local_inboxes() -> None:
    with Inbox("one") as one, Inbox("two") as two, Inbox("three", failures=1) as three:
        inboxes = [one, two, three]
        await publish([inbox.url for inbox in inboxes])
        # The inboxes live in this process, so it stays until they have everything.
        for inbox in inboxes:
            await inbox.wait_for(3)
    for inbox in inboxes:
        print(f"Inbox {inbox.name}: {', '.join(inbox.history)}", flush=True)


async def main() -> None:
    async with site:
        await enqueue_tasks()
        if os.environ.get("CONTEXT") == "dev":
            try:
                await publish_to_local_inboxes()
            except MissingExtraError as error:
                print(f"No post was published. {error}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (FedifyNetlifyError, TimeoutError) as error:
        sys.exit(f"error: {error}")

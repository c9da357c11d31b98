"""Plays a week in the shop on the local platform, skipping the waits: python tour.py"""

import argparse
import asyncio
import hashlib
import hmac
import json
import os
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fedify_netlify import load
from fedify_netlify.operations import list_schedules
from fedify_netlify.testing import LocalPlatform

site = load(Path(__file__).parent)
store = site.stores["main"]


async def recipients(campaign):
    return [key[-1] async for key in store.list_keys(("mails", campaign))]


async def sign_ups(platform, client):
    for email in ("ada@example.com", "bob@example.com"):
        (await client.post("/api/sign-up", json={"email": email})).raise_for_status()
    await platform.drain(within="1h")
    print("Welcomed:", *sorted(await recipients("welcome")))
    link = (await store.get(("mails", "welcome", "ada@example.com"))).split()[-1]
    print("Ada follows her link:", (await client.get(link)).json())
    await platform.drain(within="3d")
    print("Reminded after three days:", *await recipients("reminder"))


async def webhook(platform, client):
    body = json.dumps({"id": "1001", "email": "ada@example.com", "cents": 4200}).encode()
    signature = hmac.new(os.environ["SHOP_WEBHOOK_SECRET"].encode(), body, hashlib.sha256)
    for _ in range(3):
        headers = {"X-Signature": signature.hexdigest()}
        (await client.post("/api/orders", content=body, headers=headers)).raise_for_status()
        await platform.drain(within="1m")
    charges = [entry.value["cents"] async for entry in store.list(("charges",))]
    print("The webhook was called three times. Charged:", *charges)


async def weekly_digest(platform, count):
    for number in range(count - 1):
        await store.set(("subscribers", f"reader{number}@example.com"), True)
    [schedule] = await list_schedules(site)
    monday, now = schedule.next_runs[0], datetime.fromtimestamp(platform.clock.now(), UTC)
    print(f"Monday's digest goes to {count:,} addresses:")
    await platform.drain(within=monday - now + timedelta(seconds=1))
    [schedule] = await list_schedules(site)
    job = site.federation("main").job(schedule.last_message_id)
    while True:
        status, seconds = await job.status(), platform.clock.now() - monday.timestamp()
        print(f"  after {seconds:3.0f} s: {status.progress.done:,} sent, {status.state}")
        if status.finished_at:
            return
        await platform.drain(within="30s")


async def main(subscribers):
    os.environ["SHOP_WEBHOOK_SECRET"] = secrets.token_hex()
    async with site, LocalPlatform(site) as platform, platform.async_client() as client:
        await sign_ups(platform, client)
        await webhook(platform, client)
        await weekly_digest(platform, subscribers)
        print("Dead letters:", len(platform.dead_letters))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subscribers", type=int, default=2000)
    asyncio.run(main(parser.parse_args().subscribers))

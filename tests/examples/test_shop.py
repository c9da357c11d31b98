"""examples/shop: its one command, and its built functions on Netlify's own router."""

import asyncio
import hashlib
import hmac
import json
import os
import shutil
import subprocess
import sys
import time

import httpx
import pytest

from fedify_netlify import Runtime, blocking, load
from fedify_netlify.operations import run_schedule
from tests.support.function import build, deploy, prepare
from tests.support.netlify import WAITING_STATES, NetlifyServers
from tests.support.node import CHECKOUT

pytestmark = pytest.mark.timeout(900)

SHOP = CHECKOUT / "examples" / "shop"
# The example's own 2,000 take over three minutes of real time on the router.
SUBSCRIBERS = int(os.environ.get("SHOP_SUBSCRIBERS", 40))

# Python's clock must skip with Netlify's, and each mail notes when it was sent.
INSTRUMENTS = """
import os, time
real_time, real_send = time.time, send_mail
time.time = lambda: real_time() + float(os.environ["SKIPPED_SECONDS"])

async def send_mail(mail):
    await store.set(("sent-at", mail.campaign, mail.to, uuid.uuid4().hex), time.time())
    await real_send(mail)
"""
# Netlify's edge routes /api/* to the function.
EDGE = """
import api from "%s";
export default (request) => api(
  new Request(request.url.replace("/.netlify/functions/edge", ""), request),
  { deploy: { context: "production" }, waitUntil() {} },
);
"""


def test_one_command_plays_the_whole_story():
    command = [sys.executable, SHOP / "tour.py", "--subscribers", "40"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    *story, first, last, dead = result.stdout.splitlines()
    assert story == [
        "Welcomed: ada@example.com bob@example.com",
        "Ada follows her link: Thank you. You are subscribed.",
        "Reminded after three days: bob@example.com",
        "The webhook was called three times. Charged: 4200",
        "Monday's digest goes to 40 addresses:",
    ]
    counts = [int(line.split(": ")[1].split()[0]) for line in (first, last)]
    assert counts[0] <= 10 < counts[1] == 40
    assert last.endswith("done")
    assert dead == "Dead letters: 0"


class DeployedShop:
    def __init__(self, servers, site):
        self.servers, self.site, self.store = servers, site, site.stores["main"]
        self._skipped = 0

    def request(self, method, path, **options):
        url = f"{self.servers.url}/.netlify/functions/edge{path}"
        response = httpx.request(method, url, timeout=60, trust_env=False, **options)
        self.servers.settle(600)
        return response

    def skip(self, seconds):
        self._skipped += seconds
        self.servers.set_environ(SKIPPED_SECONDS=str(self._skipped))
        self.servers.skip(seconds)
        for _ in WAITING_STATES:
            self.servers.tick()

    def recipients(self, campaign):
        """With one entry for each time that a mail was sent."""
        return sorted(key[2] for key in self.store.list_keys(("sent-at", campaign)))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    leftovers = shutil.ignore_patterns("node_modules", ".fedify-netlify", "__pycache__")
    project = shutil.copytree(SHOP, folder / "site", ignore=leftovers)
    with (project / "services.py").open("a") as services:
        services.write(INSTRUMENTS)
    build(prepare(project))
    functions = deploy(project, folder / "elsewhere")
    (folder / "edge.mjs").write_text(EDGE % functions["api"].as_uri())
    environ = {"SHOP_WEBHOOK_SECRET": "secret", "SKIPPED_SECONDS": "0"}
    with (
        NetlifyServers([functions["main"], folder / "edge.mjs"], environ=environ) as servers,
        blocking.load(project, runtime=Runtime(environ=servers.environ)) as site,
    ):
        yield DeployedShop(servers, site)
        assert servers.events("dead-lettered") == [], servers.log()


def test_a_webhooks_charge_never_repeats(shop):
    body = json.dumps({"id": "7", "email": "ada@example.com", "cents": 999}).encode()
    headers = {"x-signature": hmac.new(b"secret", body, hashlib.sha256).hexdigest()}
    assert shop.request("POST", "/api/orders", content=body).status_code == 401
    first, again = (
        shop.request("POST", "/api/orders", content=body, headers=headers) for _ in "12"
    )
    assert first.status_code == 202, shop.servers.log()
    assert first.json() == again.json()
    charge = shop.site.federation("main").job(first.json()["job"]).result("10s")
    assert [entry.value for entry in shop.store.list(("charges",))] == [charge]
    assert shop.recipients("receipt/7") == ["ada@example.com"]


def test_the_digest_keeps_to_its_rate_without_the_scheduler(shop):
    addresses = sorted(f"{number}@example.com" for number in range(SUBSCRIBERS))
    for address in addresses:
        shop.store.set(("subscribers", address), True)

    async def run_now():
        async with load(shop.site.root, runtime=shop.servers.runtime) as site:
            return await run_schedule(site, "digest")

    started = time.time()
    job = shop.site.federation("main").job(asyncio.run(run_now()))
    shop.servers.settle(600)
    # On a slow machine the job goes on in another invocation.
    for _ in range(10):
        if job.status().progress is None:
            shop.skip(1)
    assert shop.recipients(f"digest/{job.id}") == addresses, shop.servers.log()[-3000:]
    last = max(entry.value for entry in shop.store.list(("sent-at", f"digest/{job.id}")))
    assert last - started >= SUBSCRIBERS // 10 - 1
    assert sum(len(shop.servers.events(state)) for state in WAITING_STATES) <= 4
    shop.skip(60)
    status = job.status()
    assert (status.state, status.progress.done) == ("done", SUBSCRIBERS)


def test_only_the_unconfirmed_sign_up_is_reminded(shop):
    for email in ("ada@example.com", "bob@example.com"):
        assert shop.request("POST", "/api/sign-up", json={"email": email}).status_code == 202
    link = shop.store.get(("mails", "welcome", "ada@example.com")).split()[-1]
    assert shop.request("GET", link.removeprefix(shop.servers.url)).status_code == 200
    assert shop.request("GET", "/api/confirm/unknown").status_code == 404
    assert shop.store.get(("subscribers", "ada@example.com")) is True
    shop.skip(3 * 86400 - 600)
    assert shop.recipients("reminder") == []
    shop.skip(600)
    assert shop.recipients("reminder") == ["bob@example.com"]

"""examples/shop, built and deployed on Netlify's own router."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from fedify_netlify import Runtime, blocking, load
from fedify_netlify.operations import run_schedule
from tests.support.function import build, deploy, prepare
from tests.support.netlify import WAITING_STATES, NetlifyServers
from tests.support.node import CHECKOUT

SHOP = CHECKOUT / "examples" / "shop"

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

    def sending_times(self, campaign):
        return sorted(entry.value for entry in self.store.list(("sent-at", campaign)))

    def subscribe(self, count):
        addresses = sorted(f"{number}@example.com" for number in range(count))
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda to: self.store.set(("subscribers", to), True), addresses))
        return addresses

    def start_digest(self):
        async def run_now():
            async with load(self.site.root, runtime=self.servers.runtime) as site:
                return await run_schedule(site, "digest")

        return self.site.federation("main").job(asyncio.run(run_now()))


@contextmanager
def deploy_shop(folder):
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

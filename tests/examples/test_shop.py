"""examples/shop: its one command, and its built functions on Netlify's own router."""

import hashlib
import hmac
import json
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from tests.examples.deployed_shop import SHOP, deploy_shop
from tests.support.chromium import chromium

pytestmark = pytest.mark.timeout(900)

# benchmarks/bench_shop.py runs the example's own 2,000, which take over three minutes.
SUBSCRIBERS = 40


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


@pytest.mark.fault("U9")
def test_the_form_says_when_a_sign_up_did_not_arrive():
    with chromium() as browser:
        page = browser.new_page()
        page.route(
            "http://127.0.0.1/", lambda route: route.fulfill(path=SHOP / "public/index.html")
        )
        page.goto("http://127.0.0.1/")
        page.get_by_label("digest").fill("ada@example.com")
        for answer, said in [
            (lambda route: route.fulfill(status=202), "check your mail"),
            (lambda route: route.abort("internetdisconnected"), "cannot be reached"),
            (lambda route: route.fulfill(status=500), "did not work"),
        ]:
            page.route("**/api/sign-up", answer)
            page.get_by_role("button").click()
            expect(page.locator("output")).to_contain_text(said, timeout=60_000)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with deploy_shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop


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


def test_the_digest_keeps_to_its_rate(shop):
    addresses = shop.subscribe(SUBSCRIBERS)
    started = time.time()
    job = shop.start_digest()
    shop.servers.settle(600)
    for _ in range(20):
        # On a busy machine, a mail or the job itself may go on only after a sweep.
        if job.status().state != "done":
            shop.skip(60)
    assert shop.recipients(f"digest/{job.id}") == addresses, shop.servers.log()[-3000:]
    assert shop.sending_times(f"digest/{job.id}")[-1] - started >= SUBSCRIBERS // 10 - 1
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

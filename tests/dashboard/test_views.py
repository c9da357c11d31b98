"""Each view and action, in real Chromium against a real `dev`."""

import json
import re
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from fedify_netlify.concurrency import bridge
from fedify_netlify.operations import enqueue_job
from tests.dashboard.driving import (
    confirm,
    enqueue,
    leave_a_gap,
    press,
    refusal,
    row,
    wait_until_noted,
)
from tests.dashboard.project import FAILING, HTML
from tests.support.dev import beside
from tests.support.processes import stop

VIEWS = [
    "overview",
    "events",
    "jobs",
    "enqueue",
    "dead-letters",
    "ordering",
    "schedules",
    "stores",
    "fediverse",
    *(f"fediverse?list={name}" for name in ("posts", "held", "followers", "blocks", "servers")),
]


def test_an_empty_site_says_what_each_view_is_for(page, dev):
    page.goto(dev.dashboard)
    for tab, words in {
        "Jobs": "No jobs",
        "Dead letters": "No dead letters",
        "Ordering": "No key is waiting",
        "Fediverse": "No notifications",
    }.items():
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator(".empty")).to_contain_text(words)
        expect(page.locator("header [aria-current]")).to_have_text(tab)
    page.goto(f"{dev.dashboard}schedules?page=4")
    expect(page.locator(".empty")).to_contain_text("Nothing on this page")


def test_a_job_from_its_form_through_a_retry_and_an_event_to_its_result(page, dev):
    page.goto(f"{dev.dashboard}jobs")
    page.get_by_role("link", name="Enqueue a task").click()
    page.get_by_role("link", name="fulfil").click()
    page.get_by_label("item").fill("kettle")
    page.get_by_label("quantity").fill("2")
    page.get_by_label("shipping").select_option("express")
    page.get_by_label("tags").fill("[1]")
    press(page, "Enqueue")
    expect(page.get_by_role("alert")).to_contain_text("tags")
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_label("item")).to_have_value("kettle")
    page.get_by_label("tags").fill("")
    page.get_by_label("gift").select_option("true")
    press(page, "Enqueue")
    confirm(page, "Enqueue", '"shipping": "express"')

    timeline = page.locator(".timeline")
    expect(timeline).to_contain_text("ConnectionError: the warehouse did not answer")
    timeline.get_by_text("Traceback", exact=True).click()
    expect(timeline.get_by_text('raise ConnectionError("the warehouse')).to_be_visible()
    expect(page.locator("#payload")).to_contain_text('"gift": true')
    page.get_by_label("Time to skip").fill("10m")
    press(page, "Skip ahead")
    confirm(page, "Move the clock", "10m forward")
    expect(page.locator("#state")).to_have_text("waiting")
    expect(timeline).to_contain_text("charge")

    page.locator("#awaited-confirmed").get_by_label("Data").fill(json.dumps({"by": HTML}))
    press(page, "Send")
    confirm(page, "Send", "confirmed")
    expect(page.locator("#state")).to_have_text("done")
    expect(page.locator("#result")).to_contain_text('"cents": 2400')
    expect(page.locator("#result")).to_contain_text("<img src=x")


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"delay": "soon"}, "soon"),
        ({"delay": "400d"}, "less than a year"),
        ({"key": "k" * 2000}, "key"),
        ({"payload": json.dumps("x" * 600_000)}, "Netlify allows"),
    ],
)
def test_an_enqueue_that_cannot_work_is_refused_before_any_plan(dev, field, cause):
    form = {"queue": "other", "task": "note", "payload": "1", **field}
    assert cause in refusal(dev.ask("enqueue", **form))


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"name": "n" * 2000}, "A name is"),
        ({"payload": json.dumps("x" * 70_000)}, "The event takes"),
    ],
)
def test_an_event_that_cannot_be_sent_is_refused_before_any_plan(dev, field, cause):
    order = {"item": "cup", "quantity": 1}
    site = dev.site.asynchronous
    job_id = bridge.wait(lambda: enqueue_job(site, "main", "fulfil", order, delay="200d"))
    assert cause in refusal(dev.ask("send", **{"id": job_id, "name": "n", **field}))


def test_jobs_are_filtered_paged_and_cancelled(page, dev):
    federation = dev.site.federation("main")
    federation.enqueue_task_many("digest", range(51), delay="200d")
    federation.enqueue_task(FAILING, 0, delay="200d", ordering_key="user/0")
    page.goto(f"{dev.dashboard}jobs")
    page.get_by_label("Task").fill("digest")
    page.get_by_label("State").select_option("queued")
    press(page, "Filter")
    expect(page).to_have_url(re.compile("task=digest.*state=queued"))
    expect(row(page, "digest")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("State")).to_have_value("queued")

    page.goto(f"{dev.dashboard}jobs?key=user/0")
    page.get_by_role("link", name=FAILING).click()
    press(page, "Cancel job")
    expect(confirm(page, "Cancel the job", FAILING)).to_contain_text("Cancelled")
    expect(page.locator("#state")).to_have_text("cancelled")


def test_dead_letters_appear_live_by_cause_and_are_retried_or_deleted(page, dev):
    enqueue(dev, FAILING, 1)
    page.goto(f"{dev.dashboard}dead-letters?queue=other")
    first = page.locator("[name=id]").first
    first.check()
    ticked = first.get_attribute("value")
    enqueue(dev, FAILING, 2)
    enqueue(dev, "no-such-task")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("section h2").first).to_contain_text(re.compile("<img src=x .* for user #"))
    # The page has changed around it.
    expect(page.locator(f"[value='{ticked}']")).to_be_checked()
    expect(page.locator(f"[value='{ticked}']")).to_be_focused()

    beside(dev.folder, "mended").touch()
    page.locator("[name=cause]").first.check()
    press(page, "Retry")
    expect(confirm(page, "Retry", FAILING)).to_have_text("Retried 2 dead letters.")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Delete")
    expect(page.get_by_role("alert")).to_have_text("Tick the dead letters first.")
    page.get_by_role("link", name="Go back").click()

    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_label("Warnings")).to_contain_text("Dead letters in other: 1")
    expect(page.get_by_role("link", name="See why")).to_have_attribute("href", "dead-letters")
    expect(page.locator("#plot")).to_contain_text("Dead letters: 1")
    page.locator("#queue-other a.failed").click()
    page.locator("[name=id]").check()
    press(page, "Delete")
    expect(confirm(page, "Delete for good", "no-such-task")).to_have_text("Deleted 1 dead letter.")
    expect(page.locator(".empty")).to_be_visible()


def test_a_gap_is_drawn_and_skipped(page, dev):
    key = f"post\n{HTML}"
    leave_a_gap(dev, key)
    for name in ("second", "third"):
        enqueue(dev, "note", name, ordering_key=key)
    page.goto(f"{dev.dashboard}ordering?key=post")
    expect(page.locator(".sequences li")).to_have_text(["1", "2", "3"])
    expect(page.locator("section h2")).to_contain_text(json.dumps(key))
    expect(page.locator("section")).to_contain_text("Sequence 1 never arrived")
    page.get_by_label("Sequences to skip").fill("2")
    press(page, "Skip")
    expect(page.get_by_role("alert")).to_contain_text("With “Even if it can still arrive” ticked")
    page.goto(f"{dev.dashboard}ordering?key=post")
    press(page, "Skip")
    expect(confirm(page, "Skip", ": 1.")).to_contain_text("Skipped 1 sequence")
    wait_until_noted(dev, "third")
    expect(page.locator(".empty")).to_be_visible()


def test_a_schedule_is_run_by_keyboard_alone(page, dev):
    page.goto(f"{dev.dashboard}schedules")
    expect(row(page, "digest")).to_contain_text(re.compile(r"never.*-01-01T09:00:00", re.S))
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Run now?")).to_be_visible()
    expect(page.get_by_role("button", name="Run now")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status").filter(visible=True)).to_contain_text("Enqueued digest")
    expect(page.locator("#state")).to_have_text("done")
    address = page.url
    page.get_by_role("link", name="Its schedule").click()
    row(page, "digest").locator("[data-label='Last run'] a").click()
    expect(page).to_have_url(address)


def test_a_store_is_browsed_by_prefix_and_hides_keys(page, dev):
    store = dev.site.stores["main"]
    for number in range(51):
        store.set(("users", f"{number:02}"), number)
    store.set(("keys", HTML), {"kty": "RSA", "d": "the-secret", "n": HTML}, ttl="1000d")
    page.goto(f"{dev.dashboard}stores")
    page.get_by_role("link", name="users · 51").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Prefix").fill("keys")
    press(page, "Filter")
    expect(row(page, HTML)).to_contain_text(re.compile(r"in 99\dd"))
    assert "the-secret" not in page.content()
    page.goto(f"{dev.dashboard}stores?prefix=[1")
    expect(page.get_by_role("alert")).to_contain_text("A prefix is like users / 7")


def test_follow_requests_are_answered_and_a_failing_server_is_listed(page, dev):
    for name in ("welcome", "unwelcome"):
        enqueue(dev, "follow", name, queue="main")
    page.goto(f"{dev.dashboard}fediverse")
    page.get_by_role("link", name="Follow requests 2").click()
    press(page, "Approve", row(page, "@welcome@"))
    expect(confirm(page, "Approve", "/users/welcome")).to_contain_text("now follows blog")
    press(page, "Reject", row(page, "@unwelcome@"))
    confirm(page, "Reject", "/users/unwelcome")
    expect(page.locator(".empty")).to_contain_text("No follow requests")
    page.get_by_role("link", name="Followers 1").click()
    expect(page.locator("tbody tr")).to_contain_text("@welcome@remote.test")
    enqueue(dev, "go-down", queue="main")
    page.get_by_role("link", name="Failing servers 1").click()
    expect(row(page, "remote.test")).to_contain_text("502")
    # Once its circuit is open, both queues see it.
    dev.skip_ahead("1h")
    expect(row(page, "remote.test")).to_contain_text(["probing"])
    expect(row(page, "remote.test")).to_have_count(1)


def test_every_view_fits_a_phone_in_light_and_dark(page, dev):
    page.set_viewport_size({"width": 360, "height": 700})
    enqueue(dev, "x" * 200)
    for view in VIEWS:
        assert page.goto(dev.dashboard + view).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "site.test"},
        {"host": "localhost.site.test"},
        {"origin": "http://site.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(dev, headers):
    url, form = f"{dev.dashboard}change/advance", {"by": "1s"}
    assert httpx.post(url, data=form).status_code == 303
    assert httpx.post(url, data=form, headers=headers).status_code == 403


@pytest.mark.parametrize("options", [[], ["--allow-changes"]])
def test_the_command_needs_its_token_and_leave_to_change(page, dev, options, tmp_path):
    """The site is the running `dev`, and the folder has no Python."""
    for name in ("fedify-netlify.yaml", "order.schema.json"):
        (tmp_path / name).write_text((dev.folder / name).read_text())
    command = [sys.executable, "-m", "fedify_netlify", "dashboard", *options]
    environ = {**dev.environ, "FEDIFY_NETLIFY_CONFIG": str(tmp_path)}
    process = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True)
    try:
        url = process.stdout.readline().strip()
        for wrong in (url.rsplit("/", 2)[0], f"{url[:-2]}/", f"{url[:-1]}x/jobs"):
            assert httpx.get(wrong).status_code == 403
        for view in VIEWS:
            assert page.goto(url + view).ok, page.content()
        page.get_by_role("link", name="Schedules").click()
        expect(row(page, "digest")).to_be_visible()
        assert page.get_by_role("button").all_inner_texts() == ["Run now"] * len(options)
        asked = httpx.post(f"{url}change/run", data={"task": "digest"}, follow_redirects=True)
        assert asked.status_code == (200 if options else 400)
        for text in (page.content(), asked.text):
            assert ("dashboard --allow-changes" in text) == (not options)
    finally:
        stop(process)
        process.stdout.close()
    expect(page.get_by_text("not connected")).to_be_visible()

"""What a person does on the dashboard's pages."""

import html

from playwright.sync_api import expect

from fedify_netlify.concurrency import bridge
from fedify_netlify.ordering import state as shared
from tests.support.processes import wait_until


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name, within=None):
    button(within or page, name).click()


def follow(page, name, within=None):
    (within or page).get_by_role("link", name=name).click()


def confirm(page, verb, plan):
    """With a double click, as many people do. Gives the report."""
    expect(page.locator("[data-confirm] pre")).to_contain_text(plan)
    button(page, verb).dblclick()
    expect(page.get_by_role("heading", name=f"{verb}?")).to_have_count(0)
    return page.get_by_role("status").filter(visible=True)


def refusal(answer):
    assert answer.status_code == 400, answer.text
    return html.unescape(answer.text.partition('role="alert"')[2])


def enqueue(dev, task, payload=None, queue="other", **options):
    return dev.site.federation(queue).enqueue_task(task, payload, **options)


def job_in(dev, state, task, payload=None, **options):
    job = enqueue(dev, task, payload, "main", **options)
    wait_until(lambda: job.status().state == state, f"{task} to be {state}")
    return job


def row(page, text):
    return page.locator("tbody tr").filter(has_text=text)


def leave_a_gap(dev, key, through=1):
    ledger = dev.site.queues["other"].asynchronous.driver.ledger(key)
    bridge.wait(lambda: ledger.update_state(lambda state: shared.reserve_through(state, through)))


def wait_until_noted(dev, name):
    wait_until(lambda: dev.site.stores["main"].get(("noted", name)), f"{name} to run")

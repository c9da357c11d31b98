"""Actions as people take them: twice, in two tabs, with Back, and while the code changes."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import pytest
from playwright.sync_api import expect

from fedify_netlify import Runtime, load
from fedify_netlify.concurrency import bridge
from fedify_netlify.dashboard.board import Board, Form
from fedify_netlify.dashboard.readings import Readings
from fedify_netlify.dashboard.views import job_changes
from fedify_netlify.errors import DeployContextError, PayloadTooLargeError
from tests.dashboard.driving import (
    button,
    confirm,
    enqueue,
    follow,
    job_in,
    leave_a_gap,
    press,
    refusal,
    row,
    wait_until_noted,
)
from tests.dashboard.project import HTML
from tests.support.dev import beside
from tests.support.processes import wait_until


def runs_of(dev, task):
    return httpx.get(f"{dev.dashboard}jobs?task={task}", timeout=60).text.count('<tr id="job-')


@pytest.mark.fault("U7")
def test_a_job_that_was_woken_or_cancelled_is_no_backlog(page, dev):
    woken, cancelled = (job_in(dev, "waiting", "haggle", name) for name in ("ada", "bob"))
    woken.send("offer", {"amount": "1", "note": None})
    cancelled.cancel()
    woken.result("1m")
    page.goto(dev.dashboard)
    expect(page.locator("#plot")).to_contain_text("Backlog: 0")
    page.locator("#queue-main dl > div").filter(has_text="hibernating").get_by_role("link").click()
    expect(page.locator("#total")).to_have_text("2 events")
    expect(row(page, '"ada"')).to_contain_text("done so this event will do nothing")
    follow(page, "haggle", row(page, '"bob"'))
    expect(page.locator("#state")).to_have_text("cancelled")
    page.goto(dev.dashboard)
    follow(page, "Backlog")
    expect(page.locator("#total")).to_have_text("0 events")


@pytest.mark.fault("U3", "U5")
def test_a_plan_is_carried_out_once_from_two_tabs_and_back_leads_to_its_start(page, dev):
    tabs = [page, page.context.new_page()]
    for tab in tabs:
        tab.goto(f"{dev.dashboard}schedules")
        button(tab, "Run now").dblclick()
        expect(tab.get_by_role("heading", name="Run now?")).to_be_visible()
    plan = page.url
    first, second = (confirm(tab, "Run now", "digest") for tab in tabs)
    expect(first).to_have_text("Enqueued digest.")
    expect(second).to_contain_text("confirmed already, and was not done again")
    page.reload()
    page.go_back()
    expect(page.get_by_role("heading", name="Schedules")).to_be_visible()
    page.goto(plan)
    expect(page.get_by_role("heading", name="Run now: done")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    assert runs_of(dev, "digest") == 1
    dev.confirm(dev.ask("run", task="digest"))
    assert runs_of(dev, "digest") == 2


@pytest.mark.fault("U3")
def test_confirmations_that_arrive_together_make_one_action(dev):
    plan = dev.ask("enqueue", queue="main", task="square", payload="7")
    with ThreadPoolExecutor(4) as threads:
        reports = [answer.text for answer in threads.map(dev.confirm, [plan] * 4)]
    assert sorted("not done again" in report for report in reports) == [False, True, True, True]
    assert runs_of(dev, "square") == 1


@pytest.mark.fault("U3")
def test_a_confirmation_whose_answer_is_lost_can_be_repeated(page, dev):
    def lose_the_answer(route):
        route.fetch(max_redirects=0)
        route.abort()

    page.goto(str(dev.ask("enqueue", queue="main", task="square", payload="8").url))
    before = runs_of(dev, "square")
    page.route("**/plan?*", lose_the_answer, times=1)
    press(page, "Enqueue")
    expect(page.get_by_text("not connected")).to_be_visible()
    expect(confirm(page, "Enqueue", "square")).to_contain_text("not done again")
    assert runs_of(dev, "square") == before + 1


@pytest.mark.fault("U5")
def test_a_request_that_another_tab_has_approved_is_not_rejected(page, dev):
    enqueue(dev, "follow", "eve", queue="main")
    other = page.context.new_page()
    for tab, action in ((page, "Reject"), (other, "Approve")):
        tab.goto(f"{dev.dashboard}fediverse?list=requests")
        press(tab, action)
    expect(page.get_by_role("heading", name="Reject?")).to_be_visible()
    stale = httpx.get(page.url)
    confirm(other, "Approve", "/users/eve")
    confirm(page, "Reject", "Refuse the request")
    expect(page.locator("main")).to_contain_text("nothing was done. This is the new plan.")
    expect(button(page, "Remove the follower")).to_be_visible()
    assert "This is the new plan" in dev.confirm(stale).text
    assert [follower.handle for follower in dev.site.actors["blog"].followers()] == [
        "@eve@remote.test"
    ]
    page.go_back()
    expect(page.locator(".empty")).to_contain_text("No follow requests")


@pytest.mark.fault("U5")
def test_back_and_forward_find_a_page_around_a_refusal(page, dev):
    page.goto(f"{dev.dashboard}enqueue?queue=main&task=square")
    page.get_by_label("Payload").fill('"seven"')
    press(page, "Enqueue")
    expect(page.get_by_role("alert")).to_contain_text("integer")
    follow(page, "Overview")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("integer")
    page.go_back()
    expect(page.get_by_label("Payload")).to_have_value('"seven"')


def test_what_would_be_refused_gets_no_plan(dev):
    done = job_in(dev, "done", "square", 2).id
    leave_a_gap(dev, "refusals")
    gap = {"queue": "other", "key": '"refusals"'}
    for change, form, cause in [
        ("cancel", {"id": done}, "is done, so it cannot be cancelled"),
        ("send", {"id": done, "name": "n"}, "is done, so it cannot be sent"),
        ("retry-job", {"id": done}, "Only a job that has failed"),
        ("cancel", {"id": "unknown"}, "no record of that job"),
        ("run", {"task": "square"}, "has a schedule"),
        ("skip", {**gap, "sequences": "2"}, "never reserved"),
        ("skip", {**gap, "sequences": "x"}, "give a number"),
        ("advance", {"by": "3000000d"}, "Take a shorter step"),
        ("advance", {"by": "0s"}, "Give a time"),
        ("stop", {}, "nothing to stop"),
        ("approve", {"actor": "blog", "follower": "https://a.test/a"}, "nor asks to any more"),
        ("block", {"actor": "blog", "party": "no such"}, "is no domain"),
        ("block", {"actor": "blog", "party": "Spam.test"}, "blocked already"),
        ("unblock", {"actor": "blog", "party": "spam.test"}, "in the YAML"),
        ("publish", {"actor": "blog", "text": " "}, "Write the text"),
        ("publish", {"actor": "blog", "text": "x" * 600_000}, "the queue allows"),
        ("publish", {"actor": "blog", "text": "#Tea with @ann@spam.test"}, "is blocked"),
        ("delete-post", {"actor": "blog", "post": "https://a.test/1"}, "has no post"),
    ]:
        said = refusal(dev.ask(change, **form))
        assert cause in said
        assert not re.search(r" --\w|\w\(\)", said)


def test_an_optional_member_is_left_empty_and_a_decimal_arrives_as_typed(page, dev):
    page.goto(f"{dev.dashboard}enqueue?queue=main&task=quote")
    page.get_by_label("amount").fill("19.90")
    page.get_by_label("parts").fill("[0.10, 19.80]")
    press(page, "Enqueue")
    confirm(page, "Enqueue", "19.90")
    arrived = "amount=Decimal('19.90'), note=None, parts=[Decimal('0.10'), Decimal('19.80')]"
    expect(page.locator("#result")).to_contain_text(arrived)


def test_a_waiting_job_has_a_form_for_the_type_that_it_expects(page, dev):
    job = job_in(dev, "waiting", "haggle", "cy")
    wrong = {"id": job.id, "name": "offer"}
    for members, cause in [({}, "expects Price"), ({"member-amount": "cheap"}, "must be a number")]:
        assert cause in refusal(dev.ask("send", **wrong, awaited="yes", **members))
    assert "will set the event aside" in dev.ask("send", **wrong, payload="1").text
    page.goto(f"{dev.dashboard}job?id={job.id}")
    expect(page.locator(".timeline")).to_contain_text("Expects Price")
    page.get_by_text("Send any event").click()
    page.get_by_label("Event").fill("gossip")
    press(page, "Send", page.locator("#any-event"))
    confirm(page, "Send", "keeps it until")
    expect(page.locator("#unread div")).to_have_count(1)
    page.get_by_label("amount").fill("5.50")
    press(page, "Send")
    confirm(page, "Send", "offer")
    expect(page.locator("#result")).to_contain_text("Decimal('5.50'), note=None")


def test_a_failed_job_and_its_dead_letter_lead_to_each_other_and_a_retry_is_marked(page, dev):
    for name in ("pot", "pan"):
        job_in(dev, "failed", "post-parcel", name)
    page.goto(f"{dev.dashboard}jobs?task=post-parcel")
    follow(page, "post-parcel", row(page, '"pot"'))
    follow(page, "See its dead letter")
    expect(page.locator("tbody tr")).to_contain_text(['"pot"'])
    expect(page.locator("#total")).to_have_text("1 dead letter")
    letters = page.url
    press(page, "Retry")
    confirm(page, "Retry", "1 dead letter")
    follow(page, "Its job")
    expect(page.locator(".timeline .retrying")).to_have_count(1)
    expect(page.locator("#state")).to_have_text("failed")
    assert beside(dev.folder, "stamps-pot").read_text() == "x"

    beside(dev.folder, "open-pot").touch()
    page.get_by_label("stamp").check()
    press(page, "Retry")
    expect(confirm(page, "Retry the job", "stamp runs again")).to_have_text("Retried post-parcel.")
    expect(page.locator("#state")).to_have_text("done")
    expect(page.locator(".timeline .retrying")).to_have_count(2)
    assert beside(dev.folder, "stamps-pot").read_text() == "xx"
    page.goto(letters)
    expect(page.locator(".empty")).to_contain_text("This job has no dead letter")


def test_a_refusal_names_the_box_to_tick(page, dev):
    job = job_in(dev, "failed", "post-parcel", "cup", ordering_key="parcels")
    page.goto(f"{dev.dashboard}dead-letters?job={job.id}")
    expect(page.locator("tbody .key")).to_contain_text("released")
    press(page, "Retry")
    box = "Retry even if its key has gone on"
    expect(page.get_by_role("alert")).to_contain_text(f"needs a tick at “{box}”")
    follow(page, "Go back")
    page.get_by_label(box).check()
    press(page, "Retry")
    expect(confirm(page, "Retry", "outside their ordering keys")).to_contain_text("Retried 1")


def test_a_parent_and_its_children_lead_to_each_other(page, dev):
    parent, _ = (job_in(dev, "done", "squares", 3) for _ in range(2))
    page.goto(f"{dev.dashboard}job?id={parent.id}")
    expect(page.locator(".timeline")).to_contain_text("Started children as rest")
    expect(page.locator(".timeline")).not_to_contain_text(re.compile("Step|Wait for"))
    follow(page, "4 done", page.locator("#children"))
    expect(page.locator("tbody .start")).to_have_text(["3", "2", "1", "0"])
    follow(page, "square", page.locator("tbody tr").last)
    follow(page, "Its parent")
    expect(page.locator("#facts")).to_contain_text(parent.id)


def test_a_chunk_is_no_child_and_says_what_it_is(page, dev):
    parent = job_in(dev, "done", "squares", 9)
    page.goto(f"{dev.dashboard}job?id={parent.id}")
    follow(page, "10 done", page.locator("#children"))
    expect(page.locator("tbody .start")).to_have_text(list("9876543210"))
    page.goto(f"{dev.dashboard}jobs?parent={parent.id}&task=ctx.map")
    follow(page, "ctx.map")
    expect(page.locator("#chunk")).to_contain_text("runs 9 children of the task square")
    expect(page.locator("main")).not_to_contain_text(re.compile("Step|detached"))
    follow(page, "See the children")
    expect(page.locator("tbody .start")).to_have_text(list("9876543210"))


def test_a_full_mailbox_is_refused_before_any_plan(dev):
    job, data = job_in(dev, "waiting", "haggle", "full"), "x" * 60_000
    with suppress(PayloadTooLargeError):
        for _ in range(100):
            job.send("other", data)
    assert "unread mail" in refusal(dev.ask("send", id=job.id, name="other", payload=f'"{data}"'))
    job.cancel()


def test_a_deploy_context_refuses_before_any_plan(dev):
    waiting = job_in(dev, "waiting", "haggle", "context")
    failed = job_in(dev, "failed", "post-parcel", "context")
    site = load(dev.folder, runtime=Runtime(environ={**dev.environ, "CONTEXT": "dev"}))
    site.queues["main"].contexts = ["production"]
    board = Board(site, Readings(0, 0, lambda: True), may_change=True)
    for prepare, form in [
        (job_changes.cancel, {"id": waiting.id}),
        (job_changes.send, {"id": waiting.id, "name": "other"}),
        (job_changes.retry, {"id": failed.id}),
    ]:
        with pytest.raises(DeployContextError, match="runs only in production"):
            bridge.wait(partial(prepare, board, Form(form)))
    bridge.wait(site.aclose)
    waiting.cancel()


@pytest.mark.fault("U7")
def test_dead_letters_are_counted_and_chosen_across_pages(page, dev):
    enqueue(dev, "no-such-task")
    page.goto(f"{dev.dashboard}dead-letters?queue=other")
    expect(page.locator("#total")).to_have_text("1 dead letter")
    dev.site.federation("other").enqueue_task_many("refuse", range(68))
    expect(page.locator("#total")).to_have_text("69 dead letters")
    expect(page.locator("section h2").first).to_contain_text(
        "order # is refused 68 50 on this page"
    )
    expect(page.locator("#elsewhere")).to_contain_text("no-such-task")
    page.locator("[name=cause]").check()
    page.locator("[name=id]").first.uncheck()
    press(page, "Delete")
    expect(page.locator("pre")).to_contain_text("49 dead letters")
    page.go_back()
    page.get_by_role("link", name="68", exact=True).click()
    expect(page.locator("#total")).to_have_text("68 dead letters")
    page.locator("[name=cause]").check()
    press(page, "Delete")
    expect(confirm(page, "Delete for good", "68 dead")).to_have_text("Deleted 68 dead letters.")


@pytest.mark.fault("U7", "U3")
def test_lost_sequences_in_a_row_are_one_gap(page, dev):
    leave_a_gap(dev, "gaps", 3)
    enqueue(dev, "note", "fourth", ordering_key="gaps")
    leave_a_gap(dev, "gaps", 6)
    enqueue(dev, "note", "seventh", ordering_key="gaps")
    page.goto(f"{dev.dashboard}ordering?key=gaps")
    expect(page.locator(".sequences li")).to_have_text(["1\u20133", "4", "5\u20136", "7"])
    expect(page.locator(".sequences .never-arrived")).to_have_count(2)
    expect(page.locator("section")).to_contain_text("Sequences 1\u20133 never arrived. 4 behind.")
    press(page, "Skip")
    expect(confirm(page, "Skip", ": 1-3.")).to_have_text("Skipped 3 sequences of gaps.")
    wait_until_noted(dev, "fourth")


@pytest.mark.fault("U8")
@pytest.mark.parametrize("width", [1280, 900])
def test_a_long_key_leaves_the_other_columns_readable(page, dev, width):
    key = f"{width}".ljust(60, "k")
    job_in(dev, "failed", "post-parcel", "x" * 200, ordering_key=key)
    enqueue(dev, "post-parcel", "later", "main", ordering_key=key, delay="100d")
    page.set_viewport_size({"width": width, "height": 800})
    for view in ("jobs", "dead-letters", "events"):
        page.goto(dev.dashboard + view)
        cell = row(page, key).first.locator(".name")
        assert cell.bounding_box()["width"] > 180, view
        assert page.evaluate("document.documentElement.scrollWidth") <= width, view


@pytest.mark.fault("U8")
def test_keys_are_found_as_they_are_displayed(page, dev):
    for key in (("users", "7", "name"), ("users", "a/b ", "name")):
        dev.site.stores["main"].set(key, key[1])
    for shown in ("users / 7", 'users / "a/b "'):
        page.goto(f"{dev.dashboard}stores")
        page.get_by_label("Prefix").fill(shown)
        press(page, "Filter")
        expect(page.locator("tbody .name")).to_have_text([f"{shown} / name"])
    job_in(dev, "done", "square", 3, ordering_key="two\nlines")
    page.goto(f"{dev.dashboard}jobs")
    page.get_by_label("Key").fill(row(page, "lines").locator(".key").inner_text())
    press(page, "Filter")
    expect(page.locator("tbody .key")).to_have_text(['"two\\nlines"'])


def test_a_post_is_published_and_its_replies_are_moderated_and_answered(page, dev):
    blog = dev.site.actors["blog"]
    page.goto(f"{dev.dashboard}fediverse")
    follow(page, "Posts")
    page.get_by_label("A new public note").fill(f"Tea {HTML}")
    press(page, "Publish")
    expect(confirm(page, "Publish", "Everyone can read it")).to_have_text("Published.")
    expect(page.locator("tbody tr")).to_contain_text([f"Tea {HTML}"])
    follow(page, "Tea")
    post = httpx.URL(page.url).params["post"]
    for what in (
        {"name": "ada", "text": "<p>Milk <b>first</b></p>"},
        {"name": "troll", "text": "<p>Buy pills</p>"},
        {"name": "spammer", "text": "<p>Buy more</p>"},
        {"name": "bob", "text": "<p>Between us</p>", "public": False},
        {"name": "cy"},
    ):
        enqueue(dev, "react", {**what, "post": post}, queue="main")

    def remark(text):
        return page.locator("#remarks > li").filter(has_text=text)

    follow(page, "Held replies")
    expect(page.locator("#remarks > li")).to_have_count(3)
    press(page, "Approve", remark("Milk"))
    expect(confirm(page, "Approve", "Milk first")).to_have_text("The reply is now shown.")
    press(page, "Remove", remark("Buy more"))
    expect(confirm(page, "Remove", "@spammer@")).to_have_text("Removed the reply.")
    press(page, "Block", remark("Buy pills"))
    confirm(page, "Block", "/users/troll")
    expect(page.locator(".empty")).to_contain_text("No held replies")

    follow(page, "Notifications")
    remark("Between us").get_by_text("Answer").click()
    remark("Between us").get_by_label("Your answer").fill("Of course <3")
    press(page, "Send")
    expect(confirm(page, "Send the answer", "Only the followers")).to_contain_text("on its way")

    def answers():
        enqueue(dev, "note-received", queue="main").result("1m")
        notes = [
            a["object"] for a in dev.site.stores["main"].get(("received",)) if a["type"] == "Create"
        ]
        return [note for note in notes if "inReplyTo" in note]

    wait_until(answers, "the answer to arrive")
    for answer in answers():
        assert "Of course &lt;3" in answer["content"]
        assert "Public" not in str([answer["to"], answer.get("cc")])
    assert len({answer["id"] for answer in answers()}) == 1

    follow(page, "Blocks")
    expect(row(page, "spam.test")).to_contain_text("by the YAML")
    press(page, "Unblock", row(page, "troll"))
    confirm(page, "Unblock", "troll")
    page.get_by_label("Account or domain").fill("Bad.test")
    press(page, "Block")
    confirm(page, "Block", "every account of bad.test")
    assert blog.blocked() == ["bad.test", "spam.test"]

    follow(page, "Posts")
    follow(page, "1 like")
    expect(page.locator("#remarks > li")).to_contain_text(["liked it"])
    follow(page, "1 reply")
    expect(page.locator("#remarks blockquote")).to_have_text(["Milk first"])
    press(page, "Delete the post")
    confirm(page, "Delete for good", "Tea")
    expect(page.locator(".empty")).to_contain_text("No posts yet")


@pytest.mark.fault("U6")
def test_what_was_typed_stays_with_its_field_while_the_code_changes(page, dev):
    page.goto(f"{dev.dashboard}enqueue?queue=main&task=quote")
    page.get_by_label("amount").fill("3.00")
    page.get_by_label("note").fill("for Ada")
    page.get_by_label("Delay").fill("0s")
    dev.edit("app.py", "class Price:\n", "class Price:\n    currency: (\n", then="Events wait")
    expect(page.locator("#problem")).to_be_visible()
    dev.edit("app.py", "currency: (", "currency: str")
    expect(page.get_by_label("currency")).to_have_value("")
    expect(page.locator("#problem")).to_have_count(0)
    expect(page.get_by_label("Delay")).to_have_value("0s")
    page.get_by_label("currency").fill("EUR")
    press(page, "Enqueue")
    confirm(page, "Enqueue", "EUR")
    expect(page.locator("#result")).to_contain_text("'EUR', amount=Decimal('3.00'), note='for Ada'")

import argparse
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, add_json, add_reveal, add_yes, choose, wrong_call
from fedify_netlify.cli.running import run_on
from fedify_netlify.cli.terminal import confirm, note, print_report, say
from fedify_netlify.core.durations import instant_text, time_text
from fedify_netlify.text.phrases import count, some
from fedify_netlify.text.printing import printable_json

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.operations import JobDetails, JobSummary, TimelineEntry

_ACTIONS = {
    "list": "one line for each job, newest first",
    "show": "jobs in full, with their payloads, results and steps",
    "cancel": "end jobs, and free their ordering keys",
    "retry": "let failed jobs go on from their history",
    "send": "give a job an event, for `ctx.wait_for`",
}
_STATES = ("queued", "running", "waiting", "done", "failed", "cancelled")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("--queue", metavar="Q", help="those of this queue")
        if name == "list":
            action.add_argument("--task", metavar="NAME", help="those of this task")
            action.add_argument("--state", choices=_STATES, help="those in this state")
            action.add_argument("--key", metavar="KEY", help="those with this ordering key")
            action.add_argument(
                "--limit", type=int, default=50, metavar="N", help="the newest N (default: 50)"
            )
        elif name == "send":
            action.add_argument("ids", nargs=1, metavar="ID", help="a job's id")
            action.add_argument("name", metavar="NAME", help="the event's name")
            action.add_argument(
                "data", nargs="?", default="true", metavar="JSON", help="its data (default: true)"
            )
        else:
            action.add_argument("ids", nargs="+", metavar="ID", help="a job's id")
        if name == "show":
            add_reveal(action)
        if name == "retry":
            action.add_argument(
                "--rerun",
                action="append",
                default=[],
                metavar="STEP",
                help="run this step again, though it is recorded (may be repeated)",
            )
        if name in ("cancel", "retry"):
            add_yes(action)
        add_config(action)
        add_json(action)
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load

    if args.action == "list" and args.limit < 1:
        wrong_call("--limit starts at 1.")
    site = load(args.config)
    if args.queue is not None or not site.queues:
        choose("queue", args.queue, site.queues)
    if args.action == "list":
        return _list(site, args)
    if args.action == "send":
        return _send(site, args)
    if args.action == "retry":
        return _retry(site, args)
    jobs = run_on(site, lambda _: _read(site, args))
    if args.action == "cancel":
        return _cancel(site, jobs, args)
    if args.json:
        print_report(jobs)
    else:
        for job in jobs:
            _show(job)
    return 0


def _list(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.operations.jobs.listing import search_jobs

    conditions = {name: getattr(args, name) for name in ("queue", "task", "state", "key")}
    page = run_on(site, lambda _: search_jobs(site, args.limit, conditions, lambda: True))
    jobs = page.jobs
    if args.json:
        print_report(jobs)
    else:
        for job in jobs:
            say(_line(job))
    if not jobs:
        note("No job matches." if any(conditions.values()) else "There are no jobs.")
    if page.cursor:
        note("There may be older ones: raise --limit.")
    return 0


async def _read(site: "Site", args: argparse.Namespace) -> "list[JobDetails]":
    from fedify_netlify.operations import read_job

    reveal = getattr(args, "reveal", False)
    ids = dict.fromkeys(job_id.strip() for job_id in args.ids)
    return [await read_job(site, job_id, queue=args.queue, reveal=reveal) for job_id in ids]


def _cancel(site: "Site", jobs: "list[JobDetails]", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.job_reports import CancelledJob
    from fedify_netlify.operations import cancel_job, read_job

    lines = [f"  {_line(job)}" for job in jobs if job.finished_at is None]
    plan = [f"Cancel {count(len(lines), 'job')}:", *some(lines)]
    if lines and not confirm(plan, yes=args.yes):
        return 1
    reports: list[CancelledJob] = []

    async def cancel() -> None:
        for job in jobs:
            cancelled = await cancel_job(site, job.id, queue=job.queue)
            state = (await read_job(site, job.id, queue=job.queue)).state
            reports.append(CancelledJob(id=job.id, cancelled=cancelled, state=state))
            if not args.json:
                stopping = "cancelled, and will stop soon" if state == "running" else "cancelled"
                say(f"{job.id}: {stopping if cancelled else f'not cancelled: it ended as {state}'}")

    run_on(site, lambda _: cancel())
    if args.json:
        print_report(reports)
    return int(not all(report.cancelled for report in reports))


def _retry(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.job_reports import RetriedJob
    from fedify_netlify.operations import read_job, retry_job

    ids = list(dict.fromkeys(job_id.strip() for job_id in args.ids))
    again = f", and run {', '.join(args.rerun)} again" if args.rerun else ""
    plan = [f"Retry {count(len(ids), 'job')}{again}:", *some([f"  {job_id}" for job_id in ids])]
    if not confirm(plan, yes=args.yes):
        return 1
    reports: list[RetriedJob] = []

    async def retry() -> None:
        for job_id in ids:
            try:
                retried = await retry_job(site, job_id, rerun=args.rerun, queue=args.queue)
            except ValueError as error:
                wrong_call(str(error))
            state = (await read_job(site, job_id, queue=args.queue)).state
            reports.append(RetriedJob(id=job_id, retried=retried, state=state))
            if not args.json:
                say(f"{job_id}: {'retried' if retried else f'not retried: it is {state}'}")

    run_on(site, lambda _: retry())
    if args.json:
        print_report(reports)
    return int(not all(report.retried for report in reports))


def _send(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.core.jsontext import parse
    from fedify_netlify.generated.models.job_reports import SentEvent
    from fedify_netlify.jobs.handle import checked_event
    from fedify_netlify.operations import read_job, send_job_event

    job_id = args.ids[0].strip()
    try:
        data = parse(args.data)
    except ValueError:
        wrong_call("""The event's data is JSON. Put text in quotes, as in '"yes"'.""")
    try:
        checked_event(args.name, data)
    except ValueError as error:
        wrong_call(str(error))

    async def send() -> SentEvent:
        sent = await send_job_event(site, job_id, args.name, data, queue=args.queue)
        state = (await read_job(site, job_id, queue=args.queue)).state
        return SentEvent(id=job_id, sent=sent, state=state)

    report = run_on(site, lambda _: send())
    if args.json:
        print_report(report)
    else:
        say(f"{job_id}: {'sent' if report.sent else f'not sent: it ended as {report.state}'}")
    return int(not report.sent)


def _line(job: "JobSummary") -> str:
    key = job.ordering_key and f"[{job.ordering_key}]"
    words = [job.id, time_text(job.enqueued_at), job.queue, job.task, key]
    return f"{'  '.join(filter(None, words))}: {_condition(job)}"


def _condition(job: "JobSummary") -> str:
    words: list[str] = ["cancelling" if job.cancelling else job.state]
    if job.waiting_for:
        words.append(f"for {' or '.join(job.waiting_for)}")
    if job.due_at:
        words.append(f"until {time_text(job.due_at)}")
    if progress := job.progress:
        total = "" if progress.total is None else f" of {progress.total:,.15g}"
        words.append(
            f"({progress.done:,.15g}{total}{f': {progress.message}' * bool(progress.message)})"
        )
    return " ".join(words) + (f", {job.error}" if job.error else "")


def _show(job: "JobDetails") -> None:
    for name in ("id", "queue", "task", "parent", "ordering_key", "attempts"):
        if (value := getattr(job, name)) is not None:
            say(f"{name}: {value}")
    say(f"state: {_condition(job)}")
    if job.children:
        say(f"children: {', '.join(f'{n:,} {state}' for state, n in job.children.items())}")
    for name in ("enqueued_at", "started_at", "finished_at"):
        if instant := getattr(job, name):
            say(f"{name}: {instant_text(instant)}")
    print(f"payload: {printable_json(job.payload, indent=2)}")
    if job.state == "done":
        print(f"result: {printable_json(job.result, indent=2)}")
    for event in job.unread_events:
        say(f"unread event {event.name}: {printable_json(event.data)}")
    if job.timeline:
        say("timeline:")
    for entry in job.timeline:
        say(f"  {instant_text(entry.started_at)}  {_happening(entry)}")
    for line in (job.traceback or "").splitlines():
        say(line)
    print()


def _happening(entry: "TimelineEntry") -> str:
    until = f"until {instant_text(entry.until)}" if entry.until else ""
    what = " ".join(filter(None, (entry.kind, entry.name, until)))
    value = None if entry.value is None else printable_json(entry.value)
    return ": ".join(filter(None, (what, entry.outcome or "under way", entry.error, value)))

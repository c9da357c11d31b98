import argparse
import asyncio
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, add_json, wrong_call
from fedify_netlify.cli.terminal import print_report
from fedify_netlify.core.durations import slot_text
from fedify_netlify.text.printing import printable

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.operations import ScheduleStatus


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="show each schedule's last and next runs")
    running = actions.add_parser("run", help="enqueue a scheduled task now")
    running.add_argument("task", metavar="TASK")
    running.add_argument("--queue", help="needed if several queues schedule a task of that name")
    trigger = actions.add_parser("trigger", help="enqueue the tasks of a site event")
    trigger.add_argument("event", choices=("deploy-succeeded", "form-submitted"))
    trigger.add_argument(
        "members", nargs="*", metavar="NAME=VALUE", help="a form's field, or a deploy's member"
    )
    for action in (listing, running, trigger):
        add_config(action)
        add_json(action)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load

    asyncio.run((_list if args.action == "list" else _enqueue)(load(args.config), args))
    return 0


async def _list(site: "Site", args: argparse.Namespace) -> None:
    from pydantic_core import to_jsonable_python

    from fedify_netlify.generated.models.schedules_report import SchedulesReport
    from fedify_netlify.operations import list_schedules

    statuses = await list_schedules(site)
    if args.json:
        print_report(SchedulesReport(schedules=statuses), indent=2, time_format=to_jsonable_python)
    else:
        print("\n".join(map(_described, statuses)) or "No task has a schedule.")


async def _enqueue(site: "Site", args: argparse.Namespace) -> None:
    from fedify_netlify.generated.models.schedules_report import EnqueuedReport
    from fedify_netlify.operations import fire_trigger, run_schedule

    async with site:
        if args.action == "run":
            ids = [await run_schedule(site, args.task, queue=args.queue)]
        elif not all("=" in member for member in args.members):
            wrong_call("write each value as NAME=VALUE.")
        else:
            members = _members(args.members)
            try:
                ids = await fire_trigger(site, args.event, members)
            except ValueError as error:
                wrong_call(str(error))
    if args.json:
        print_report(EnqueuedReport(message_ids=ids), indent=2)
    else:
        lines = [f"enqueued {message_id}" for message_id in ids]
        print("\n".join(lines) or "No task's queue runs in that context.")


def _members(pairs: list[str]) -> dict[str, str | list[str]]:
    """A name that is given again makes a list, as a form's checkboxes do."""
    values: dict[str, list[str]] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        values.setdefault(name, []).append(value)
    return {name: given if len(given) > 1 else given[0] for name, given in values.items()}


def _described(status: "ScheduleStatus") -> str:
    title = f"task {status.task} of queue {status.queue}: {status.cron} in {status.timezone}"
    last = slot_text(status.last_run) if status.last_run else "never"
    return f"{printable(title)}\n  last {last}\n  next {slot_text(status.next_runs[0])}"

import argparse
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import (
    add_config,
    add_json,
    add_reveal,
    add_yes,
    choose,
    duration,
    wrong_call,
)
from fedify_netlify.cli.running import carry_out, report_of, run_on
from fedify_netlify.cli.terminal import ProgressBar, confirm, note, print_report, say
from fedify_netlify.core.durations import instant_text
from fedify_netlify.text.printing import printable_json

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.generated.base import Model
    from fedify_netlify.operations import BulkOutcome, DeadLetter

_ACTIONS = {
    "list": "one line for each dead letter",
    "show": "dead letters in full, with their messages",
    "retry": "run dead letters again",
    "delete": "delete dead letters for good",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("ids", nargs="*", metavar="ID", help="or its first 8 characters")
        action.add_argument("--queue", metavar="Q", help="those of this queue")
        for option in ("--older-than", "--newer-than"):
            action.add_argument(option, type=duration, metavar="AGE", help="by time of death")
        if name != "list":
            action.add_argument("--all", action="store_true", help="every dead letter")
        if name in ("list", "show"):
            action.add_argument("--limit", type=int, metavar="N", help="only the newest N")
        else:
            action.add_argument(
                "--wait",
                type=duration,
                default="1m",
                metavar="DURATION",
                help="how long Netlify gets to act (default: 1m)",
            )
            add_yes(action)
        if name == "show":
            add_reveal(action)
        if name == "retry":
            action.add_argument(
                "--out-of-order",
                action="store_true",
                help="run those whose sequence has been released, outside their ordering key",
            )
        add_config(action)
        add_json(action)
    add_config(parser)
    parser.set_defaults(limit=None)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.operations import list_dead_letters
    from fedify_netlify.operations.queues.plans import letter_line

    conditions = {name: getattr(args, name) for name in ("queue", "older_than", "newer_than")}
    chosen = args.ids or args.limit or any(value is not None for value in conditions.values())
    if args.action != "list" and not (chosen or args.all):
        wrong_call("choose dead letters: by ID, --queue, --older-than, --newer-than or --all.")
    if not all(args.ids) or (args.limit is not None and args.limit < 1):
        wrong_call("an ID cannot be empty, and --limit starts at 1.")
    site = load(args.config)
    if args.queue is not None or not site.queues:
        choose("queue", args.queue, site.queues)
    letters = run_on(
        site,
        lambda bar: list_dead_letters(
            site, ids=args.ids or None, limit=args.limit, progress=bar, **conditions
        ),
    )
    if not letters:
        note("No dead letter matches." if chosen else "There are no dead letters.")
    if args.action in ("retry", "delete"):
        return _dispose(site, letters, args)
    if args.json:
        print_report([_report(letter, args) for letter in letters])
    else:
        for letter in letters:
            _show(letter, args) if args.action == "show" else say(letter_line(letter))
    return 0


def _dispose(site: "Site", letters: "list[DeadLetter]", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.queue_reports import LetterName
    from fedify_netlify.operations import delete_dead_letters, retry_dead_letters
    from fedify_netlify.operations.queues.plans import delete_plan, retry_plan

    retrying = args.action == "retry"
    plan = (
        retry_plan(site, letters, out_of_order=args.out_of_order)
        if retrying
        else delete_plan(letters)
    )
    if plan and not confirm(plan, yes=args.yes):
        return 1

    def work(outcome: "BulkOutcome[DeadLetter]", progress: ProgressBar) -> Awaitable[object]:
        options = {"wait": args.wait, "outcome": outcome, "progress": progress}
        if retrying:
            return retry_dead_letters(site, letters, out_of_order=args.out_of_order, **options)
        return delete_dead_letters(site, letters, **options)

    return carry_out(
        site,
        work,
        verb="retried" if retrying else "deleted",
        noun="dead letter",
        label=lambda letter: letter.id,
        as_json=LetterName if args.json else None,
    )


def _show(letter: "DeadLetter", args: argparse.Namespace) -> None:
    members = _report(letter, args).to_wire() | {"died_at": instant_text(letter.died_at)}
    data, payload = members.pop("data"), members.pop("payload", None)
    for name, value in members.items():
        if value is not None:
            say(f"{name}: {str(value).lower() if isinstance(value, bool) else value}")
    if payload is not None:
        print(f"payload: {printable_json(payload, indent=2)}")
    print(f"data: {printable_json(data, indent=2)}\n")


def _report(letter: "DeadLetter", args: argparse.Namespace) -> "Model":
    from fedify_netlify.core.wire import or_missing
    from fedify_netlify.generated.models.queue_reports import FullLetterReport, LetterReport
    from fedify_netlify.operations import payload_of

    if args.action != "show":
        return report_of(LetterReport, letter)
    data = letter.data if args.reveal else letter.redacted_data()
    payload = or_missing(payload_of(letter, reveal=args.reveal))
    return report_of(FullLetterReport, letter).model_copy(update={"data": data, "payload": payload})

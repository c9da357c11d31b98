import argparse
import sys
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, add_json, choose, duration, wrong_call
from fedify_netlify.cli.running import run_on
from fedify_netlify.cli.terminal import note, print_report, say
from fedify_netlify.core.durations import roughly, time_text
from fedify_netlify.errors import AuthenticationError, ServiceError
from fedify_netlify.text.phrases import LINES_SHOWN, count
from fedify_netlify.text.printing import span

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.operations import QueueStatus, Status, WaitingKey

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--queue", metavar="Q", help="only this queue")
    parser.add_argument("--all-keys", action="store_true", help="read and show every ordering key")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="exit with 1 if there is a problem")
    mode.add_argument(
        "--watch",
        nargs="?",
        type=duration,
        const=timedelta(seconds=10),
        metavar="INTERVAL",
        help="repeat until Ctrl-C (default: every 10s)",
    )
    add_config(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.operations import read_status

    if args.watch == timedelta(0):
        wrong_call("--watch needs an interval above 0.")
    site = load(args.config)
    if args.queue is not None or not site.queues:
        choose("queue", args.queue, site.queues)
    if args.watch:
        try:
            run_on(site, lambda _: _watch(site, args))
        except KeyboardInterrupt:
            return 0
    status = run_on(
        site, lambda bar: read_status(site, queue=args.queue, all_keys=args.all_keys, progress=bar)
    )
    _show(status, args)
    return int(args.check and bool(status.problems))


async def _watch(site: "Site", args: argparse.Namespace) -> None:
    """An outage is what one watches through, so it does not end the command."""
    import asyncio

    from fedify_netlify.operations import watch_status

    while True:
        rounds = watch_status(site, interval=args.watch, queue=args.queue, all_keys=args.all_keys)
        try:
            async with aclosing(rounds):
                async for status in rounds:
                    if not args.json:
                        print(_CLEAR_SCREEN if sys.stdout.isatty() else "\n", end="")
                        say(time_text(status.read_at))
                    _show(status, args)
                    sys.stdout.flush()
        except AuthenticationError:
            raise
        except ServiceError as error:
            note(f"error: {error}")
            await asyncio.sleep(args.watch.total_seconds())


def _show(status: "Status", args: argparse.Namespace) -> None:
    if args.json:
        print_report(status)
        return
    for queue in status.queues:
        _show_queue(queue, status.read_at, args.all_keys)
    if status.other_events:
        others = ", ".join(f"{name} ({number:,})" for name, number in status.other_events.items())
        say(f"Events that the YAML does not declare: {others}")
    for problem in status.problems:
        say(f"warning: {problem}")


def _show_queue(queue: "QueueStatus", now: datetime, all_keys: bool) -> None:
    parts = [", ".join(f"{n:,} {state}" for state, n in queue.counts.items()), queue.note]
    if queue.oldest_at:
        parts.append(f"the oldest was sent {roughly(now - queue.oldest_at)} ago")
    say(f"{queue.name}: {'; '.join(filter(None, parts))}")
    for task, number in queue.throttled.items():
        say(f"  {count(number, 'run')} of {task} parked for its rate or concurrency")
    shown = queue.keys if all_keys else queue.keys[:LINES_SHOWN]
    for waiting in shown:
        _show_key(waiting, now)
    if hidden := len(queue.keys) - len(shown):
        say(f"  and {count(hidden, 'more waiting key')} (see --all-keys)")
    if queue.unread_keys:
        say(f"  not read: {count(queue.unread_keys, 'key')} with no stored event (see --all-keys)")
    gaps = queue.released_gaps if all_keys else queue.released_gaps[:LINES_SHOWN]
    for gap in gaps:
        sequences, ago = span(range(gap.first, gap.last + 1)), roughly(now - gap.released_at)
        say(f"  {gap.key}: gap_timeout released sequence {sequences} {ago} ago")
    if hidden := len(queue.released_gaps) - len(gaps):
        say(f"  and {count(hidden, 'more released gap')} (see --all-keys)")


def _show_key(waiting: "WaitingKey", now: datetime) -> None:
    from fedify_netlify.operations.queues.plans import CAUSES

    line = f"  {'STUCK ' * waiting.stuck}{waiting.key}"
    if waiting.cause == "unreadable":
        say(f"{line}: {waiting.error}")
        return
    line += f": sequence {waiting.sequence} {CAUSES[waiting.cause]}"
    if waiting.event_id:
        line += f" ({waiting.event_id})"
    if waiting.due_at:
        line += f", due in {roughly(waiting.due_at - now)}" if waiting.due_at > now else ", due now"
    say(line + (f"; {waiting.behind:,} behind it" if waiting.behind else ""))
    if waiting.error:
        say(f"    last error: {waiting.error}")
    if later := [str(s) for s in waiting.dead_sequences if s != waiting.sequence]:
        say(f"    later dead letters that will block it: {', '.join(later[:LINES_SHOWN])}")
    if waiting.times_out:
        say("    gap_timeout will let later messages go on without it")
    if waiting.remedy:
        lead = "if it cannot arrive" if waiting.cause == "never-arrived" else "to mend it"
        say(f"    {lead}: {waiting.remedy}")

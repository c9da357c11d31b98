import argparse
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, add_json, add_yes, choose, wrong_call
from fedify_netlify.cli.running import carry_out, run_on
from fedify_netlify.cli.terminal import confirm, note, print_report, say
from fedify_netlify.text.phrases import count

if TYPE_CHECKING:
    from fedify_netlify.config import Site


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("--queue", metavar="Q", help="the key's queue")
        add_yes(action)
        add_config(action)
        add_json(action)
        return action

    skip = add("skip", "let a key go on without a message")
    skip.add_argument("key", metavar="KEY")
    skip.add_argument("sequences", type=sequences, metavar="SEQ", help="such as 3, or 3-7")
    skip.add_argument("--force", action="store_true", help="even if it can still be delivered")
    repair = add("repair", "release provably dead sequences, and wake the messages behind them")
    repair.add_argument("key", nargs="?", metavar="KEY", help="default: every key")
    add_config(parser)


def sequences(text: str) -> range:
    from fedify_netlify.operations.queues.ordering import parse_sequences

    try:
        return parse_sequences(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.operations.queues.ordering import ordered_queues

    site = load(args.config)
    ordered = ordered_queues(site)
    if not ordered:
        wrong_call("no Netlify queue in the YAML has `ordering: {store: NAME}`.")
    if args.queue is not None or args.key is not None:
        args.queue = choose("queue", args.queue, ordered if args.queue is None else site.queues)
    if args.key is not None and args.queue in ordered:
        try:
            ordered[args.queue].check_key(args.key)
        except (TypeError, ValueError) as error:
            wrong_call(str(error))
    return _skip(site, args) if args.action == "skip" else _repair(site, args)


def _skip(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.queue_reports import SkipReport
    from fedify_netlify.operations import skip_sequence
    from fedify_netlify.operations.queues.plans import skip_plan
    from fedify_netlify.text.printing import span

    queue, key, wanted = args.queue, args.key, args.sequences
    plan = skip_plan(queue, key, wanted, force=args.force)
    if len(wanted) > 1 and not confirm(plan, yes=args.yes):
        return 1
    skipped = run_on(site, lambda _: skip_sequence(site, queue, key, wanted, force=args.force))
    if args.json:
        print_report(SkipReport(queue=queue, key=key, skipped=skipped))
    elif not skipped:
        say(f"{key} no longer waits for {span(wanted)}: there was nothing to skip")
    else:
        what = count(len(skipped), "sequence") if len(skipped) > 1 else f"sequence {skipped[0]}"
        say(f"skipped {what} of {key}")
    return 0


def _repair(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.queue_reports import WaitingKey
    from fedify_netlify.operations import plan_repair, repair_ordering
    from fedify_netlify.operations.queues.plans import key_name, repair_plan

    plan = run_on(site, lambda bar: plan_repair(site, queue=args.queue, key=args.key, progress=bar))
    steps = repair_plan(plan)
    if not plan:
        note("Nothing needs repair.")
    if steps and not confirm(steps, yes=args.yes):
        return 1
    return carry_out(
        site,
        lambda outcome, _: repair_ordering(site, plan, outcome=outcome),
        verb="repaired",
        noun="key",
        label=key_name,
        as_json=WaitingKey if args.json else None,
    )

import argparse
import os
from itertools import groupby
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, add_json, choose, wrong_call
from fedify_netlify.cli.running import run_on
from fedify_netlify.cli.terminal import note, print_report
from fedify_netlify.text.phrases import count

if TYPE_CHECKING:
    from fedify_netlify.generated.models.send_report import RecordProblem
    from fedify_netlify.operations.message_file import FiledMessage, MessageFile
    from fedify_netlify.operations.sending import SendOutcome

_PROBLEMS_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="JSON, an array or JSON Lines; - for stdin")
    parser.add_argument("--queue", metavar="Q", help="needed if the YAML declares several")
    parser.add_argument(
        "--unsent", metavar="NEW_FILE", help="after a failure, save what was surely not sent here"
    )
    add_config(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.operations.message_file import read_message_file
    from fedify_netlify.operations.sending import send_messages
    from fedify_netlify.payloads.reading import source_name

    site = load(args.config)
    queue = choose("queue", args.queue, site.queues)
    if args.unsent and (
        os.path.lexists(args.unsent) or not os.access(os.path.dirname(args.unsent) or ".", os.W_OK)
    ):
        wrong_call(f"--unsent needs a new file in a writable folder, not {args.unsent}.")
    file, source = read_message_file(site, queue, args.file), source_name(args.file)
    messages = file.messages
    if file.refusals or not messages:
        _print_refusal(source, file, as_json=args.json)
        return 1
    _note_problems(f"warning: {source}", file.warnings)
    report = run_on(
        site, lambda bar: send_messages(site.queues[queue], messages, bar), unit="messages"
    )
    if args.json:
        _print_json(report)
    else:
        _print_text(queue, messages, report)
    for error in report.errors:
        note(f"error: {error}")
    if args.unsent and report.unsent:
        _save(args.unsent, report.unsent)
        note(f"What was not sent is in {args.unsent}.")
    if len(report.sent) == len(messages):
        return 0
    return 130 if report.interrupted else 1


def _print_refusal(source: str, file: "MessageFile", *, as_json: bool) -> None:
    from fedify_netlify.generated.models.send_report import RefusedFile
    from fedify_netlify.operations.message_file import MAX_REFUSALS

    if as_json:
        print_report(RefusedFile(sent=0, mistakes=file.refusals))
    _note_problems(source, file.refusals)
    if bad := len(file.refusals):
        first = "the first " * (bad == MAX_REFUSALS)
        note(f"error: nothing was sent: {bad} of {first}{bad + len(file.messages)} cannot be.")
    else:
        note(f"error: nothing was sent: {source} holds no message.")


def _note_problems(source: str, problems: "list[RecordProblem]") -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        note(f"{source}:{problem.line}: record {problem.record}: {problem.error}")


def _print_json(report: "SendOutcome") -> None:
    from fedify_netlify.generated.models.send_report import RecordPlace, SentFile

    unknown, unsent = (
        [RecordPlace(record=message.number, line=message.line) for message in messages]
        for messages in (report.unknown, report.unsent)
    )
    sent = SentFile(sent=len(report.sent), unknown=unknown, unsent=unsent, errors=report.errors)
    print_report(sent)


def _print_text(queue: str, messages: "list[FiledMessage]", report: "SendOutcome") -> None:
    total, keys = len(messages), {message.ordering_key for message in messages} - {None}
    if len(report.sent) == total:
        ordering = f", under {count(len(keys), 'ordering key')}" if keys else ""
        print(f"sent {count(total, 'message')} to {queue}{ordering}")
        return
    print(f"sent {len(report.sent):,} of {count(total, 'message')} to {queue}")
    by_line = len({message.line for message in messages}) == total
    for label, outcome in (
        ("sent", report.sent),
        ("unanswered, and may still run", report.unknown),
        ("not sent", report.unsent),
    ):
        if places := [message.line if by_line else message.number for message in outcome]:
            unit = ("line" if by_line else "record") + "s" * (len(places) > 1)
            print(f"{label}: {unit} {_ranges(places)}")


def _ranges(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _save(path: str, messages: "list[FiledMessage]") -> None:
    from fedify_netlify.core.messages import envelope_text

    # Messages can hold private keys.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        for message in messages:
            text = envelope_text(message.text, message.ordering_key, message.sequence)
            file.write(f"{text}\n".encode())

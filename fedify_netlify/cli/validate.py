import argparse
import json
import sys
from typing import TYPE_CHECKING

from fedify_netlify.cli.options import add_config, choose, wrong_call
from fedify_netlify.cli.starting import starting
from fedify_netlify.text import phrases

if TYPE_CHECKING:
    from fedify_netlify.validation import PayloadProblem, Validation


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "sources", nargs="*", metavar="PATH", help="a file, a folder, or - for stdin (the default)"
    )
    against = parser.add_mutually_exclusive_group()
    against.add_argument("--queue", help="the queue that the payloads are for (default: any)")
    against.add_argument("--schema", metavar="FILE", help="check against this JSON Schema instead")
    parser.add_argument(
        "--max-bytes", type=int, metavar="N", help="the size limit (default: the queue's)"
    )
    parser.add_argument("--format", choices=("text", "json", "github"), default="text")
    parser.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.cli.terminal import note
    from fedify_netlify.text.printing import printable

    if not args.sources and sys.stdin.isatty():
        wrong_call("name the files or folders to check, or pipe records in.")
    if args.max_bytes is not None and args.max_bytes < 1:
        wrong_call("--max-bytes must be at least 1.")
    with starting():
        validation = _validation(args)
    from fedify_netlify.generated.models.validate_report import ValidateReport

    count = 0
    for count, problem in enumerate(validation.problems(args.sources or ["-"]), 1):
        if args.format == "json":
            # Printed as they come, so that memory stays flat however many there are.
            text = json.dumps(problem.to_wire())
            print('{"problems": [' if count == 1 else ",", text, sep="\n", end="")
        else:
            print(printable(_annotation(problem) if args.format == "github" else problem))
    ok = not count and validation.records > 0
    if args.format == "json":
        totals = ValidateReport(
            problems=[],
            files=validation.files,
            records=validation.records,
            bad_records=validation.bad_records,
            ok=ok,
        )
        text = json.dumps(totals.to_wire())
        print(text.replace('{"problems": [', "\n", 1) if count else text)
    if not validation.records:
        note("error: found no records. In a folder, only .json, .jsonl and .ndjson files count.")
    else:
        bad = f"{validation.bad_records:,} bad" if validation.bad_records else "none bad"
        records = phrases.count(validation.records, "record")
        note(f"{records} in {phrases.count(validation.files, 'file')}, {bad}")
    return 0 if ok else 1


def _validation(args: argparse.Namespace) -> "Validation":
    from fedify_netlify.cli.terminal import note
    from fedify_netlify.config.loading import load, load_if_present
    from fedify_netlify.validation import Validation

    if args.schema is not None:
        return Validation(schema=args.schema, max_bytes=args.max_bytes)
    site = load_if_present(args.config) if args.queue is None else load(args.config)
    if site is None:
        note("There is no fedify-netlify.yaml here, so event names and task schemas are unchecked.")
    elif args.queue is not None:
        choose("queue", args.queue, site.queue_configs)
    return Validation(site, queue=args.queue, max_bytes=args.max_bytes)


def _annotation(problem: "PayloadProblem") -> str:
    """A workflow command of GitHub Actions. Its text repeats the place, for the plain log."""
    file = _escaped(problem.file.removeprefix("./")).replace(":", "%3A").replace(",", "%2C")
    return f"::error file={file},line={problem.line}::{_escaped(str(problem))}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

import argparse
from collections import Counter
from datetime import timedelta

from fedify_netlify.cli.options import add_config, add_json, duration, wrong_call
from fedify_netlify.cli.running import run_on
from fedify_netlify.cli.terminal import note, print_report, say

_LABELS = {"ok": "ok", "failed": "FAILED", "not-checked": "not checked"}
_WIDTH = max(map(len, _LABELS.values()))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=duration,
        metavar="DURATION",
        help="how long to wait for a function, the scheduler or a store (default: 90s)",
    )
    add_config(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.core.wire import given
    from fedify_netlify.operations.doctor import DEFAULT_TIMEOUT, diagnose

    if args.timeout == timedelta(0):
        wrong_call("--timeout must be above 0.")
    site = load(args.config)
    if not site.queues:
        wrong_call("the YAML declares no queue, so there is nothing to try.")
    note("Trying the site. Netlify's scheduler can take a minute.")
    report = run_on(site, lambda _: diagnose(site, timeout=args.timeout or DEFAULT_TIMEOUT))
    if args.json:
        print_report(report)
        return int(not report.passed)
    for check in report.checks:
        title = f"{check.name} {given(check.subject, '')}".strip()
        say(f"{_LABELS[check.status]:{_WIDTH}}  {title}: {check.detail}")
        if remedy := given(check.remedy, None):
            say(f"{'':{_WIDTH}}    to mend it: {remedy}")
    counts = Counter[str](check.status for check in report.checks)
    say(", ".join(f"{counts[status]} {label.lower()}" for status, label in _LABELS.items()))
    return int(not report.passed)

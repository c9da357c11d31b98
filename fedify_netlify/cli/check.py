import argparse
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from fedify_netlify.cli.options import add_config, add_json
from fedify_netlify.cli.terminal import print_report
from fedify_netlify.core.durations import slot_text
from fedify_netlify.text.phrases import count

if TYPE_CHECKING:
    from fedify_netlify.backend_api.traits import QueueTraits
    from fedify_netlify.config.checking import CheckResult
    from fedify_netlify.generated.models.check_report import CheckReport, NextRuns

# A longer timeline is shown by its ends.
_MOST_ROWS = 12
_RUNS_SHOWN = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)
    parser.add_argument(
        "--print-schema", action="store_true", help="print the YAML's JSON Schema, for an editor"
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config.checking import check_config
    from fedify_netlify.payloads.json_schemas import own_schema_text

    if args.print_schema:
        print(own_schema_text("config"), end="")
        return 0
    report = check_config(args.config)
    if args.json:
        print_report(_as_json(report), indent=2)
    else:
        _print(report)
    return 1 if report.problems else 0


def _as_json(report: "CheckResult") -> "CheckReport":
    from fedify_netlify.backend_api.traits import queue_traits
    from fedify_netlify.config.timeline import retry_timeline
    from fedify_netlify.generated.models.check_report import CheckReport, Remark

    queues = queue_traits(report.site.config) if report.site else {}
    return CheckReport(
        file=report.file,
        ok=not report.problems,
        problems=[Remark(**asdict(problem)) for problem in report.problems],
        warnings=[Remark(**asdict(warning)) for warning in report.warnings],
        timelines={name: retry_timeline(queue) for name, queue in queues.items()},
        schedules=_next_runs(report),
    )


def _next_runs(report: "CheckResult") -> "list[NextRuns]":
    from fedify_netlify.generated.models.check_report import NextRuns
    from fedify_netlify.tasks.schedules import scheduled_tasks

    if report.site is None:
        return []
    now = report.site.runtime.clock.now()
    return [
        NextRuns(
            queue=task.queue,
            task=task.name,
            cron=task.cron.expression,
            timezone=task.cron.zone.key,
            next_runs=[run.isoformat() for run in task.cron.next_runs(now, _RUNS_SHOWN)],
        )
        for task in scheduled_tasks(report.site.config)
    ]


def _print(report: "CheckResult") -> None:
    from fedify_netlify.backend_api.traits import queue_traits
    from fedify_netlify.text.printing import printable

    if report.site and not report.problems:
        queues = queue_traits(report.site.config)
        for name, queue in queues.items():
            _print_timeline(name, queue)
        for note in filter(None, dict.fromkeys(queue.lateness_note for queue in queues.values())):
            print(f"{note}\n")
        for runs in _next_runs(report):
            title = f"task {runs.task} of queue {runs.queue}: {runs.cron} in {runs.timezone}"
            print(printable(f"{title}, next at"))
            for run in map(datetime.fromisoformat, runs.next_runs):
                print(f"  {slot_text(run)}")
            print()
    for problem in report.problems:
        print(printable(str(problem)))
    for warning in report.warnings:
        place = f"{warning.file}:{warning.line}:{warning.column}"
        print(printable(f"{place}: warning: {warning.message}"))
    verdict = count(len(report.problems), "problem") if report.problems else "ok"
    print(printable(f"{report.file}: {verdict}"))


def _print_timeline(name: str, queue: "QueueTraits[Any]") -> None:
    from fedify_netlify.config.timeline import retry_timeline
    from fedify_netlify.core.durations import format_duration

    retries = retry_timeline(queue)
    attempts = f"{len(retries) + 1} attempts" if retries else "1 attempt"
    print(f"queue {name}: {attempts}, then a dead letter")
    rows = []
    for retry in retries:
        times = (retry.wait_seconds, retry.earliest_seconds, retry.latest_seconds)
        rows.append((str(retry.retry), *(format_duration(timedelta(seconds=s)) for s in times)))
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 2 : -1] = [("...", "", "", "")]
    if rows:
        rows.insert(0, ("retry", "wait", "earliest", "latest"))
    columns = list(zip(*rows, strict=True))[: 4 if queue.lateness_note else 3]
    widths = [max(map(len, column)) for column in columns]
    for row in rows:
        print("".join(f"  {cell:>{width}}" for cell, width in zip(row, widths, strict=False)))
    print()

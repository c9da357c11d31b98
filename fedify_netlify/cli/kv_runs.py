"""The course of a bulk `kv` command: a plan, consent, an interruption, and true counts."""

import argparse
import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from fedify_netlify.cli import kv_reports as texts
from fedify_netlify.cli.terminal import ProgressBar, confirm, note, on_signal, print_report
from fedify_netlify.generated.models.kv_report import BulkReport
from fedify_netlify.operations.kv import (
    ExportReport,
    TransferReport,
)
from fedify_netlify.text.printing import printable

R = TypeVar("R", bound=BulkReport)

INTERRUPTED = 130


class BulkCommand(Generic[R]):
    """One operation, from its plan to its exit status. Pass it `consent` and `progress`."""

    def __init__(
        self,
        args: argparse.Namespace,
        plan: Callable[[R], list[str]],
        outcome: Callable[[R], list[str]],
    ) -> None:
        self.progress = ProgressBar("entries")
        self._args = args
        self._plan = plan
        self._outcome = outcome
        self._asked = False
        self._approved: R | None = None

    def consent(self, report: R) -> bool:
        self.progress.close()
        if self._args.dry_run:
            return False
        self._asked = True
        if confirm(self._plan(report), yes=self._args.yes):
            self._approved = report
        return self._approved is not None

    async def finish(self, operation: Awaitable[R]) -> int:
        with self.progress:
            result = await unless_interrupted(operation)
        # The operation has kept the report that it showed up to date.
        report = result or self._approved
        if report is None:
            note("Interrupted. Nothing was changed.")
            return INTERRUPTED
        refusals = texts.refusals(report) if isinstance(report, TransferReport) else []
        if self._args.json:
            print_report(report, indent=2)
        elif self._approved:
            print_lines(self._outcome(report))
        elif not self._asked:
            print_lines(self._plan(report))
        for line in refusals:
            note(line)
        if isinstance(report, TransferReport) and self._args.action == "copy":
            note_if_empty(self._args.source, report)
        note_failures(report)
        if result is None:
            note("Interrupted. Run the same command again to go on.")
            return INTERRUPTED
        if self._approved and not report.ok:
            note("Mend the cause, and run the command again to do the rest.")
        sound_plan = self._args.dry_run and not refusals and not report.failed
        return 0 if report.ok or sound_plan else 1


async def unless_interrupted(operation: Awaitable[R]) -> R | None:
    """Ctrl-C and SIGTERM both cancel the operation, which first ends its requests under way."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task
    try:
        with on_signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel)):
            return await operation
    except asyncio.CancelledError:
        task.uncancel()
        return None


def print_lines(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def note_if_empty(store: str, report: TransferReport | ExportReport) -> None:
    """A store or table with a mistyped name reads as empty, and must not pass for moved."""
    if report.ok and not report.entries:
        note(f"warning: found no entry in {store}. Check its name or table, and any --prefix.")


def note_failures(report: BulkReport) -> None:
    for line in texts.findings(report.failed, "error: {} failed"):
        note(line)
    if isinstance(report, TransferReport):
        title = "error: {} changed in the source meanwhile, so a writer is still running"
        for line in texts.findings(report.changed, title):
            note(line)
    if report.error:
        note(f"error: {report.error}")

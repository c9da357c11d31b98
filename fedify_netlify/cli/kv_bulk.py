"""`kv export`, `import`, `copy`, `gc` and `delete --prefix`: a plan, consent, and true counts."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Generic, TypeVar

from fedify_netlify.cli import kv_reports as texts
from fedify_netlify.cli.kv_entries import open_store
from fedify_netlify.cli.options import wrong_call
from fedify_netlify.cli.terminal import ProgressBar, confirm, note, on_signal, stoppable
from fedify_netlify.config import Site
from fedify_netlify.core.kv_admin import admin_of
from fedify_netlify.core.records import source_name
from fedify_netlify.core.text import printable, printable_json
from fedify_netlify.generated.models import kv_report
from fedify_netlify.operations import kv as operations
from fedify_netlify.operations.kv import (
    DeleteReport,
    ExportReport,
    GcReport,
    IdleKeysReport,
    TransferReport,
)
from fedify_netlify.operations.kv.cleaning import Action
from fedify_netlify.operations.kv.exporting import partial_path
from fedify_netlify.operations.kv.reports import Report

R = TypeVar("R", bound=Report)

_INTERRUPTED = 130
_JSON_MODELS: dict[type[Report], type[kv_report.BulkResult]] = {
    DeleteReport: kv_report.DeleteResult,
    ExportReport: kv_report.ExportResult,
    GcReport: kv_report.GcResult,
    IdleKeysReport: kv_report.IdleKeysResult,
    TransferReport: kv_report.TransferResult,
}


class _Run(Generic[R]):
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
            result = await _unless_interrupted(operation)
        # The operation has kept the report that it showed up to date.
        report = result or self._approved
        if report is None:
            note("Interrupted. Nothing was changed.")
            return _INTERRUPTED
        refusals = texts.refusals(report) if isinstance(report, TransferReport) else []
        if self._args.json:
            _print_json(report)
        elif self._approved:
            _print(self._outcome(report))
        elif not self._asked:
            _print(self._plan(report))
        for line in refusals:
            note(line)
        if isinstance(report, TransferReport) and self._args.action == "copy":
            _note_if_empty(self._args.source, report)
        _note_failures(report)
        if result is None:
            note("Interrupted. Run the same command again to go on.")
            return _INTERRUPTED
        if self._approved and not report.ok:
            note("Mend the cause, and run the command again to do the rest.")
        sound_plan = self._args.dry_run and not refusals and not report.failed
        return 0 if report.ok or sound_plan else 1


async def _copy(site: Site, args: argparse.Namespace) -> int:
    if args.source == args.target:
        wrong_call("FROM and TO are the same store.")
    (_, source), (_, target) = open_store(site, args.source), open_store(site, args.target)
    run = _transfer_run(args, f"Copy {args.source} to {args.target}")
    return await run.finish(
        operations.copy_store(
            source, target, _options(args), confirm=run.consent, progress=run.progress
        )
    )


async def _import(site: Site, args: argparse.Namespace) -> int:
    name, target = open_store(site, args.store)
    run = _transfer_run(args, f"Import {source_name(args.file)} into {name}")
    reading = ExitStack()

    def progress(stage: str, done: int, total: int | None) -> None:
        if stage != "reading":
            reading.close()
        run.progress(stage, done, total)

    async def operation() -> TransferReport:
        with reading:
            # The file may be a pipe that has stalled.
            reading.enter_context(stoppable())
            return await operations.import_store(
                args.file, target, _options(args), confirm=run.consent, progress=progress
            )

    return await run.finish(operation())


async def _delete(site: Site, args: argparse.Namespace) -> int:
    if args.key:
        wrong_call("give a KEY or --prefix, not both.")
    name, kv = open_store(site, args.store)
    run = _Run[DeleteReport](
        args, lambda report: texts.delete_plan(name, args.prefix, report), texts.delete_outcome
    )
    return await run.finish(
        operations.delete_prefix(
            kv,
            args.prefix,
            confirm=run.consent,
            requests_per_minute=args.rate,
            progress=run.progress,
        )
    )


async def _gc(site: Site, args: argparse.Namespace) -> int:
    name, kv = open_store(site, args.store)
    if args.idle_keys:
        return await _gc_idle_keys(site, name, args)
    remove = args.remove or args.writers_stopped
    if remove and args.shrink:
        wrong_call(
            "--shrink is for when writers run: give it without --remove or --writers-stopped."
        )
    if remove and admin_of(kv).hidden_entries and not args.writers_stopped:
        wrong_call(
            f"{name} has no conditional delete, so removal could lose a value that a writer has "
            "just put there. Stop every writer and pass --writers-stopped, or use --shrink."
        )
    action: Action = "remove" if remove else "shrink" if args.shrink else "count"
    run = _Run[GcReport](args, lambda report: texts.gc_plan(name, action, report), texts.gc_outcome)
    return await run.finish(
        operations.collect_garbage(
            kv,
            action,
            writers_stopped=args.writers_stopped,
            prefix=args.prefix,
            confirm=run.consent,
            requests_per_minute=args.rate,
            progress=run.progress,
        )
    )


async def _gc_idle_keys(site: Site, name: str, args: argparse.Namespace) -> int:
    if args.shrink or args.prefix:
        wrong_call("--idle-keys takes neither --shrink nor --prefix.")
    if args.remove and not args.writers_stopped:
        wrong_call(
            "a key that is removed while in use gives out its sequences again. Stop every producer "
            "and consumer, and pass --writers-stopped."
        )
    run = _Run[IdleKeysReport](
        args, lambda report: texts.idle_keys_plan(name, report), texts.idle_keys_outcome
    )
    return await run.finish(
        operations.collect_idle_keys(
            site,
            name,
            writers_stopped=args.writers_stopped,
            confirm=run.consent,
            requests_per_minute=args.rate,
            progress=run.progress,
        )
    )


async def _export(site: Site, args: argparse.Namespace) -> int:
    name, kv = open_store(site, args.store)
    piped = args.file == "-"
    if piped and (args.json or args.resume):
        wrong_call("--json and --resume need a FILE, not stdout.")
    if piped and sys.stdout.isatty():
        wrong_call("a backup holds private keys, so it is not printed. Name a FILE, or use a pipe.")
    replacing = not piped and os.path.isfile(args.file)
    plan = [f"Replace {args.file} once the new backup is whole."]
    if replacing and not confirm(plan, yes=args.yes):
        return 1
    with ProgressBar("entries") as progress:
        report = await _unless_interrupted(
            operations.export_store(
                kv,
                sys.stdout.buffer if piped else args.file,
                name=name,
                prefix=args.prefix,
                exclude_caches=args.exclude_caches,
                overwrite=replacing,
                resume=args.resume,
                requests_per_minute=args.rate,
                progress=progress,
            )
        )
    if report:
        _print_export(args, name, report)
    if report and report.ok:
        return 0
    resumable = not piped and partial_path(args.file).exists()
    note(
        f"{'' if report else 'Interrupted. '}No whole backup was written."
        + (" Run the same command with --resume to go on." if resumable else "")
    )
    return 1 if report else _INTERRUPTED


def _print_export(args: argparse.Namespace, name: str, report: ExportReport) -> None:
    if args.json:
        _print_json(report)
    elif args.file == "-":
        note(texts.export_outcome(name, "stdout", report))
    else:
        _print([texts.export_outcome(name, args.file, report)])
    for line in texts.findings(report.undrained, "warning: {} not drained", "ordering key"):
        note(line)
    _note_if_empty(name, report)
    _note_failures(report)


def _transfer_run(args: argparse.Namespace, title: str) -> _Run[TransferReport]:
    return _Run[TransferReport](
        args,
        lambda report: texts.transfer_plan(title, args.on_conflict, report),
        lambda report: texts.transfer_outcome(report, verify=args.verify),
    )


def _options(args: argparse.Namespace) -> operations.TransferOptions:
    return operations.TransferOptions(
        prefix=args.prefix,
        exclude_caches=args.exclude_caches,
        on_conflict=args.on_conflict,
        skip_unfit=args.skip_unfit,
        allow_undrained=args.allow_undrained,
        verify=args.verify,
        requests_per_minute=args.rate,
    )


async def _unless_interrupted(operation: Awaitable[R]) -> R | None:
    """Ctrl-C and SIGTERM both cancel the operation, which first ends its requests under way."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task
    try:
        with on_signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel)):
            return await operation
    except asyncio.CancelledError:
        task.uncancel()
        return None


def _print(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def _print_json(report: Report) -> None:
    shown = _JSON_MODELS[type(report)].model_validate(report, from_attributes=True)
    print(printable_json(shown.to_wire(), indent=2), flush=True)


def _note_if_empty(store: str, report: TransferReport | ExportReport) -> None:
    """A store or table with a mistyped name reads as empty, and must not pass for moved."""
    if report.ok and not report.entries:
        note(f"warning: found no entry in {store}. Check its name or table, and any --prefix.")


def _note_failures(report: Report) -> None:
    for line in texts.findings(report.failed, "error: {} failed"):
        note(line)
    if isinstance(report, TransferReport):
        title = "error: {} changed in the source meanwhile, so a writer is still running"
        for line in texts.findings(report.changed, title):
            note(line)
    if report.error:
        note(f"error: {report.error}")


COMMANDS = {"export": _export, "import": _import, "copy": _copy, "gc": _gc, "delete": _delete}

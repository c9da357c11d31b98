"""`kv export`, `import`, `copy`, `gc` and `delete --prefix`."""

import argparse
import os
import sys
from contextlib import ExitStack

from fedify_netlify.backend_api.kv_admin import admin_of
from fedify_netlify.cli import kv_reports as texts
from fedify_netlify.cli.kv_entries import open_store
from fedify_netlify.cli.kv_runs import (
    INTERRUPTED,
    BulkCommand,
    note_failures,
    note_if_empty,
    print_lines,
    unless_interrupted,
)
from fedify_netlify.cli.options import wrong_call
from fedify_netlify.cli.terminal import ProgressBar, confirm, note, print_report, stoppable
from fedify_netlify.config import Site
from fedify_netlify.operations import kv as operations
from fedify_netlify.operations.kv import (
    DeleteReport,
    ExportReport,
    GcReport,
    IdleKeysReport,
    TransferReport,
)
from fedify_netlify.operations.kv.cleaning import GcAction
from fedify_netlify.operations.kv.exporting import partial_path
from fedify_netlify.payloads.reading import source_name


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
    run = BulkCommand[DeleteReport](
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
    action: GcAction = "remove" if remove else "shrink" if args.shrink else "count"
    run = BulkCommand[GcReport](
        args, lambda report: texts.gc_plan(name, action, report), texts.gc_outcome
    )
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
    run = BulkCommand[IdleKeysReport](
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
        report = await unless_interrupted(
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
    return 1 if report else INTERRUPTED


def _print_export(args: argparse.Namespace, name: str, report: ExportReport) -> None:
    if args.json:
        print_report(report, indent=2)
    elif args.file == "-":
        note(texts.export_outcome(name, "stdout", report))
    else:
        print_lines([texts.export_outcome(name, args.file, report)])
    for line in texts.findings(report.undrained, "warning: {} not drained", "ordering key"):
        note(line)
    note_if_empty(name, report)
    note_failures(report)


def _transfer_run(args: argparse.Namespace, title: str) -> BulkCommand[TransferReport]:
    return BulkCommand[TransferReport](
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


COMMANDS = {"export": _export, "import": _import, "copy": _copy, "gc": _gc, "delete": _delete}

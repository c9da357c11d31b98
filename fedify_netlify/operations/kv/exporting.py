"""Backs a store up into a file."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvEntry, KvStore
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.core.wire import given, or_missing
from fedify_netlify.errors import ServiceError, StoredFormatError
from fedify_netlify.generated.models.kv_backup import BackupHeader
from fedify_netlify.generated.models.kv_report import ExportReport
from fedify_netlify.operations.kv.backup_format import (
    FORMAT,
    VERSION,
    BackupFile,
    BackupReader,
    BackupWriter,
)
from fedify_netlify.operations.kv.bulk import Bulk, StageProgress, add_finding, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.selection import Selection, backlog_of
from fedify_netlify.operations.kv.staging import Staging, State

_PRIVATE = 0o600


async def export_store(
    kv: KvStore,
    file: BackupFile,
    *,
    name: str | None = None,
    prefix: Sequence[str] = (),
    exclude_caches: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    requests_per_minute: float | None = None,
    progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> ExportReport:
    """Writes the live entries, private keys included, to a path or a binary stream.

    A path gets mode 0600, and appears only once it is whole and has been read back. Until then the
    entries go to FILE.partial, which `resume` takes up. `name` goes into the file's header.
    """
    report = ExportReport()
    bulk = Bulk(report.failed, requests_per_minute, runtime)
    selection = Selection(prefix, exclude_caches)
    header = BackupHeader.model_construct(
        format=FORMAT,
        version=VERSION,
        started_at=bulk.runtime.now_ms(),
        store=or_missing(name),
        prefix=list(selection.prefix),
        excludes_caches=exclude_caches,
    )
    source = PacedStore(kv, bulk)

    async def write_to(stream: BinaryIO) -> None:
        writer = BackupWriter(stream, header)
        counter = StageProgress(progress, "exporting")

        def write(entry: KvEntry) -> None:
            writer.write(entry)
            report.entries = writer.entries
            if backlog := backlog_of(entry):
                add_finding(report.undrained, entry.key, backlog)
            counter.advance()

        def take(entry: KvEntry) -> None:
            if staging.add(KvEntry(entry.key, None), State.SETTLED):
                write(entry)

        for entry in staging.entries(State.NEW):
            write(entry)
        report.resumed = report.entries
        await source.scan(
            selection.prefix, lambda key: selection.takes(key) and not staging.state(key), take
        )
        # With no trailer, a backup that lacks entries cannot pass for a whole one.
        if not report.failed:
            writer.finish()

    with Staging() as staging:
        if not isinstance(file, (str, os.PathLike)):
            with carrying_out(report):
                await write_to(file)
            return report
        path = _destination(file, overwrite)
        partial = partial_path(path)
        if resume and partial.exists():
            header = _take_up(partial, header, staging)
        partial.unlink(missing_ok=True)
        stream = open(partial, "xb", opener=_privately)  # noqa: SIM115
        # Closing writes too, so on a full disk its error belongs in the report.
        with carrying_out(report), stream:
            await write_to(stream)
            if not report.failed:
                if not report.entries and _holds_entries(path):
                    raise ServiceError(
                        f"The store gave no entries, so the backup {os.fspath(file)} was kept. "
                        "Check the site and the store. If it is truly empty, remove that file."
                    )
                os.fsync(stream.fileno())
                _publish(partial, path, StageProgress(progress, "verifying", report.entries))
        if not report.entries and not report.ok:
            partial.unlink(missing_ok=True)
    return report


def partial_path(file: str | os.PathLike[str]) -> Path:
    return Path(f"{os.path.realpath(file)}.partial")


def _destination(file: str | os.PathLike[str], overwrite: bool) -> Path:
    path = Path(os.path.realpath(file))
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.fspath(path.parent))
    if os.path.exists(file) and not path.is_file():
        raise OSError(f"{os.fspath(file)} is not a regular file. Name one, or write to a stream.")
    if path.exists() and not overwrite:
        raise FileExistsError(errno.EEXIST, "File exists", os.fspath(file))
    return path


def _holds_entries(path: Path) -> bool:
    with suppress(FileNotFoundError, StoredFormatError):
        return any(True for _ in BackupReader(path))
    return False


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)


def _take_up(partial: Path, header: BackupHeader, staging: Staging) -> BackupHeader:
    """Stages the whole lines of an interrupted export, and returns the header to go on with."""
    try:
        reader = BackupReader(partial)
    except StoredFormatError:
        return header
    earlier = reader.header.model_copy(update={"started_at": header.started_at})
    if earlier.to_wire() != header.to_wire():
        raise StoredFormatError(
            f"{partial} is of the store {given(earlier.store, None)!r} with other options, or of "
            "another store. Give the same ones, or start anew without resuming."
        )
    with suppress(StoredFormatError):
        for entry in reader:
            staging.add(entry)
    return reader.header


def _publish(partial: Path, path: Path, counter: StageProgress) -> None:
    for _ in BackupReader(partial):
        counter.advance()
    partial.replace(path)

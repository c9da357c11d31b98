"""Brings entries into a store, from another store or from a backup.

The source is staged and compared with the target before anything is written. What the target
already holds is not written again, so running an interrupted transfer again resumes it.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvEntry, KvKey, KvStore, expiry_ms
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.generated.models.kv_report import TransferReport
from fedify_netlify.operations.kv.backup_format import BackupFile, BackupReader
from fedify_netlify.operations.kv.bulk import Bulk, StageProgress, add_finding, carrying_out
from fedify_netlify.operations.kv.pacing import PacedStore
from fedify_netlify.operations.kv.selection import Selection, backlog_of
from fedify_netlify.operations.kv.staging import Staging, State, difference

Confirm = Callable[[TransferReport], bool]

# A store may go by a clock that is a little ahead of ours.
_CLOCK_SLACK_MS = 2000


@dataclass(frozen=True, kw_only=True)
class TransferOptions:
    """Conflicts, unfit entries and undrained ordering keys each stop a transfer unless allowed."""

    prefix: Sequence[str] = ()
    exclude_caches: bool = False
    on_conflict: Literal["stop", "keep", "overwrite"] = "stop"
    skip_unfit: bool = False
    allow_undrained: bool = False
    verify: bool = True
    # None keeps to each service's known limit, and math.inf to none.
    requests_per_minute: float | None = None

    def __post_init__(self) -> None:
        if self.on_conflict not in ("stop", "keep", "overwrite"):
            raise ValueError("on_conflict is 'stop', 'keep' or 'overwrite'.")


async def copy_store(
    source: KvStore,
    target: KvStore,
    options: TransferOptions | None = None,
    *,
    confirm: Confirm | None = None,
    progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> TransferReport:
    """Copies the live entries with their absolute expiries. Nothing is ever deleted.

    `confirm` sees the plan before the first write, and may decline it. Check the report's `ok`:
    once writing has begun, a failure is reported and not raised.
    """
    if source is target:
        raise ValueError("The source and the target are the same store.")
    return await _Transfer(target, options, progress, runtime).run(source, confirm)


async def import_store(
    file: BackupFile,
    target: KvStore,
    options: TransferOptions | None = None,
    *,
    confirm: Confirm | None = None,
    progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> TransferReport:
    """Like `copy_store`, from a backup. A damaged one raises StoredFormatError before any write."""
    return await _Transfer(target, options, progress, runtime).run(BackupReader(file), confirm)


class _Transfer:
    def __init__(
        self,
        target: KvStore,
        options: TransferOptions | None,
        progress: OnProgress | None,
        runtime: Runtime | None,
    ) -> None:
        self._options = options = options or TransferOptions()
        self.report = TransferReport()
        self.bulk = Bulk(self.report.failed, options.requests_per_minute, runtime)
        self._target = PacedStore(target, self.bulk)
        self._selection = Selection(options.prefix, options.exclude_caches)
        self._staging = Staging()
        self._progress = progress

    async def run(self, source: KvStore | BackupReader, confirm: Confirm | None) -> TransferReport:
        report, store = self.report, None
        with self._staging:
            if isinstance(source, BackupReader):
                await self._stage_file(source)
            else:
                await self._stage_store(store := PacedStore(source, self.bulk))
            await self._plan()
            if report.blocked_by or (report.to_write and confirm and not confirm(report)):
                return report
            with carrying_out(report):
                await self._write()
                if self._options.verify and report.written:
                    await self._verify_target()
                    if store and not report.failed:
                        await self._verify_source(store)
        return report

    async def _stage_store(self, source: PacedStore) -> None:
        counter = StageProgress(self._progress, "reading")

        def stage(entry: KvEntry) -> None:
            self.report.entries += self._staging.add(entry)
            counter.advance()

        await source.scan(self._selection.prefix, self._selection.takes, stage)

    async def _stage_file(self, reader: BackupReader) -> None:
        counter = StageProgress(self._progress, "reading")
        for entry in reader:
            if not self._selection.takes(entry.key):
                pass
            elif self._has_expired(entry):
                self.report.expired += 1
            elif self._staging.add(entry):
                self.report.entries += 1
            else:
                raise reader.mistake("an earlier entry has the same key")
            counter.advance()
            await asyncio.sleep(0)

    async def _plan(self) -> None:
        report, options, staging = self.report, self._options, self._staging
        counter = StageProgress(self._progress, "comparing")

        def conflict(key: KvKey, reason: str = "the target's entry is unreadable") -> None:
            add_finding(report.conflicts, key, reason)
            overwrite = options.on_conflict == "overwrite"
            staging.mark(key, State.REPLACING if overwrite else State.SETTLED)
            report.to_write += overwrite

        def compare(theirs: KvEntry) -> None:
            counter.advance()
            if not (differs := self._difference(theirs)):
                report.unchanged += 1
                staging.mark(theirs.key, State.SETTLED)
                return
            conflict(theirs.key, f"the target has another {differs}")
            if options.on_conflict == "overwrite" and (backlog := backlog_of(theirs)):
                add_finding(report.undrained, theirs.key, f"in the target, {backlog}")

        def leave(key: KvKey) -> None:
            staging.mark(key, State.SETTLED)

        prefix = self._selection.prefix
        await self._target.scan(prefix, self._is(State.NEW), compare, conflict, leave)
        counter = StageProgress(self._progress, "checking")
        for entry in staging.entries(State.NEW, State.REPLACING):
            await self._check(entry)
            counter.advance()
            await asyncio.sleep(0)
        report.to_write += report.new
        report.least_seconds = self._target.seconds_to_write(report.to_write, verify=options.verify)
        allowed: dict[Literal["conflicts", "unfit", "undrained"], bool] = {
            "conflicts": options.on_conflict != "stop",
            "unfit": options.skip_unfit,
            "undrained": options.allow_undrained,
        }
        report.blocked_by = [k for k, fine in allowed.items() if getattr(report, k) and not fine]

    async def _check(self, entry: KvEntry) -> None:
        is_new = self._staging.state(entry.key) is State.NEW
        try:
            await self._target.admin.check(entry)
        except ValueError as error:
            add_finding(self.report.unfit, entry.key, str(error))
            self.report.to_write -= not is_new
            self._staging.mark(entry.key, State.SETTLED)
            return
        self.report.new += is_new
        if backlog := backlog_of(entry):
            add_finding(self.report.undrained, entry.key, backlog)

    async def _write(self) -> None:
        counter = StageProgress(self._progress, "writing", self.report.to_write)

        async def write(entry: KvEntry) -> None:
            with self.bulk.attempt(entry.key):
                if self._has_expired(entry):
                    self.report.expired += 1
                elif await self._put(entry):
                    self.report.written += 1
                    self._staging.mark(entry.key, State.WRITTEN)
            counter.advance()

        await self.bulk.each(self._staging.entries(State.NEW, State.REPLACING), write)

    async def _put(self, entry: KvEntry) -> bool:
        if self._staging.state(entry.key) is State.REPLACING:
            await self._target.set(entry)
            return True
        if await self._target.add(entry):
            return True
        # The plan promised to overwrite nothing here, so the newcomer stays.
        theirs = await self._target.get(entry.key)
        if theirs and not difference(entry, theirs):
            return True
        if self._options.on_conflict == "keep":
            add_finding(self.report.conflicts, entry.key, "another writer created it meanwhile")
        else:
            add_finding(
                self.report.failed, entry.key, "another writer has this key in the target: left"
            )
        return False

    async def _verify_target(self) -> None:
        counter = StageProgress(self._progress, "verifying", self.report.written)

        def accept(theirs: KvEntry) -> None:
            if not self._difference(theirs):
                self.report.verified += 1
                self._staging.mark(theirs.key, State.SETTLED)
                counter.advance()

        async def look_again(entry: KvEntry) -> None:
            with self.bulk.attempt(entry.key):
                theirs = await self._target.get(entry.key)
                if theirs and (differs := difference(entry, theirs)):
                    add_finding(
                        self.report.failed, entry.key, f"it was read back with another {differs}"
                    )
                elif theirs or self._has_expired(entry, _CLOCK_SLACK_MS):
                    self.report.verified += 1
                else:
                    add_finding(
                        self.report.failed, entry.key, "it was written, but not found again"
                    )
            counter.advance()

        # A listing is the cheap way to read most stores, but it may lag behind their writes.
        if not self._target.admin.reads_singly:
            await self._target.scan(self._selection.prefix, self._is(State.WRITTEN), accept)
        await self.bulk.each(self._staging.entries(State.WRITTEN), look_again)

    async def _verify_source(self, source: PacedStore) -> None:
        counter = StageProgress(self._progress, "re-reading", self.report.entries)

        def compare(now: KvEntry) -> None:
            if self._staging.add(now):
                add_finding(self.report.changed, now.key, "it was added")
            elif differs := self._difference(now):
                add_finding(self.report.changed, now.key, f"its {differs} was changed")
            self._staging.mark(now.key, State.SEEN_AGAIN)
            counter.advance()

        await source.scan(self._selection.prefix, self._selection.takes, compare)
        if self.report.failed:
            return
        for entry in self._staging.entries(*(set(State) - {State.SEEN_AGAIN})):
            if not self._has_expired(entry, _CLOCK_SLACK_MS):
                add_finding(
                    self.report.changed, entry.key, "it was deleted, but stays in the target"
                )

    def _is(self, state: State) -> Callable[[KvKey], bool]:
        return lambda key: self._staging.state(key) is state

    def _difference(self, other: KvEntry) -> str | None:
        staged = self._staging.get(other.key)
        return difference(staged, other) if staged else "value"

    def _has_expired(self, entry: KvEntry, slack_ms: int = 0) -> bool:
        expires = expiry_ms(entry)
        return expires is not None and expires <= self.bulk.runtime.now_ms() + slack_ms

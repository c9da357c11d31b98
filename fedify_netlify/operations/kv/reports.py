"""What an operation found and did. A report is kept up to date while its operation runs."""

from dataclasses import dataclass, field

from fedify_netlify.concurrency.progress import OnProgress
from fedify_netlify.core.kv import KvKey

MAX_EXAMPLES = 1000


@dataclass(frozen=True)
class Finding:
    """A key that a report names, and why."""

    key: KvKey
    reason: str


@dataclass
class Findings:
    """All are counted, and the first 1,000 are kept."""

    count: int = 0
    examples: list[Finding] = field(default_factory=list)

    def add(self, key: KvKey, reason: str) -> None:
        self.count += 1
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(Finding(key, reason))

    def __bool__(self) -> bool:
        return self.count > 0


@dataclass
class Report:
    # Whether it ran to its end: it was not refused, declined, interrupted or cut short.
    finished: bool = False
    # What cut it short once it had begun to change things.
    error: str | None = None
    failed: Findings = field(default_factory=Findings)

    @property
    def ok(self) -> bool:
        return self.finished and not self.failed


@dataclass
class TransferReport(Report):
    """The plan of a copy or an import, and what came of it."""

    # The plan. Each entry that was read is new, unchanged, conflicting, unfit or failed.
    entries: int = 0
    new: int = 0
    unchanged: int = 0
    conflicts: Findings = field(default_factory=Findings)
    unfit: Findings = field(default_factory=Findings)
    undrained: Findings = field(default_factory=Findings)
    # Those of "conflicts", "unfit" and "undrained" that no option allows. Nothing is written then.
    blocked_by: list[str] = field(default_factory=list)
    to_write: int = 0
    # What the request rate alone makes the writing and verifying take.
    least_seconds: int = 0
    written: int = 0
    expired: int = 0
    verified: int = 0
    # Entries that changed in the source while it was being copied.
    changed: Findings = field(default_factory=Findings)

    @property
    def ok(self) -> bool:
        return super().ok and not self.changed


@dataclass
class ExportReport(Report):
    """What `export_store` wrote."""

    entries: int = 0
    # Those of `entries` that an interrupted export had already read.
    resumed: int = 0
    undrained: Findings = field(default_factory=Findings)


@dataclass
class DeleteReport(Report):
    """What `delete_prefix` found, and how much of it was deleted."""

    entries: Findings = field(default_factory=Findings)
    deleted: int = 0


@dataclass
class GcReport(Report):
    """The expired entries and tombstones that `collect_garbage` found, and what it did."""

    # None where the back end removes expired entries itself, and cannot count them.
    expired: int | None = 0
    expired_bytes: int = 0
    tombstones: int = 0
    tombstone_bytes: int = 0
    # Counted on Blobs only.
    live: int | None = None
    live_bytes: int | None = None
    to_remove: int = 0
    to_shrink: int = 0
    removed: int = 0
    shrunk: int = 0
    freed_bytes: int = 0
    # Left alone because a writer had replaced them.
    replaced: int = 0
    # Not shrunk because a TypeScript writer could replace them unnoticed.
    unsafe: int = 0


@dataclass
class IdleKeysReport(Report):
    """The ordering keys that `collect_idle_keys` found, and how many it removed."""

    keys: int = 0
    idle: int = 0
    to_remove: int = 0
    removed: int = 0
    # Left alone because a writer had used them.
    replaced: int = 0


class Counter:
    """Tells a progress callback of each entry of one stage."""

    def __init__(self, progress: OnProgress | None, stage: str, total: int | None = None) -> None:
        self._progress = progress
        self._stage = stage
        self._total = total
        self._done = 0
        self.advance(0)

    def advance(self, entries: int = 1) -> None:
        self._done += entries
        if self._progress:
            self._progress(self._stage, self._done, self._total)

"""The plans and outcomes of the `kv` commands, as lines of text."""

from collections.abc import Sequence
from datetime import timedelta

from fedify_netlify.core.durations import format_duration
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.kv import KvKey
from fedify_netlify.operations.kv import (
    DeleteReport,
    ExportReport,
    Findings,
    GcReport,
    IdleKeysReport,
    TransferReport,
)
from fedify_netlify.text.phrases import count
from fedify_netlify.text.printing import printable

_EXAMPLES_SHOWN = 10
_KEY_WIDTH = 120
_REMEDIES = {
    "conflicts": "The target has other values: pass --on-conflict keep, or overwrite.",
    "unfit": "The target cannot hold some entries: delete them, or pass --skip-unfit.",
    "undrained": (
        "Ordering keys have unfinished messages: stop the producers and let the queues drain, "
        "or pass --allow-undrained."
    ),
}
_CONFLICT_FATES = {"stop": "", "keep": ", left as in the target", "overwrite": ", to OVERWRITE"}


def key_text(key: Sequence[str]) -> str:
    """As a command takes it."""
    return printable(stringify(key))


def _entries(number: int) -> str:
    return count(number, "entry")


def findings(found: Findings, title: str, noun: str = "entry") -> list[str]:
    """A title with the count in place of its {}, and the first keys. Nothing if there are none."""
    if not found:
        return []
    lines = [title.replace("{}", count(found.count, noun), 1) + ":"]
    for finding in found.examples[:_EXAMPLES_SHOWN]:
        key = key_text(finding.key)
        if len(key) > _KEY_WIDTH:
            key = f"{key[: _KEY_WIDTH - 23]}...{key[-20:]}"
        lines.append(f"    {key}: {finding.reason}".removesuffix(": "))
    if found.count > _EXAMPLES_SHOWN:
        lines.append(f"    and {found.count - _EXAMPLES_SHOWN:,} more (--json lists up to 1,000)")
    return lines


def transfer_plan(title: str, on_conflict: str, report: TransferReport) -> list[str]:
    lines = [f"{title}: {_entries(report.entries)}, {report.to_write:,} to write."]
    for number, label in (
        (report.new, "new"),
        (report.unchanged, "already there"),
        (report.expired, "expired, and left out"),
        (report.failed.count, "that could not be read"),
    ):
        lines += [f"  {_entries(number)} {label}"] if number else []
    lines += findings(report.conflicts, f"  {{}} in conflict{_CONFLICT_FATES[on_conflict]}")
    lines += findings(report.unfit, "  {} that the target cannot hold")
    lines += findings(report.undrained, "  {} not drained", "ordering key")
    if report.least_seconds and not report.blocked_by:
        least = format_duration(timedelta(seconds=report.least_seconds))
        lines.append(f"  At this request rate it takes {least} or more.")
    return lines


def refusals(report: TransferReport) -> list[str]:
    return [f"error: nothing was written. {_REMEDIES[cause]}" for cause in report.blocked_by]


def transfer_outcome(report: TransferReport, *, verify: bool) -> list[str]:
    parts = [f"wrote {report.written:,} of {_entries(report.to_write)}"]
    parts += [f"verified {report.verified:,}" if verify else "not verified"]
    for number, label in (
        (report.unchanged, "already there"),
        (report.conflicts.count, "in conflict"),
        (report.unfit.count, "unfit"),
        (report.expired, "expired"),
        (report.failed.count, "failed"),
    ):
        parts += [f"{number:,} {label}"] if number else []
    return [", ".join(parts)]


def export_outcome(store: str, file: str, report: ExportReport) -> str:
    if not report.ok:
        return f"read {_entries(report.entries)} of {store}, and {report.failed.count:,} failed"
    resumed = f" ({report.resumed:,} from the interrupted run)" if report.resumed else ""
    return f"exported {_entries(report.entries)} of {store} to {file}{resumed}"


def delete_plan(store: str, prefix: KvKey, report: DeleteReport) -> list[str]:
    under = key_text(prefix)
    plan = findings(report.entries, f"Delete {{}} under {under} from {store}")
    return plan or [f"Found no entry under {under} in {store}."]


def delete_outcome(report: DeleteReport) -> list[str]:
    return [f"deleted {report.deleted:,} of {_entries(report.entries.count)}"]


def gc_plan(store: str, action: str, report: GcReport) -> list[str]:
    if report.expired is None:
        return [f"{store} removes expired entries by itself, and has no tombstones."]
    rows = [("expired", report.expired, report.expired_bytes)]
    if report.live is not None:
        rows.insert(0, ("live", report.live, report.live_bytes or 0))
        rows.append(("tombstones", report.tombstones, report.tombstone_bytes))
    lines = [f"{store}:"]
    lines += [f"  {label:<10} {number:>9,} {size:>13,} bytes" for label, number, size in rows]
    if report.to_remove:
        lines.append(f"Remove {_entries(report.to_remove)}.")
    elif report.to_shrink:
        lines.append(f"Shrink up to {_entries(report.to_shrink)} to tombstones.")
    elif action != "count":
        lines.append(f"There is nothing to {action}.")
    elif report.live is None and report.expired:
        lines.append("--remove removes them, and is safe while writers run.")
    elif report.expired or report.tombstones:
        lines.append("--writers-stopped removes them. --shrink frees space while writers run.")
    return lines


def gc_outcome(report: GcReport) -> list[str]:
    done = (
        f"shrank {report.shrunk:,} of {_entries(report.to_shrink)}"
        if report.to_shrink
        else f"removed {report.removed:,} of {_entries(report.to_remove)}"
    )
    lines = [f"{done}, and freed {report.freed_bytes:,} bytes"]
    if report.replaced:
        lines.append(f"left {report.replaced:,} that a writer had replaced")
    if report.unsafe:
        lines.append(f"left {report.unsafe:,} that a TypeScript writer could replace unnoticed")
    return lines


def idle_keys_plan(store: str, report: IdleKeysReport) -> list[str]:
    lines = [f"{store} has {report.keys:,} ordering keys, of which {report.idle:,} idle."]
    if report.to_remove:
        lines.append("Remove the state and the record of each idle key.")
    elif report.idle:
        lines.append("--writers-stopped removes them, once no producer or consumer runs.")
    return lines


def idle_keys_outcome(report: IdleKeysReport) -> list[str]:
    return [f"removed {report.removed:,} of {report.to_remove:,} idle keys"]

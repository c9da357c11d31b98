# Written by `fedify-netlify generate` from schemas/kv_report.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from typing_extensions import TypeAliasType


class ShownEntry(Model):
    """
    `kv get`, and each item of `kv list`. With `--keys`, an item is only the key.
    """

    key: list[StrictStr]
    value: Annotated[Any, Field(description='Any JSON value.')]
    expires_at: Annotated[
        StrictInt | None, Field(description='Epoch milliseconds, or null for never.')
    ]


class KeySet(Model):
    """
    `kv set`.
    """

    key: list[StrictStr]


class KeyDeleted(Model):
    """
    `kv delete KEY`.
    """

    key: list[StrictStr]
    found: StrictBool
    deleted: StrictInt


class Finding(Model):
    """
    An entry, and why it is named.
    """

    key: list[StrictStr]
    reason: StrictStr


class Findings(Model):
    """
    All are counted, and the first 1,000 are listed.
    """

    count: StrictInt
    examples: list[Finding]


class BulkResult(Model):
    """
    What every command on many entries reports.
    """

    ok: StrictBool
    finished: Annotated[
        StrictBool, Field(description='It was not refused, declined, interrupted or cut short.')
    ]
    error: Annotated[StrictStr | None, Field(description='What cut it short.')]
    failed: Findings


class TransferResult(BulkResult):
    """
    `kv copy` and `kv import`.
    """

    entries: StrictInt
    new: StrictInt
    unchanged: StrictInt
    conflicts: Findings
    unfit: Findings
    undrained: Findings
    blocked_by: list[Literal['conflicts', 'unfit', 'undrained']]
    to_write: StrictInt
    least_seconds: StrictInt
    written: StrictInt
    expired: StrictInt
    verified: StrictInt
    changed: Findings


class ExportResult(BulkResult):
    """
    `kv export`.
    """

    entries: StrictInt
    resumed: StrictInt
    undrained: Findings


class DeleteResult(BulkResult):
    """
    `kv delete --prefix`.
    """

    entries: Findings
    deleted: StrictInt


class IdleKeysResult(BulkResult):
    """
    `kv gc --idle-keys`. Each count is of ordering keys.
    """

    keys: StrictInt
    idle: StrictInt
    to_remove: StrictInt
    removed: StrictInt
    replaced: StrictInt


class GcResult(BulkResult):
    """
    `kv gc`. A count is null where the store cannot give it.
    """

    expired: StrictInt | None
    expired_bytes: StrictInt
    tombstones: StrictInt
    tombstone_bytes: StrictInt
    live: StrictInt | None
    live_bytes: StrictInt | None
    to_remove: StrictInt
    to_shrink: StrictInt
    removed: StrictInt
    shrunk: StrictInt
    freed_bytes: StrictInt
    replaced: StrictInt
    unsafe: StrictInt


KvReport = TypeAliasType(
    "KvReport",
    Annotated[
        ShownEntry
        | KeySet
        | KeyDeleted
        | TransferResult
        | ExportResult
        | DeleteResult
        | GcResult
        | IdleKeysResult,
        Field(
            description='What the `kv` commands print with `--json`. `kv list` prints an array of ShownEntry.',
            title='KvReport',
        ),
    ],
)

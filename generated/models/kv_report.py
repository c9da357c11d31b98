# Written by `fedify-netlify generate` from schemas/kv_report.schema.json. Do not edit.
from typing import Annotated, Any, Literal, cast

from fedify_netlify.generated.base import Counted, Model
from pydantic import Field, StrictBool, StrictInt, StrictStr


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


class Findings(Counted):
    """
    All are counted, and the first 1,000 are listed.
    """

    count: StrictInt = 0
    examples: Annotated[list[Finding], Field(validate_default=True)] = []


class BulkReport(Model):
    """
    What every command on many entries reports.
    """

    ok: Annotated[StrictBool, Field(description='It finished, and no entry failed or changed.')] = (
        False
    )
    finished: Annotated[
        StrictBool, Field(description='It was not refused, declined, interrupted or cut short.')
    ] = False
    error: Annotated[StrictStr | None, Field(description='What cut it short.')] = None
    failed: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )


class TransferReport(BulkReport):
    """
    The plan of `kv copy` or `kv import`, and what came of it.
    """

    entries: Annotated[
        StrictInt,
        Field(
            description='Each one that was read is new, unchanged, conflicting, unfit or failed.'
        ),
    ] = 0
    new: StrictInt = 0
    unchanged: StrictInt = 0
    conflicts: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )
    unfit: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )
    undrained: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )
    blocked_by: Annotated[
        list[Literal['conflicts', 'unfit', 'undrained']],
        Field(description='The findings that no option allows. Nothing is written then.'),
    ] = []
    to_write: StrictInt = 0
    least_seconds: Annotated[
        StrictInt,
        Field(description='What the request rate alone makes the writing and verifying take.'),
    ] = 0
    written: StrictInt = 0
    expired: StrictInt = 0
    verified: StrictInt = 0
    changed: Annotated[
        Findings,
        Field(
            description='Entries that changed in the source while it was being copied.',
            validate_default=True,
        ),
    ] = cast('Findings', {'count': 0, 'examples': []})


class ExportReport(BulkReport):
    """
    What `kv export` wrote.
    """

    entries: StrictInt = 0
    resumed: Annotated[
        StrictInt,
        Field(description='Those of `entries` that an interrupted export had already read.'),
    ] = 0
    undrained: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )


class DeleteReport(BulkReport):
    """
    What `kv delete --prefix` found, and how much of it was deleted.
    """

    entries: Annotated[Findings, Field(validate_default=True)] = cast(
        'Findings', {'count': 0, 'examples': []}
    )
    deleted: StrictInt = 0


class IdleKeysReport(BulkReport):
    """
    What `kv gc --idle-keys` found and removed. Each count is of ordering keys.
    """

    keys: StrictInt = 0
    idle: StrictInt = 0
    to_remove: StrictInt = 0
    removed: StrictInt = 0
    replaced: Annotated[
        StrictInt, Field(description='Left alone because a writer had used them.')
    ] = 0


class GcReport(BulkReport):
    """
    What `kv gc` found and did. A count is null where the store cannot give it.
    """

    expired: StrictInt | None = 0
    expired_bytes: StrictInt = 0
    tombstones: StrictInt = 0
    tombstone_bytes: StrictInt = 0
    live: StrictInt | None = None
    live_bytes: StrictInt | None = None
    to_remove: StrictInt = 0
    to_shrink: StrictInt = 0
    removed: StrictInt = 0
    shrunk: StrictInt = 0
    freed_bytes: StrictInt = 0
    replaced: Annotated[
        StrictInt, Field(description='Left alone because a writer had replaced them.')
    ] = 0
    unsafe: Annotated[
        StrictInt,
        Field(description='Not shrunk because a TypeScript writer could replace them unnoticed.'),
    ] = 0

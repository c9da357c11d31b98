# Written by `fedify-netlify generate` from schemas/kv_backup.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import ConfigDict, Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class BackupHeader(Model):
    format: Literal['fedify-netlify-kv']
    version: Literal[1]
    started_at: Annotated[StrictInt | MISSING, Field(alias='startedAt')] = MISSING
    store: Annotated[
        StrictStr | MISSING, Field(description='The name of the store that was read.')
    ] = MISSING
    prefix: Annotated[
        list[StrictStr] | MISSING, Field(description='Only keys that start with it were read.')
    ] = MISSING
    excludes_caches: Annotated[StrictBool | MISSING, Field(alias='excludesCaches')] = MISSING


class BackupEntry(Model):
    model_config = ConfigDict(
        extra='forbid',
    )
    key: Annotated[list[StrictStr], Field(min_length=1)]
    value: Annotated[Any, Field(description='Any JSON value. Private keys are kept.')]
    expires_at: Annotated[
        StrictInt | MISSING,
        Field(
            alias='expiresAt',
            description='Absent if the entry never expires.',
            ge=-8640000000000000,
            le=8640000000000000,
        ),
    ] = MISSING


class BackupTrailer(Model):
    """
    A file without one is truncated.
    """

    end: Literal[True]
    entries: Annotated[StrictInt, Field(description='How many came before.', ge=0)]
    sha256: Annotated[
        StrictStr | MISSING,
        Field(
            description='Of the entries, each as JSON.stringify writes it and then a line feed, in UTF-8. A file made by other means may leave it out.',
            pattern='^[0-9a-f]{64}$',
        ),
    ] = MISSING

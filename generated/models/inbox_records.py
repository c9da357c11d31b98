# Written by `fedify-netlify generate` from schemas/inbox_records.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class PemKey(Model):
    """
    Another server's public key, in Fedify's format, under ["_fedify", "publicKey", "3", id]. At most 7 KB, kept for 30 days.
    """

    field_context: Annotated[Any, Field(alias='@context', description='Its JSON-LD context.')]
    id: StrictStr
    type: Literal['CryptographicKey']
    owner: StrictStr
    public_key_pem: Annotated[StrictStr, Field(alias='publicKeyPem')]


class StoredMultikey(Model):
    """
    The same, for a key that its owner lists as a Multikey.
    """

    field_context: Annotated[Any, Field(alias='@context', description='Its JSON-LD context.')]
    id: StrictStr
    type: Literal['Multikey']
    controller: StrictStr
    public_key_multibase: Annotated[StrictStr, Field(alias='publicKeyMultibase')]


class KeyQuota(Model):
    """
    How many public keys were stored on one day, under ["fedify-netlify", "inbox", "keyQuota"]. Under 60 bytes, kept for a day.
    """

    version: Literal[1]
    day: Annotated[StrictInt, Field(description='Days since the epoch.')]
    count: Annotated[StrictInt, Field(ge=0)]


class HandledInboxes(Model):
    """
    Where one activity has been handled, under ["fedify-netlify", "inbox", "handled", hash]. At most 1,000 names, kept for a day.
    """

    version: Literal[1]
    inboxes: Annotated[
        list[StrictStr | None], Field(description='Recipients, with null for the shared inbox.')
    ]
    undo: Annotated[
        StrictStr | MISSING,
        Field(
            description='The hash of the Undo that took the activity back, so that either may come again.'
        ),
    ] = MISSING


class Forwarding(Model):
    """
    What the inbox of a site with actors adds to the message of an activity that another account signed.
    """

    forwarded_by: Annotated[
        StrictStr | MISSING,
        Field(
            alias='forwardedBy',
            description="That account. The activity counts towards its server's rate.",
        ),
    ] = MISSING

# Written by `fedify-netlify generate` from schemas/actor_records.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING
from typing_extensions import TypeAliasType


class ActorKeyRecord(Model):
    """
    The key that other servers know an actor by. Under 3 KB, and kept for ever.
    """

    version: Literal[1]
    public_key_pem: Annotated[StrictStr, Field(alias='publicKeyPem')]
    private_key: Annotated[
        dict[str, Any] | MISSING,
        Field(alias='privateKey', description='A JWK. Absent if a variable holds it.'),
    ] = MISSING


class RemoteInbox(Model):
    """
    Where a remote actor takes deliveries.
    """

    inbox: StrictStr
    shared_inbox: Annotated[StrictStr | MISSING, Field(alias='sharedInbox')] = MISSING


class StoredFollower(Model):
    """
    One follower, or one request to follow.
    """

    inbox: StrictStr
    shared_inbox: Annotated[StrictStr | MISSING, Field(alias='sharedInbox')] = MISSING
    follow: Annotated[StrictStr | MISSING, Field(description='The id of its Follow.')] = MISSING
    handle: StrictStr | MISSING = MISSING
    since: Annotated[StrictStr, Field(description='An ISO 8601 instant.')]
    approved: StrictBool


class FollowerShard(Model):
    """
    A 64th of an actor's followers, chosen by the SHA-256 of their ids. At most 1 MB. Removed with its last follower.
    """

    version: Literal[1]
    followers: Annotated[dict[str, StoredFollower], Field(description='By actor id.')]


class PostRecord(Model):
    """
    A post, or its Tombstone, which is kept for ever. The post is no larger than one event.
    """

    version: Literal[1]
    actor: Annotated[StrictStr, Field(description="The author's name.")]
    object: dict[str, Any]
    revision: StrictInt
    recipients: Annotated[
        dict[str, RemoteInbox], Field(description='The actors that it has ever addressed, by id.')
    ]
    unsent: Annotated[
        list[dict[str, Any]],
        Field(description='Activities that are not known to be enqueued, oldest first. At most 4.'),
    ]


class FeedEntryRecord(Model):
    """
    What became of one entry of a feed.
    """

    slug: StrictStr
    url: StrictStr | MISSING = MISSING
    digest: Annotated[StrictStr, Field(description='Of the post that was made of it.')]
    checked: Annotated[
        float, Field(description='When it was last stored or checked, in epoch seconds.')
    ]
    unlisted: Annotated[
        StrictBool, Field(description='Whether its page has been checked since it left the feed.')
    ]


class FeedRecord(Model):
    """
    What an actor has seen of one feed: at most 3,000 entries. Kept for ever.
    """

    version: Literal[1]
    oldest: Annotated[
        StrictStr | MISSING,
        Field(
            description='The earliest date in the first run. Entries before it belong to the archive.'
        ),
    ] = MISSING
    entries: Annotated[
        dict[str, FeedEntryRecord], Field(description="By the digest of the entry's id.")
    ]
    archive: Annotated[
        list[StrictStr],
        Field(description="The digests of the first run's entries that are not stored yet."),
    ]


class StoredReaction(Model):
    """
    A like, boost or reply.
    """

    kind: Literal['like', 'boost', 'reply']
    id: Annotated[StrictStr, Field(description='Of the activity, or of the reply.')]
    actor: StrictStr
    name: Annotated[
        StrictStr | MISSING, Field(description="Of a reply's author, as plain text.")
    ] = MISSING
    handle: StrictStr | MISSING = MISSING
    url: Annotated[StrictStr, Field(description='The page of the reply, or else of its actor.')]
    published: StrictStr
    content: Annotated[StrictStr | MISSING, Field(description="A reply's sanitised HTML.")] = (
        MISSING
    )


class ReactionsRecord(Model):
    """
    The reactions to one post, as stored and as served. At most 1 MB. Removed with the post.
    """

    version: Literal[1]
    reactions: Annotated[list[StoredReaction], Field(description='Oldest first.')]


class TiesRecord(Model):
    """
    Where a remote actor is stored, so that its Undo or Delete finds it. At most 1,000 of each. Removed with its last tie.
    """

    version: Literal[1]
    follows: Annotated[list[StrictStr], Field(description='The supplied actors that it follows.')]
    reactions: Annotated[
        dict[str, StrictStr],
        Field(description="Slugs of posts, by the digest of the reaction's id."),
    ]


ActorRecord = TypeAliasType(
    "ActorRecord",
    Annotated[
        ActorKeyRecord | FollowerShard | PostRecord | FeedRecord | ReactionsRecord | TiesRecord,
        Field(
            description='What actors keep in a store, under ["fedify-netlify", "actors"].',
            title='ActorRecord',
        ),
    ],
)

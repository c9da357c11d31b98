# Written by `fedify-netlify generate` from schemas/actor_records.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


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
    A 64th of an actor's followers, or of those it follows, chosen by the SHA-256 of their ids. At most 1 MB. Removed with its last account.
    """

    version: Literal[1]
    followers: Annotated[dict[str, StoredFollower], Field(description='By actor id.')]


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
    gone: Annotated[
        float | MISSING,
        Field(
            description='When its page was found to be gone, in epoch seconds. It is forgotten 30 days later.'
        ),
    ] = MISSING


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
        Field(
            description="The digests of the first run's entries that are not stored yet, and of those that `only` or `skip` left out, each with its path and categories."
        ),
    ]
    silent: Annotated[
        list[StrictStr] | MISSING,
        Field(
            description='The slugs of the posts that 0.2.0 sent to nobody, until each is next stored. Absent if they are not worked out yet.'
        ),
    ] = MISSING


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


class StoredAttachment(Model):
    """
    A file on another server.
    """

    url: StrictStr
    media_type: Annotated[StrictStr | MISSING, Field(alias='mediaType')] = MISSING
    alt: Annotated[StrictStr | MISSING, Field(description='As plain text.')] = MISSING


class SlugRecord(Model):
    """
    Names a post: under `pages` by the slug that its renamed page asks for, kept for ever, and under `threads` by the digest of a reply's id, removed with that reply. Under 300 bytes.
    """

    version: Literal[1]
    slug: StrictStr


class FeedRun(Model):
    """
    The lease of the one run that may follow an actor's feeds. Under 100 bytes, and removed when the run ends.
    """

    version: Literal[1]
    token: StrictStr
    until: Annotated[StrictInt, Field(description='In milliseconds since the epoch.')]


class AddressRecord(Model):
    """
    The origin that other servers know the site's actors by. Under 300 bytes for each origin, and kept for ever.
    """

    version: Literal[1]
    origin: StrictStr
    former: Annotated[
        list[StrictStr] | MISSING,
        Field(description='The origins that the actors have moved from, oldest first.'),
    ] = MISSING


class StoredBlock(Model):
    """
    One blocked domain or account.
    """

    listed: Annotated[
        StrictBool,
        Field(
            description="It came from the profile's `blocked`, and ends when it is taken out there."
        ),
    ]
    id: Annotated[
        StrictStr | MISSING, Field(description='The account that a handle was found to stand for.')
    ] = MISSING
    handle: Annotated[
        StrictStr | MISSING, Field(description="That account's handle, in lower case.")
    ] = MISSING


class BlocksRecord(Model):
    """
    Whom an actor blocks: at most 5,000 parties. Under the name `*` it is for a shared inbox with supplied actors, and only pauses. Removed once it is empty.
    """

    version: Literal[1]
    blocks: Annotated[dict[str, StoredBlock], Field(description='By domain, handle or id.')]
    paused: Annotated[
        dict[str, float] | MISSING,
        Field(
            description='For at most 100 domains that sent too much, until when the inbox refuses them, in epoch seconds. It is here so that the inbox reads one entry.'
        ),
    ] = MISSING


class StoredNotification(Model):
    """
    Something that another account did, which the actor's owner should know of.
    """

    kind: Literal['reply', 'mention', 'direct', 'follow', 'follow-request', 'report']
    id: Annotated[StrictStr, Field(description='Of the post, the Follow or the report.')]
    actor: StrictStr
    received: Annotated[StrictStr, Field(description='An ISO 8601 instant.')]
    handle: StrictStr | MISSING = MISSING
    name: Annotated[StrictStr | MISSING, Field(description='As plain text.')] = MISSING
    url: StrictStr | MISSING = MISSING
    content: Annotated[StrictStr | MISSING, Field(description='Sanitised HTML.')] = MISSING
    visibility: Literal['public', 'unlisted', 'followers', 'direct'] | MISSING = MISSING
    post: Annotated[
        StrictStr | MISSING, Field(description="The id of the actor's post that it is about.")
    ] = MISSING


class NotificationShard(Model):
    """
    A 16th of an actor's notifications, chosen by the sender's domain. At most 250 KB. Each is shown for 30 days, and the entry expires 30 days after its last change.
    """

    version: Literal[1]
    notifications: Annotated[list[StoredNotification], Field(description='Oldest first.')]


class ProfileRecord(Model):
    """
    What an actor has said of itself. Under 25 KB, and kept for ever.
    """

    version: Literal[1]
    aliases: Annotated[
        dict[str, StrictStr], Field(description='The ids of its aliases, by their handles.')
    ]
    deployed: Annotated[
        StrictStr | MISSING,
        Field(
            description="The digest of the settings that a deploy's task last applied in full. Absent while one is at work."
        ),
    ] = MISSING
    announced: Annotated[
        StrictStr | MISSING, Field(description='The digest of the profile that was last sent.')
    ] = MISSING
    moved_to: Annotated[StrictStr | MISSING, Field(alias='movedTo')] = MISSING


class ApprovalRecord(Model):
    """
    A like or boost by an actor, whose Undo must name it. Under 5 KB, and removed by that Undo.
    """

    version: Literal[1]
    activity: dict[str, Any]
    recipients: dict[str, RemoteInbox]


class Withdrawal(Model):
    """
    A post whose page has gone, and which may come back. Removed 30 days later.
    """

    post: Annotated[dict[str, Any], Field(description='As it was. It is not served.')]
    delete_at: Annotated[
        float, Field(alias='deleteAt', description='When its Delete goes out, in epoch seconds.')
    ]


class RatesRecord(Model):
    """
    How much the 200 busiest domains have sent of late. It expires with its period.
    """

    version: Literal[1]
    ends: Annotated[float, Field(description='The end of the period, in epoch seconds.')]
    counts: Annotated[
        dict[str, StrictInt], Field(description='By domain, estimated from a sample.')
    ]


class NotificationsReport(Model):
    """
    What `actors notifications` prints with `--json`. It is not stored.
    """

    items: list[StoredNotification]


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
    quiet: Annotated[
        StrictBool | MISSING,
        Field(description='No activity has told of it, so a change in its feed is sent to nobody.'),
    ] = MISSING
    from_feed: Annotated[
        dict[str, list[StrictStr]] | MISSING,
        Field(
            alias='fromFeed',
            description='For each member that a feed last gave, the digests of its value or of its items.',
        ),
    ] = MISSING
    withdrawn: Withdrawal | MISSING = MISSING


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
    avatar: Annotated[
        StrictStr | MISSING, Field(description="The address of the picture of a reply's author.")
    ] = MISSING
    warning: Annotated[
        StrictStr | MISSING, Field(description="A reply's content warning, as plain text.")
    ] = MISSING
    attachments: Annotated[
        list[StoredAttachment] | MISSING,
        Field(description="A reply's pictures and other files, at most 4."),
    ] = MISSING
    in_reply_to: Annotated[
        StrictStr | MISSING,
        Field(alias='inReplyTo', description='The id of the reply that this one answers.'),
    ] = MISSING
    own: Annotated[
        StrictBool | MISSING, Field(description="It is an answer by one of the site's actors.")
    ] = MISSING
    updated: Annotated[
        StrictStr | MISSING, Field(description="When the latest edit of a reply's text arrived.")
    ] = MISSING
    held: Annotated[
        StrictBool | MISSING, Field(description='It waits for approval, and is not served.')
    ] = MISSING
    emoji: Annotated[
        StrictStr | MISSING,
        Field(description='What a like was given with, if it is an emoji reaction.'),
    ] = MISSING


class ReactionsRecord(Model):
    """
    The reactions to one post, as stored and as served. At most 1 MB. Removed with the post.
    """

    version: Literal[1]
    reactions: Annotated[list[StoredReaction], Field(description='Oldest first.')]


class ReactionsReport(Model):
    """
    What `actors reactions` prints with `--json`. It is not stored.
    """

    items: list[StoredReaction]

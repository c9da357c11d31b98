"""Works out which of a feed's posts 0.2.0 archived, which its records do not say.

Each entry has the time at which it was stored. In doubt a post counts as announced, since a
needless Update does less harm than a correction that never arrives.
"""

from datetime import datetime
from itertools import pairwise

from fedify_netlify.activitypub.actors.feeds.entries import FeedEntry
from fedify_netlify.activitypub.actors.sending.sender import ActorSender
from fedify_netlify.activitypub.actors.stored.home import digest
from fedify_netlify.activitypub.actors.stored.posts import read_post
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import FeedRecord

# A run stored its archive without a pause, and no deploy follows another this soon.
_PAUSE_SECONDS = 10


async def silent_slugs(
    sender: ActorSender, record: FeedRecord, entries: list[FeedEntry]
) -> list[str]:
    oldest = datetime.fromisoformat(given(record.oldest, "0001-01-01T00:00:00Z"))
    stored = [(e, known) for e in entries if (known := record.entries.get(digest(e.id)))]
    # What was stored before the first follower came was sent to none of them.
    sinces = [datetime.fromisoformat(f.since).timestamp() async for _, f in sender.followers.all()]
    until = min(sinces, default=0)
    first = next((known for entry, known in stored if entry.published == oldest), None)
    if first and (post := await read_post(sender.home, first.slug)) and post.revision == 0:
        times = sorted(k.checked for k in record.entries.values() if k.checked >= first.checked)
        pauses = (time for time, later in pairwise(times) if later - time > _PAUSE_SECONDS)
        if first.checked - min(k.checked for k in record.entries.values()) <= _PAUSE_SECONDS:
            until = max(until, next(pauses, times[-1]))
    return [
        known.slug
        for entry, known in stored
        if known.checked <= until or (entry.published and entry.published < oldest)
    ]

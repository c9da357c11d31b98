"""The result of bringing an actor in line with a feed."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FeedChanges:
    """The ids of the posts that one `sync_feed` changed."""

    published: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    archived: list[str] = field(default_factory=list)
    """Stored and served, but sent to nobody."""

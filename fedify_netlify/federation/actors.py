"""Fediverse accounts, which `site.actors` gives."""

from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.errors import (
    ActorKeyError,
    AddressChangedError,
    FeedError,
    NotFoundError,
)
from fedify_netlify.activitypub.actors.feed_changes import FeedChanges
from fedify_netlify.activitypub.actors.followers import Follower

__all__ = [
    "Actor",
    "ActorKeyError",
    "AddressChangedError",
    "FeedChanges",
    "FeedError",
    "Follower",
    "NotFoundError",
]

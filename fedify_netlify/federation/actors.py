"""Fediverse accounts, which `site.actors` gives."""

from fedify_netlify.activitypub.actors.actor import Actor
from fedify_netlify.activitypub.actors.errors import (
    ActorKeyError,
    AddressChangedError,
    FeedError,
    NotFoundError,
)
from fedify_netlify.activitypub.actors.stored.followers import Follower
from fedify_netlify.generated.models.actor_reports import FeedChanges

__all__ = [
    "Actor",
    "ActorKeyError",
    "AddressChangedError",
    "FeedChanges",
    "FeedError",
    "Follower",
    "NotFoundError",
]

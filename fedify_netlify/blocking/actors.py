"""Fediverse accounts, blocking."""

from fedify_netlify.blocking.faces import Face
from fedify_netlify.concurrency.blocking import blocking_form
from fedify_netlify.federation import actors as original

__all__ = ["Actor"]


class Actor(Face[original.Actor]):
    """A fediverse account. Get it from `site.actors`, or from `federation.find_actor`."""

    name: str
    id: str
    handle: str

    publish = blocking_form(original.Actor.publish)
    update = blocking_form(original.Actor.update)
    delete = blocking_form(original.Actor.delete)
    post = blocking_form(original.Actor.post)
    sync_feed = blocking_form(original.Actor.sync_feed)
    reactions = blocking_form(original.Actor.reactions)
    remove_reaction = blocking_form(original.Actor.remove_reaction)
    approve_reaction = blocking_form(original.Actor.approve_reaction)
    notifications = blocking_form(original.Actor.notifications)
    block = blocking_form(original.Actor.block)
    unblock = blocking_form(original.Actor.unblock)
    blocked = blocking_form(original.Actor.blocked)
    follow = blocking_form(original.Actor.follow)
    unfollow = blocking_form(original.Actor.unfollow)
    following = blocking_form(original.Actor.following)
    like = blocking_form(original.Actor.like)
    unlike = blocking_form(original.Actor.unlike)
    boost = blocking_form(original.Actor.boost)
    unboost = blocking_form(original.Actor.unboost)
    move_to = blocking_form(original.Actor.move_to)
    followers = blocking_form(original.Actor.followers)
    follow_requests = blocking_form(original.Actor.follow_requests)
    approve = blocking_form(original.Actor.approve)
    reject = blocking_form(original.Actor.reject)
    import_followers = blocking_form(original.Actor.import_followers)
    announce_profile = blocking_form(original.Actor.announce_profile)
    replace_key = blocking_form(original.Actor.replace_key)

"""A site's actors, their followers and their follow requests."""

from fedify_netlify.config import Site
from fedify_netlify.core.wire import given
from fedify_netlify.federation.actors import Follower
from fedify_netlify.generated.models.actor_reports import ActorStatus


async def list_actors(site: Site) -> list[ActorStatus]:
    """The YAML's actors, with their numbers of followers and of follow requests."""
    return [
        ActorStatus(
            name=name,
            id=site.actors[name].id,
            handle=site.actors[name].handle,
            follows=config.follows,
            followers=len(await list_followers(site, name)),
            follow_requests=len(await list_follow_requests(site, name)),
        )
        for name, config in given(site.config.actors, {}).items()
    ]


async def list_followers(site: Site, actor: str) -> list[Follower]:
    """An actor's followers, newest first."""
    followers = [follower async for follower in site.actors[actor].followers()]
    return sorted(followers, key=lambda follower: follower.since, reverse=True)


async def list_follow_requests(site: Site, actor: str) -> list[Follower]:
    """Those who wait for an actor's approval, oldest first."""
    requests = [request async for request in site.actors[actor].follow_requests()]
    return sorted(requests, key=lambda request: request.since)


async def list_blocks(site: Site, actor: str) -> list[tuple[str, bool]]:
    """Each blocked party, and whether it is the YAML that blocks it."""
    blocks = site.actors[actor]._sender.blocks
    return [(party, party in blocks.listed) for party in await site.actors[actor].blocked()]


async def approve_follow(site: Site, actor: str, follower_id: str) -> None:
    """Accepts a follow request. It signs, so it needs the actor's `key_variable`, if it has one."""
    await site.actors[actor].approve(follower_id)


async def reject_follow(site: Site, actor: str, follower_id: str) -> None:
    """Refuses a follow request, or removes a follower. It signs too."""
    await site.actors[actor].reject(follower_id)

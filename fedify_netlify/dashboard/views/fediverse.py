from typing import Any

from fedify_netlify.dashboard.board import Board, Change, Fields, Notice, Visit
from fedify_netlify.operations import (
    RefusedError,
    approve_follow,
    failing_servers,
    list_actors,
    list_follow_requests,
    list_followers,
    reject_follow,
)


async def show(visit: Visit) -> dict[str, Any]:
    actors, servers = await visit.read(list_actors), await visit.read(failing_servers)
    wanted = visit.query.get("actor")
    actor = next((actor for actor in actors if wanted in (None, actor.name)), None)
    if wanted and actor is None:
        raise RefusedError(f"The YAML declares no actor {wanted!r}.")
    shown = visit.query.get("list", "followers") if actor else "servers"
    rows: list[Any] = servers
    if actor and shown != "servers":
        operation = list_follow_requests if shown == "requests" else list_followers
        rows = await visit.read(operation, actor.name)
    values = {"actors": actors, "actor": actor, "shown": shown, "servers": len(servers)}
    return values | visit.paged(rows)


async def approve(board: Board, form: Fields) -> Change:
    actor, follower = _actor(board, form), form.get("follower", "")

    async def perform() -> Notice:
        await approve_follow(board.site, actor, follower)
        return Notice([f"{follower} now follows {actor}."])

    return Change("Approve", [f"Let {follower} follow {actor}, and tell their server."], perform)


async def reject(board: Board, form: Fields) -> Change:
    actor, follower = _actor(board, form), form.get("follower", "")

    async def perform() -> Notice:
        await reject_follow(board.site, actor, follower)
        return Notice([f"{follower} does not follow {actor}."])

    plan = [f"Refuse {follower} as a follower of {actor}, and tell their server."]
    return Change("Reject", plan, perform)


def _actor(board: Board, form: Fields) -> str:
    if (name := form.get("actor", "")) not in list(board.site.actors):
        raise RefusedError(f"The YAML declares no actor {name!r}.")
    return name

from typing import Any

from fedify_netlify.dashboard.board import Visit
from fedify_netlify.operations import (
    RefusedError,
    failing_servers,
    list_actors,
    list_follow_requests,
    list_followers,
)
from fedify_netlify.operations.actors import list_blocks
from fedify_netlify.operations.conversations import (
    ReceivedItem,
    list_held_replies,
    list_notifications,
    list_posts,
    read_thread,
)

LISTS = {
    "notifications": "Notifications",
    "posts": "Posts",
    "held": "Held replies",
    "followers": "Followers",
    "requests": "Follow requests",
    "blocks": "Blocks",
    "servers": "Failing servers",
}
# Each row of these costs a request or two.
_ROWS = 20


async def show(visit: Visit) -> dict[str, Any]:
    actors, servers = await visit.read(list_actors), await visit.read(failing_servers)
    wanted = visit.query.get("actor")
    actor = next((actor for actor in actors if wanted in (None, actor.name)), None)
    if wanted and actor is None:
        raise RefusedError(f"The YAML declares no actor {wanted!r}.")
    shown = visit.query.get("list", "notifications") if actor else "servers"
    if shown not in LISTS:
        raise ValueError("There is no such list.")
    numbers = {"servers": len(servers)}
    values = {"actors": actors, "actor": actor, "shown": shown, "lists": LISTS, "numbers": numbers}
    if actor:
        numbers |= {"followers": actor.followers, "requests": actor.follow_requests}
    if actor is None or shown == "servers":
        return values | visit.paged(servers)
    if post_id := visit.query.get("post"):
        post, remarks = await visit.read(read_thread, actor.name, post_id)
        remarks = [r for r in remarks if visit.query.get("kind") in (None, _kind_of(r))]
        return values | {"shown": "posts", "post": post} | visit.paged(remarks)
    if shown in ("notifications", "posts"):
        paged: Any = list_posts if shown == "posts" else list_notifications
        rows, numbers[shown] = await visit.read(paged, actor.name, (visit.page - 1) * _ROWS, _ROWS)
        return values | {"rows": rows, "has_more": numbers[shown] > visit.page * _ROWS}
    rows = await visit.read(_WHOLE_LISTS[shown], actor.name)
    numbers[shown] = len(rows)
    return values | visit.paged(rows)


def _kind_of(remark: ReceivedItem) -> str:
    return "held" if remark.is_held else remark.kind


_WHOLE_LISTS: dict[str, Any] = {
    "held": list_held_replies,
    "followers": list_followers,
    "requests": list_follow_requests,
    "blocks": list_blocks,
}

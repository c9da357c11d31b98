from fedify_netlify.activitypub.actors.stored.blocks import Blocklist, party_named
from fedify_netlify.dashboard.board import Board, Change, Form, Notice
from fedify_netlify.federation.actors import Actor
from fedify_netlify.generated.models.actor_records import StoredBlock
from fedify_netlify.operations import (
    RefusedError,
    approve_follow,
    list_follow_requests,
    list_followers,
    reject_follow,
)
from fedify_netlify.operations.actors import list_blocks
from fedify_netlify.operations.conversations import (
    ReceivedItem,
    check_can_sign,
    draft_note,
    read_thread,
)
from fedify_netlify.text.phrases import count

_READERS = {
    "public": "Everyone can read it, and it goes to the followers.",
    "unlisted": "Everyone can read it, and it goes to the followers, unlisted.",
    "followers": "Only the followers, and those it mentions, can read it.",
    "direct": "Only those it mentions can read it.",
}


async def approve(board: Board, form: Form) -> Change:
    actor, follower = _actor(board, form).name, form.get("follower", "")
    if await _follows(board, actor, follower):
        raise RefusedError(f"{follower} follows {actor} already.")

    async def perform() -> Notice:
        await approve_follow(board.site, actor, follower)
        return Notice([f"{follower} now follows {actor}."])

    return Change("Approve", [f"Let {follower} follow {actor}, and tell their server."], perform)


async def reject(board: Board, form: Form) -> Change:
    actor, follower = _actor(board, form).name, form.get("follower", "")

    async def perform() -> Notice:
        await reject_follow(board.site, actor, follower)
        return Notice([f"{follower} does not follow {actor}."])

    if await _follows(board, actor, follower):
        plan = [f"{follower} follows {actor}. Remove this follower, and tell their server."]
        return Change("Remove the follower", plan, perform)
    plan = [f"Refuse the request of {follower} to follow {actor}, and tell their server."]
    return Change("Reject", plan, perform)


async def publish(board: Board, form: Form) -> Change:
    actor, text, parent = _actor(board, form), form.get("text", ""), form.get("parent")
    note, visibility, mentioned = await draft_note(board.site, actor.name, text, parent)

    async def perform() -> Notice:
        await actor.publish(note, visibility=visibility)
        return Notice(["Your answer is on its way." if parent else "Published."])

    plan = [
        f"{f'Answer {parent}' if parent else 'Publish a note'} as {actor.handle}.",
        *[f"It mentions {account}." for account in mentioned],
        _READERS[visibility],
        "",
        *text.splitlines(),
    ]
    return Change("Send the answer" if parent else "Publish", plan, perform)


async def delete_post(board: Board, form: Form) -> Change:
    actor = _actor(board, form)
    post, _ = await read_thread(board.site, actor.name, form.get("post", ""))
    await check_can_sign(board.site, actor.name)

    async def perform() -> Notice:
        await actor.delete(post.id)
        return Notice(["Deleted the post."], then=f"fediverse?list=posts&actor={actor.name}")

    plan = [f"Delete {post.id} with its reactions, and tell all who got it.", "", post.text[:500]]
    return Change("Delete for good", plan, perform)


async def approve_reply(board: Board, form: Form) -> Change:
    actor, post, reply = await _reaction(board, form)
    if not reply.is_held:
        raise RefusedError("That reply is shown already.")

    async def perform() -> Notice:
        if await actor.approve_reaction(post, reply.id):
            return Notice(["The reply is now shown."])
        return Notice(["That reply had gone."], is_good=False)

    # With the whole text, so that an edit since is a new plan.
    plan = [f"Show this reply by {reply.handle or reply.account} under {post}.", "", reply.text]
    return Change("Approve", plan, perform)


async def remove_reaction(board: Board, form: Form) -> Change:
    actor, post, reaction = await _reaction(board, form)

    async def perform() -> Notice:
        if await actor.remove_reaction(post, reaction.id):
            return Notice([f"Removed the {reaction.kind}."])
        return Notice([f"That {reaction.kind} had gone."], is_good=False)

    which = f"{reaction.kind} by {reaction.handle or reaction.account}"
    state = "It is held." if reaction.is_held else "It is shown now."
    plan = [f"Remove this {which} from {post} for good. {state}", "", reaction.text]
    return Change("Remove", plan, perform)


async def block(board: Board, form: Form) -> Change:
    actor, party = _actor(board, form), party_named(form.get("party", ""))
    if party in await actor.blocked():
        raise RefusedError(f"{party} is blocked already.")
    await check_can_sign(board.site, actor.name)
    blocked = Blocklist({party: StoredBlock(listed=False)})
    lost = sum([blocked.has(follower.id, follower.handle) async for follower in actor.followers()])

    async def perform() -> Notice:
        await actor.block(party)
        return Notice([f"Blocked {party}."])

    is_domain = not {"@", "/"} & {*party}
    plan = [
        f"Block {f'every account of {party} and its subdomains' if is_domain else party}.",
        "Their replies, likes, boosts and notifications are removed, and do not come back.",
        *[f"{actor.name} loses {count(lost, 'follower')}."] * bool(lost),
    ]
    return Change("Block", plan, perform)


async def unblock(board: Board, form: Form) -> Change:
    actor, party = _actor(board, form), form.get("party", "")
    blocks = dict(await list_blocks(board.site, actor.name))
    if party not in blocks:
        raise RefusedError(f"{party} is not blocked.")
    if blocks[party]:
        raise RefusedError(f"{party} is under `blocked` in the YAML. Take it out there.")

    async def perform() -> Notice:
        await actor.unblock(party)
        return Notice([f"Unblocked {party}."])

    plan = [f"Unblock {party}. What the block removed does not come back."]
    return Change("Unblock", plan, perform)


def _actor(board: Board, form: Form) -> Actor:
    if (name := form.get("actor", "")) not in list(board.site.actors):
        raise RefusedError(f"The YAML declares no actor {name!r}.")
    return board.site.actors[name]


async def _follows(board: Board, actor: str, account: str) -> bool:
    """False if it has only asked to."""
    await check_can_sign(board.site, actor)
    for is_approved, listed in ((False, list_follow_requests), (True, list_followers)):
        if any(follower.id == account for follower in await listed(board.site, actor)):
            return is_approved
    raise RefusedError(f"{account} neither follows {actor} nor asks to any more.")


async def _reaction(board: Board, form: Form) -> tuple[Actor, str, ReceivedItem]:
    actor = _actor(board, form)
    post, remarks = await read_thread(board.site, actor.name, form.get("post", ""))
    for remark in remarks:
        if remark.id == form.get("id"):
            return actor, post.id, remark
    raise RefusedError("That reaction is gone.")

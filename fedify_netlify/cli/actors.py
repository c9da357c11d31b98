import argparse
import asyncio
import json
from typing import TYPE_CHECKING, Any

from fedify_netlify.cli.options import add_config, add_json, choose, wrong_call
from fedify_netlify.text.printing import printable

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.federation.actors import Actor

Row = dict[str, Any]

# Each has its arguments, and what it does.
_LISTS = {
    "list": ("", "show each actor's handle and numbers"),
    "posts": ("", "list the public posts, newest first"),
    "reactions": ("POST", "list a post's likes, boosts and replies, with those that are held"),
    "notifications": ("", "list replies, mentions, direct messages, follows and reports"),
    "followers": ("", "list the followers"),
    "requests": ("", "list those who have asked to follow"),
    "following": ("", "list the accounts that the actor follows"),
    "blocked": ("", "list the blocked domains and accounts"),
}
# Those that are a method of Actor by the same name.
_METHODS = {
    "delete": ("POST", "delete a post"),
    "approve-reaction": ("POST ID", "show a reply that is held"),
    "remove-reaction": ("POST ID", "stop showing a reply, like or boost"),
    "approve": ("ACCOUNT", "accept a follow request"),
    "reject": ("ACCOUNT", "refuse a follow request, or remove a follower"),
    "block": ("PARTY", "block an account or a domain, and remove what it has left"),
    "unblock": ("PARTY", "end a block"),
    "follow": ("ACCOUNT", "follow an account"),
    "unfollow": ("ACCOUNT", "stop following an account"),
    "like": ("URL", "like a post"),
    "unlike": ("URL", "take a like back"),
    "boost": ("URL", "boost a post"),
    "unboost": ("URL", "take a boost back"),
    "announce-profile": ("", "send the profile to the followers' servers"),
    "move-to": ("ACCOUNT", "send the followers on to another account, for good"),
}
_POSTING = {
    "publish": ("TEXT", "publish a note"),
    "reply": ("URL TEXT", "answer a post, as visibly as it was written"),
}
_ARGUMENTS = {
    "POST": "the id or slug of one of the actor's posts",
    "ID": "the reaction's id",
    "ACCOUNT": "a handle such as @alice@example.com, or an id",
    "PARTY": "a domain, a handle or an id",
    "URL": "the address of a post",
    "TEXT": "plain text",
}
_ACTIONS = _LISTS | _POSTING | _METHODS


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, (arguments, summary) in _ACTIONS.items():
        action = actions.add_parser(name, help=summary)
        for argument in arguments.split():
            action.add_argument(argument.lower(), metavar=argument, help=_ARGUMENTS[argument])
        if name in _POSTING:
            choices = ("public", "unlisted", "followers", "direct")
            action.add_argument("--visibility", choices=choices, help="who may read it")
        if name == "move-to":
            action.add_argument("--yes", action="store_true", help="confirm it")
        if name != "list":
            action.add_argument("--actor", help="needed if the YAML has several")
        add_config(action)
        add_json(action)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load

    if args.action == "move-to" and not args.yes:
        wrong_call("the followers leave for good. Add --yes to move them.")
    return asyncio.run(_run(load(args.config), args))


async def _run(site: "Site", args: argparse.Namespace) -> int:
    from dataclasses import asdict

    from fedify_netlify.operations import list_actors

    async with site:
        if args.action == "list":
            return _show([asdict(status) for status in await list_actors(site)], args)
        actor = site.actors[choose("actor", args.actor, site.actors)]
        if "post" in args and "://" not in args.post:
            args.post = await actor._post_id(args.post)
        if args.action in _LISTS:
            return _show(await _listed(actor, args), args)
        try:
            result = await (_post if args.action in _POSTING else _call)(actor, args)
        except ValueError as error:
            wrong_call(printable(error))
    print(json.dumps(result, indent=2) if args.json else result.get("id") or _said(result["done"]))
    return 0 if result["done"] else 1


async def _post(actor: "Actor", args: argparse.Namespace) -> Row:
    from fedify_netlify.activitypub.actors.documents import paragraphs

    if not args.text.strip():
        raise ValueError("the text is empty.")
    post = {"content": paragraphs(args.text)}
    if args.action == "reply":
        post["inReplyTo"] = await actor._parent_id(args.url)
    return {"done": True, "id": (await actor.publish(post, visibility=args.visibility))["id"]}


async def _call(actor: "Actor", args: argparse.Namespace) -> Row:
    if args.action in ("approve", "reject"):
        handle = f"@{args.account.removeprefix('@')}".lower()
        accounts = [f for kind in (actor.follow_requests, actor.followers) async for f in kind()]
        ids = [f.id for f in accounts if (f.handle or "").lower() == handle]
        if ids[1:]:
            raise ValueError(f"several accounts claim that handle. Give one of: {' '.join(ids)}")
        args.account = ids[0] if ids else args.account
    values = [getattr(args, name.lower()) for name in _METHODS[args.action][0].split()]
    return {"done": await getattr(actor, args.action.replace("-", "_"))(*values) is not False}


async def _listed(actor: "Actor", args: argparse.Namespace) -> list[Row]:
    match args.action:
        case "posts":
            outbox = actor._publisher.outbox
            return await outbox.posts_at(await outbox.places())
        case "reactions":
            return [*await actor.reactions(args.post), *await actor.reactions(args.post, held=True)]
        case "notifications":
            return [notification async for notification in actor.notifications()]
        case "blocked":
            return [{"id": party} for party in await actor.blocked()]
    accounts = getattr(actor, "follow_requests" if args.action == "requests" else args.action)
    return [
        {"id": f.id, "handle": f.handle, "since": f.since.isoformat()} async for f in accounts()
    ]


def _show(rows: list[Row], args: argparse.Namespace) -> int:
    if args.json:
        print(json.dumps({"items": rows}, indent=2))
    else:
        print("\n".join(map(_described, rows)) or "There are none.")
    return 0


def _described(row: Row) -> str:
    from fedify_netlify.activitypub.sanitizing import words_of

    if "follow_requests" in row:
        return "{handle}: {followers:,} followers, {follow_requests:,} requests".format(**row)
    time = row.get("received") or row.get("published") or row.get("since")
    heading = [time, row.get("held") and "held", row.get("kind"), row.get("handle"), row["id"]]
    lines = ["  ".join(filter(None, heading))]
    if "kind" in row and "post" in row:
        lines.append(f"  about {row['post']}")
    text = words_of(row.get("content", "").replace("</summary>", ": "))
    if text := text if "kind" in row else row.get("name") or text[:80]:
        lines.append(f"  {text}")
    return "\n".join(map(printable, lines))


def _said(is_done: bool) -> str:
    return "Done." if is_done else "There is none such, so nothing was changed."

import argparse
import asyncio
from typing import TYPE_CHECKING, Any

from fedify_netlify.cli.options import add_config, add_json, choose, wrong_call
from fedify_netlify.cli.terminal import print_report
from fedify_netlify.text.printing import printable

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.federation.actors import Actor
    from fedify_netlify.generated.base import Model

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
    "TEXT": "plain text, which may have links, #hashtags and @user@host mentions",
    "DOMAIN": "the site's new address, such as blog.example",
}
_OTHERS = {
    "sync-feed": ("", "follow the actor's feed now, as after a deploy"),
    "change-domain": ("DOMAIN", "move all actors to the site's new domain"),
}
_ACTIONS = _LISTS | _POSTING | _METHODS | _OTHERS


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, (arguments, summary) in _ACTIONS.items():
        action = actions.add_parser(name, help=summary)
        for argument in arguments.split():
            action.add_argument(argument.lower(), metavar=argument, help=_ARGUMENTS[argument])
        if name in _POSTING:
            choices = ("public", "unlisted", "followers", "direct")
            action.add_argument("--visibility", choices=choices, help="who may read it")
        if name in ("move-to", "change-domain"):
            action.add_argument("--yes", action="store_true", help="confirm it")
        if name == "change-domain":
            action.add_argument(
                "--old-is-gone", action="store_true", help="go on though the old address is lost"
            )
        elif name != "list":
            action.add_argument("--actor", help="needed if the YAML has several")
        add_config(action)
        add_json(action)


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load

    if args.action == "move-to" and not args.yes:
        wrong_call("the followers leave for good. Add --yes to move them.")
    return asyncio.run(_run(load(args.config), args))


async def _run(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.generated.models.actor_reports import ActionReport
    from fedify_netlify.operations import list_actors

    async with site:
        if args.action == "list":
            return _show([status.to_wire() for status in await list_actors(site)], args)
        if args.action == "change-domain":
            return await _change_domain(site, args)
        actor = site.actors[choose("actor", args.actor, site.actors)]
        if args.action == "sync-feed":
            return await _sync_feed(actor, args)
        if "post" in args and "://" not in args.post:
            args.post = await actor._post_id(args.post)
        if args.action in _LISTS:
            return _show(await _listed(actor, args), args)
        try:
            result = await (_post if args.action in _POSTING else _call)(actor, args)
        except ValueError as error:
            wrong_call(printable(error))
    if args.json:
        print_report(ActionReport.from_wire(result), indent=2)
    else:
        print(result.get("id") or _said(result["done"]))
    return 0 if result["done"] else 1


async def _sync_feed(actor: "Actor", args: argparse.Namespace) -> int:
    from fedify_netlify.core.wire import given

    if (feed := given(actor._profile.feed, None)) is None:
        wrong_call(f"the actor {actor.name!r} has no `feed` in the YAML.")
    changes = await actor.sync_feed(feed)
    if args.json:
        print_report(changes, indent=2)
    else:
        lines = [f"{change} {post_id}" for change, ids in changes for post_id in ids]
        print("\n".join(lines) or "Nothing is new.")
    return 0


async def _change_domain(site: "Site", args: argparse.Namespace) -> int:
    from fedify_netlify.activitypub.actors.domain_change import DomainChange
    from fedify_netlify.config.actors import UPDATE_TASK
    from fedify_netlify.config.fediverse import actors_federation
    from fedify_netlify.text.phrases import count

    choose("actor", next(iter(site.actors), None), site.actors)
    federation = actors_federation(site)
    try:
        change = await DomainChange.to(federation._directory, args.domain)
    except ValueError as error:
        wrong_call(printable(error))
    report = await change.run(confirmed=args.yes, old_is_gone=args.old_is_gone)
    if report.done and UPDATE_TASK in federation._tasks.by_name:
        # The deploy at the new address could not follow its feed.
        await federation.enqueue_task(UPDATE_TASK, ordering_key=UPDATE_TASK)
    if args.json:
        print_report(report, indent=2)
        return 0
    for move in report.moves:
        print(f"{move.old} becomes {move.new}, with {count(move.followers, 'follower')}")
    print(f"Posts keep their ids and replies. Keep {report.old} working, which serves them.")
    print(
        "The followers' servers are being told. Repeat this if some do not follow."
        if report.done
        else "Nothing was changed. Add --yes to move."
    )
    return 0


async def _post(actor: "Actor", args: argparse.Namespace) -> Row:
    from fedify_netlify.activitypub.actors.sending.typed_notes import typed_note

    if not args.text.strip():
        raise ValueError("the text is empty.")
    post = typed_note(args.text)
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
    from fedify_netlify.generated.models import actor_records as records
    from fedify_netlify.generated.models import actor_reports as reports

    models: dict[str, type[Model]] = {
        "list": reports.ActorsReport,
        "posts": reports.PostsReport,
        "reactions": records.ReactionsReport,
        "notifications": records.NotificationsReport,
        "blocked": reports.BlockedReport,
    }
    if args.json:
        model = models.get(args.action, reports.AccountsReport)
        print_report(model.from_wire({"items": rows}), indent=2)
    else:
        print("\n".join(map(_described, rows)) or "There are none.")
    return 0


def _described(row: Row) -> str:
    from fedify_netlify.activitypub.actors.sending.notes import plain_text

    if "follow_requests" in row:
        return "{handle}: {followers:,} followers, {follow_requests:,} requests".format(**row)
    time = row.get("received") or row.get("published") or row.get("since")
    heading = [time, row.get("held") and "held", row.get("kind"), row.get("handle"), row["id"]]
    lines = ["  ".join(filter(None, heading))]
    if "kind" in row and "post" in row:
        lines.append(f"  about {row['post']}")
    text = plain_text(row)
    if text := text if "kind" in row else row.get("name") or text[:80]:
        lines.append(f"  {text}")
    return "\n".join(map(printable, lines))


def _said(is_done: bool) -> str:
    return "Done." if is_done else "There is none such, so nothing was changed."

"""The one shape that listeners read, reactions to our posts, and remote HTML."""

import json

import pytest

from fedify_netlify.activitypub.shape import PUBLIC
from fedify_netlify.federation import Reaction, sanitize_html
from tests.support.federation import SITE, list_federation
from tests.support.inbox import BOB, HOME, sent

POST = f"{SITE}/ap/posts/hello"
NOTE = f"{HOME}/notes/1"
EVE = "https://other.example/eve"


async def hear(activity, read=lambda ctx, activity: ctx.reaction):
    federation, heard = list_federation(), []
    federation.on("Activity")(lambda ctx, activity: heard.append(read(ctx, activity)))
    message = {"type": "inbox", "baseUrl": SITE, "activity": activity}
    await federation.process_queued_task(None, message)
    return heard[0]


def reply(kind="Create", **members):
    note = {"id": NOTE, "type": "Note", "attributedTo": BOB, "inReplyTo": POST, "content": "Hi"}
    return sent(kind, object=note | members)


@pytest.mark.fault("F1")
@pytest.mark.parametrize(
    "public", [PUBLIC, "as:Public", "Public", [PUBLIC], ["as:Public"]], ids=str
)
async def test_every_spelling_is_read_as_one(public):
    note = {"@id": NOTE, "@type": ["as:Note"], "as:sensitive": True, "tag": {"type": "as:Hashtag"}}
    activity = sent("Create", to=public, cc=None, object=[note], other={"x": "as:Public"})
    heard, raw = await hear(activity, lambda ctx, activity: (activity, ctx.raw_activity))
    note = {"id": NOTE, "type": "Note", "sensitive": True, "tag": [{"type": "Hashtag"}]}
    expected = sent("Create", to=[PUBLIC], cc=[], object=note, other={"x": "as:Public"})
    assert json.loads(json.dumps(heard)) == expected
    assert raw == activity


@pytest.mark.parametrize(
    ("kind", "name"), [("Like", "like"), ("EmojiReact", "like"), ("Announce", "boost")]
)
async def test_a_like_or_boost_and_its_undo(kind, name):
    activity = sent(kind, object={"id": POST}, cc="as:Public")
    assert await hear(activity) == Reaction(name, POST, BOB, activity["id"], public=True)
    undone = Reaction(name, POST, BOB, activity["id"], undone=True, public=True)
    assert await hear(sent("Undo", object=activity)) == undone


@pytest.mark.parametrize("kind", ["Create", "Update"])
async def test_a_reply_is_safe_to_show(kind):
    activity = reply(
        kind, content="<p onclick=x>Hi<script>x</script>", url="javascript:x", to=PUBLIC
    )
    expected = Reaction("reply", POST, BOB, NOTE, public=True, content="<p>Hi</p>", url=NOTE)
    assert await hear(activity) == expected


async def test_a_private_reply_is_not_public_whatever_its_activity_says():
    assert (await hear(reply(to=[SITE]) | {"to": PUBLIC})).public is False


@pytest.mark.parametrize(
    "activity",
    [
        sent("Like", object=f"{SITE}.other.example/post"),
        sent("Like"),
        sent("Follow", object=POST),
        sent("Create", object=NOTE),
        sent("Undo", object=sent("Like", EVE, object=POST)),
        sent("Undo", object=sent("Like", f"{HOME}/carol", object=POST)),
        reply(inReplyTo=EVE),
        reply(inReplyTo=[{}, 1]),
        reply(attributedTo=f"{HOME}/carol"),
        reply(id=f"{EVE}/1"),
    ],
    ids=range(10),
)
async def test_what_is_no_reaction_of_its_actor_to_our_post(activity):
    assert await hear(activity) is None


@pytest.mark.parametrize(
    ("html", "safe"),
    [
        (None, ""),
        ("a < b \ud800", "a &lt; b \ufffd"),
        ('<img src=x onerror=x><style>p{}</style><b id="a" style="color:red">x', "<b>x</b>"),
        ('<span class="invisible banner">x</span>', '<span class="invisible">x</span>'),
        ('<a href=" javascript:x">x</a>', '<a rel="REL">x</a>'),
        ('<a href="/admin">x</a>', '<a rel="REL">x</a>'),
        ('<a href="https://a.example/">x</a>', '<a href="https://a.example/" rel="REL">x</a>'),
    ],
    ids=range(7),
)
def test_sanitising(html, safe):
    assert sanitize_html(html) == safe.replace("REL", "nofollow noopener noreferrer ugc")


def test_html_that_is_made_to_be_costly_is_cut_or_reduced_to_text():
    assert sanitize_html("<div>x" * 1000) == sanitize_html("<div>x" * 60_000) == "x" * 1000
    assert sanitize_html("x" * 100_000) == "x" * 65_536
    assert sanitize_html(f'<p><a href="https://a.example/{"a" * 999}">' + "<p>x" * 99) == "x" * 99

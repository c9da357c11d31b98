import asyncio
import json
import re
import shutil
from datetime import timedelta
from html import escape

import pytest

from fedify_netlify import load, operations
from fedify_netlify.activitypub.actors.feeds import sync as feed_sync
from fedify_netlify.activitypub.actors.feeds.entries import FeedEntry
from fedify_netlify.activitypub.actors.feeds.reading import read_feed
from fedify_netlify.activitypub.actors.recalling import recalled
from fedify_netlify.activitypub.actors.sending.publishing import Publisher
from fedify_netlify.activitypub.actors.stored import keys
from fedify_netlify.activitypub.actors.stored.home import digest
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.federation import generate_key_pair
from fedify_netlify.federation.actors import FeedChanges, FeedError
from fedify_netlify.testing import LocalPlatform
from tests.support.internals import directory_of

URL = "https://blog.test/feed"


def rss(posts):
    items = "".join(
        f"<item><title>{escape(title)}</title><link>/posts/p{day}/</link>"
        f"<pubDate>{day:02} Jan 2026 09:00:00 GMT</pubDate>"
        f"<description>{escape(html)}</description></item>"
        for day, title, html in posts
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel>{items}</channel></rss>'


def atom(posts):
    entries = "".join(
        f'<entry><id>tag:{day}</id><title>{escape(title)}</title><link href="/posts/p{day}/"/>'
        f"<published>2026-01-{day:02}T10:00:00+01:00</published>"
        f'<content type="html">{escape(html)}</content></entry>'
        for day, title, html in posts
    )
    return f'<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom">{entries}</feed>'


def json_feed(posts):
    items = [
        {"id": day, "title": title, "url": f"/posts/p{day}/", "content_html": html}
        | {"date_published": f"2026-01-{day:02}T09:00:00Z"}
        for day, title, html in posts
    ]
    feed = {"version": "https://jsonfeed.org/version/1.1", "items": items}
    return json.dumps(feed, ensure_ascii=False)


@pytest.fixture
async def s(start, project):
    stage = await start(reactions=True)
    await stage.followed_by(stage.alice)

    async def deploy(days, *, listed=None, form=rss, edited=()):
        shutil.rmtree(project.root / "public/posts", ignore_errors=True)
        for day in days:
            project.write(f"public/posts/p{day}/index.html", "page")
        posts = [(d, f"Day {d}", "Edited" if d in edited else "Text") for d in listed or days]
        project.write("public/feed.xml", form(posts[::-1]))
        return await stage.blog.sync_feed("/feed.xml")

    async def told():
        return [(a["type"], a["object"]["id"].rpartition("/")[2]) for a in await stage.arrived()]

    stage.deploy, stage.told = deploy, told
    return stage


@pytest.mark.parametrize("form", [rss, atom, json_feed])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"\r\n  {text}\r\n".encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(
            "Café ", "Café\\n\\t" if text[0] == "{" else "Café\r\n\t"
        ).encode(),
        lambda text: text.replace("Café", "Café\\u0000" if text[0] == "{" else "Café\0").encode(),
    ],
)
def test_every_format_gives_the_same_post(form, save):
    [entry] = read_feed(save(form([(5, "Café & 안녕", '<p><img src="/a.png">Hi</p>')])), URL)
    post = entry.as_post()
    assert 'src="https://blog.test/a.png"' in post.pop("content")
    picture = {"type": "Image", "url": "https://blog.test/a.png", "mediaType": "image/png"}
    assert (post.pop("attachment"), post.pop("summary")) == ([picture], "<p>Hi</p>")
    assert post == {"type": "Article", "name": "Café & 안녕", "url": "https://blog.test/posts/p5/"}
    assert entry.published.isoformat() == "2026-01-05T09:00:00+00:00"


async def test_the_archive_is_not_announced_but_changes_are(s):
    first = await s.deploy([1, 2])
    assert first == FeedChanges(archived=[f"{s.url}/ap/posts/p{day}" for day in (1, 2)])
    assert s.get("/ap/posts/p1").json()["published"] == "2026-01-01T09:00:00Z"
    assert await s.deploy([1, 2]) == FeedChanges()
    assert await s.told() == []

    await s.deploy([2, 3, 4], edited=[2])
    assert await s.told() == [("Create", "p3"), ("Create", "p4"), ("Delete", "p1")]
    assert s.get("/ap/posts/p2").json()["content"] == "Edited"
    await s.deploy([2, 3, 4], edited=[2, 3])
    assert await s.told() == [("Update", "p3")]


async def test_the_first_post_of_a_new_blog_is_announced(s):
    await s.deploy([])
    await s.deploy([1])
    assert await s.told() == [("Create", "p1")]


async def test_a_feed_of_only_the_latest_posts(s):
    await s.deploy([1, 2, 3], listed=[2, 3])
    await s.deploy([1, 2, 3, 4], listed=[3, 4])
    assert await s.told() == [("Create", "p4")]
    await s.deploy([1, 3, 4])
    assert await s.told() == [("Delete", "p2")]


async def test_another_generator_or_a_deletion_by_hand_announces_nothing(s):
    await s.deploy([1, 2])
    assert await s.deploy([1, 2], form=atom) == FeedChanges()
    await s.blog.delete(f"{s.url}/ap/posts/p1")
    await s.deploy([1, 2], form=atom, edited=[1])
    assert await s.told() == [("Delete", "p1")]


async def test_a_flood_of_entries_announces_only_the_newest(s, monkeypatch):
    monkeypatch.setattr(feed_sync, "MAX_ANNOUNCED", 2)
    await s.deploy([1])
    assert len((await s.deploy([1, 2, 3, 4, 5])).archived) == 2
    assert await s.told() == [("Create", "p4"), ("Create", "p5")]


async def test_a_first_run_that_was_cut_short_still_announces_no_archive(s, monkeypatch):
    publish = Publisher.publish

    async def fail_at_the_second(self, post, *, slug, **options):
        if slug == "p2":
            raise OSError("the store is away")
        return await publish(self, post, slug=slug, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", fail_at_the_second)
        with pytest.raises(OSError, match="away"):
            await s.deploy([1, 2, 3])
    await s.deploy([1, 2, 3, 4])
    assert await s.told() == [("Create", "p4")]
    assert len(await s.stored("posts")) == 4


async def test_an_empty_or_broken_feed_deletes_nothing(s, project):
    await s.deploy([1, 2])
    before = await s.stored("posts")
    assert await s.deploy([]) == FeedChanges()
    whole = rss([(3, "New", "Text"), (4, "Cut", "Text")])
    for text, words in [
        ("", "no Atom, RSS or JSON feed"),
        ("<!doctype html><title>Oops</title>", "no Atom, RSS or JSON feed"),
        ("netlify.toml", "no Atom, RSS or JSON feed"),
        (whole[:-40], "not well-formed"),
        ('{"items": [', "is not JSON"),
        ('{"posts": []}', "no JSON Feed"),
        (json_feed([(3, "New", "Text")]).replace("2026-01-03", "Jan 3"), "not RFC 3339"),
        (rss([]).replace("<channel>", "<channel><item><title>A</title></item>"), "neither an id"),
    ]:
        project.write("public/feed.xml", text)
        with pytest.raises(FeedError, match=words):
            await s.blog.sync_feed("/feed.xml")
    with pytest.raises(FeedError, match="answered 404"):
        await s.blog.sync_feed("/fede.xml")
    assert await s.stored("posts") == before
    assert await s.told() == []


@pytest.mark.fault("F13")
@pytest.mark.parametrize("date", ["<pubDate>01 Jan 0001 00:00:00 +0000</pubDate>", ""])
async def test_a_new_undated_page_is_not_announced(s, date):
    await s.deploy([1])
    dated = "<pubDate>02 Jan 2026 09:00:00 GMT</pubDate>"
    changes = await s.deploy([1, 2], form=lambda posts: rss(posts).replace(dated, date))
    assert (len(changes.archived), await s.told()) == (1, [])


async def test_a_feed_with_no_dates_at_all_announces(s):
    for days in ([1], [1, 2]):
        await s.deploy(days, form=lambda posts: re.sub("<pubDate>.*?</pubDate>", "", rss(posts)))
    assert await s.told() == [("Create", "p2")]


@pytest.mark.parametrize("date", ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-05:00"])
def test_a_date_at_the_end_of_the_calendar_is_no_date(date):
    feed = json_feed([(1, "Hi", "Text")]).replace("2026-01-01T09:00:00Z", date)
    assert [entry.published for entry in read_feed(feed.encode(), URL)] == [None]


def test_half_an_emoji_is_left_out():
    feed = json_feed([(1, "Hi~", "Text~")]).replace("~", r"\ud83d")
    assert [(e.title, e.content) for e in read_feed(feed.encode(), URL)] == [("Hi", "Text")]
    for reference in ("&#xD83D;", "&#99999999999;"):
        [entry] = read_feed(rss([(1, "Hi", "Text~")]).replace("~", reference).encode(), URL)
        assert entry.as_post()["content"] == "Text"


@pytest.mark.fault("F8")
@pytest.mark.parametrize("form", [rss, atom, json_feed])
def test_links_are_relative_to_the_posts_own_page(form):
    html = '<img src="pic.png" alt="Tea"><a href="#fn:1">1</a>'
    post = read_feed(form([(1, "One", html)]).encode(), URL)[0].as_post()
    assert 'href="https://blog.test/posts/p1/#fn:1"' in post["content"]
    assert [(a["url"], a["name"]) for a in post["attachment"]] == [
        ("https://blog.test/posts/p1/pic.png", "Tea")
    ]


@pytest.mark.fault("F12")
@pytest.mark.parametrize(
    ("written", "title"),
    [
        ("a\x0bb", "a b"),
        ("a&#11;b", "a b"),
        ("It&rsquo;s", "It\u2019s"),
        ("R&D &unknown;", "R&D &unknown;"),
        ("Why &lt;/div&gt; matters", "Why </div> matters"),
        ("<![CDATA[A <script> & </div> tale]]>", "A <script> & </div> tale"),
        ("Why </div> matters", None),
    ],
)
def test_one_entry_does_not_spoil_the_others(written, title):
    feed = rss([(1, "~", "Text"), (2, "Two", "Text")]).replace("~", written)
    assert [entry.title for entry in read_feed(feed.encode(), URL)] == [
        *filter(None, [title]),
        "Two",
    ]


@pytest.mark.fault("F19")
async def test_a_long_post_fits_64_kb(s):
    await s.deploy([1])
    long = "<p>" + "긴 글 " * 8000
    feed = rss([(2, "Long", long)]).replace("<channel>", "<channel><language>ko</language>")
    await s.deploy([1, 2], form=lambda _: feed)
    [create] = await s.arrived()
    assert len(json.dumps(create, ensure_ascii=False).encode()) < 64_000
    assert create["object"]["contentMap"]["ko"].endswith(f"{s.url}/posts/p2/</a></p>")


async def replies(s, slug):
    await s.drain()
    return [reply["content"] for reply in s.get(f"/ap/reactions/{slug}").json()["reactions"]]


@pytest.mark.fault("F9")
@pytest.mark.parametrize("path", ["/posts/p2", "/posts/P2/", "/posts/p2.html", "/blog/new/"])
async def test_a_post_whose_address_changes_stays_the_same(s, project, path):
    await s.deploy([1]), await s.deploy([1, 2])
    s.alice.reply(f"{s.url}/ap/posts/p2", "Hello")
    await s.told()
    if "new" in path:
        alias = f'<meta http-equiv="refresh" content="0; url={s.url}{path}">'
        project.write("public/posts/p2/index.html", alias)
    project.write("public/feed.xml", project.read("public/feed.xml").replace("/posts/p2/", path))
    await s.blog.sync_feed("/feed.xml")
    assert await s.told() == [("Update", "p2")]
    slug = path.strip("/").removeprefix("posts/")
    assert await replies(s, slug) == ["Hello"]
    found = s.http.get(f"/ap/posts/{slug}", follow_redirects=True).json()
    assert (found["id"], found["url"]) == (f"{s.url}/ap/posts/p2", s.url + path)


@pytest.mark.fault("F9")
async def test_a_draft_comes_back_with_its_replies_for_30_days(s):
    await s.deploy([1]), await s.deploy([1, 2])
    s.alice.reply(f"{s.url}/ap/posts/p2", "Hello")
    await s.told()
    await s.deploy([1])
    assert await s.told() == [("Delete", "p2")]
    assert (s.get("/ap/posts/p2").status_code, s.get("/ap/reactions/p2").status_code) == (410, 404)
    await s.deploy([1, 2])
    assert await replies(s, "p2") == ["Hello"]
    await s.deploy([1])
    assert await s.told() == [("Create", "p2"), ("Delete", "p2")]

    s.platform.clock.advance(timedelta(days=31))
    await s.deploy([1])
    assert await s.stored("reactions") == await s.stored("threads") == []
    await s.deploy([1, 2])
    assert (await s.told(), await replies(s, "p2")) == ([("Create", "p2-2")], [])


@pytest.mark.fault("F9")
@pytest.mark.parametrize("edited", [[], [2]], ids=["as it was", "edited"])
async def test_a_draft_of_under_a_day_is_hidden_and_never_deleted(s, edited):
    await s.deploy([1]), await s.deploy([1, 2])
    chart = {"type": "Image", "url": f"{s.url}/chart.png"}
    post = await s.blog.update(f"{s.url}/ap/posts/p2", {"attachment": [chart]})
    s.alice.reply(post, "Hello")
    await s.told()

    assert (await s.deploy([1])).deleted == [post["id"]]
    await s.blog.publish({"content": "Not held up"}, slug="next")
    await s.platform.drain(within="23h")
    assert [activity["type"] for activity in s.remote.received] == ["Create"]
    assert (s.get(post["id"]).status_code, await s.blog.post(post["id"])) == (404, None)
    assert s.get(f"{s.blog.id}/outbox").json()["totalItems"] == 2

    await s.deploy([1, 2], edited=edited)
    assert await s.told() == [("Create", "next"), *[("Update", "p2")] * len(edited)]
    assert s.get(post["id"]).json()["attachment"] == [chart]
    assert await replies(s, "p2") == ["Hello"]


@pytest.mark.fault("F9")
async def test_each_absence_has_a_day_of_its_own_unless_the_owner_deletes(s):
    await s.deploy([1]), await s.deploy([1, 2, 3])
    await s.told()
    await s.deploy([1])
    await s.blog.delete(f"{s.url}/ap/posts/p3")
    await s.platform.drain(within="20h")
    assert [a["object"]["id"] for a in s.remote.received] == [f"{s.url}/ap/posts/p3"]
    await s.deploy([1, 2, 3]), await s.deploy([1])
    await s.platform.drain(within="20h")
    assert len(s.remote.received) == 1
    assert await s.told() == [("Delete", "p3"), ("Delete", "p2")]


async def test_a_create_that_is_still_retried_does_not_follow_its_delete(s):
    await s.deploy([1]), await s.deploy([1, 2])
    [create] = await s.arrived()
    await s.deploy([1])
    await s.drain()
    inboxes = {f"{s.alice.id}/inbox": [s.alice.id]}
    assert await recalled(directory_of(s.app.federation), create, inboxes) == {*inboxes}


@pytest.mark.parametrize("follows_first", [True, False])
async def test_an_edit_of_what_0_2_0_archived_is_sent_to_nobody(s, follows_first):
    if not follows_first:
        await s.blog.reject(s.alice.id)
    await s.deploy([1, 2])
    s.platform.clock.advance(timedelta(minutes=2))
    s.alice.follow("blog")
    await s.drain()
    s.platform.clock.advance(timedelta(minutes=2))
    # The first entry has left the short feed, and with it the time of the first run.
    listed = [1, 2, 3] if follows_first else [2, 3]
    await s.deploy([1, 2, 3], listed=listed)
    await s.arrived()
    for entry in (*await s.stored("posts"), *await s.stored("feeds")):
        for member in ("fromFeed", "quiet", "silent"):
            entry.value.pop(member, None)
        await s.kv.set(entry.key, entry.value)

    await s.deploy([1, 2, 3], listed=listed)
    await s.deploy([1, 2, 3], listed=listed, edited=[2, 3])
    assert await s.told() == [("Update", "p3")]
    assert s.get("/ap/posts/p2").json()["content"] == "Edited"
    await s.deploy([1, 2, 3], listed=listed)
    assert await s.told() == [("Update", "p3")]


async def test_a_broken_feed_does_not_hold_up_the_deploy_that_mends_it(start, project):
    s = await start(feed="/feed.xml")
    await operations.fire_trigger(s.site, "deploy-succeeded", {})
    await s.platform.drain(within="1h")
    assert ["answered 404" in str(letter) for letter in s.platform.dead_letters] == [True]
    project.write("public/feed.xml", rss([(1, "One", "Text")]))
    await operations.fire_trigger(s.site, "deploy-succeeded", {})
    await s.platform.settle()
    assert s.get("/ap/posts/p1").status_code == 200


@pytest.mark.fault("F13")
async def test_a_theme_change_is_silent_and_what_was_added_by_hand_stays(s):
    days = list(range(1, 31))
    await s.deploy(days)
    assert len((await s.deploy(days, edited=days)).updated) == 30
    assert await s.told() == []
    chart = {"type": "Image", "url": f"{s.url}/chart.png"}
    await s.blog.update(f"{s.url}/ap/posts/p1", {"attachment": [chart], "name": "Mine"})
    await s.deploy([1], form=lambda _: rss([(1, "Day 1", '<img src="/a.png">')]))
    post = s.get("/ap/posts/p1").json()
    assert [a["url"] for a in post["attachment"]] == [f"{s.url}/a.png", chart["url"]]
    assert (post["name"], "summary" in post) == ("Mine", False)


async def test_a_feed_of_links_tells_hosts_apart(s):
    def links(*hosts):
        feed = rss([(day, host, "Text") for day, host in hosts])
        for day, host in hosts:
            feed = feed.replace(f"/posts/p{day}/", f"https://{host}/about")
        return lambda _: feed

    for host in ("a.test", "b.test", "c.test"):
        s.platform.remote_server(host).go_down(status=200)
    await s.deploy([1], form=links((1, "a.test"), (2, "b.test")))
    changes = await s.deploy([1], form=links((2, "b.test"), (3, "c.test")))
    assert (len(changes.published), changes.updated) == (1, [])


async def test_a_post_from_before_pictures_and_summaries_is_brought_up_to_date_silently(s):
    await s.deploy([1]), await s.deploy([1, 2, 3])
    await s.told()
    for entry in await s.stored("posts"):
        del entry.value["fromFeed"], entry.value["object"]["summary"]
        await s.kv.set(entry.key, entry.value)
    [feed] = await s.stored("feeds")
    for known in feed.value["entries"].values():
        known["digest"] = "by other rules"
    await s.kv.set(feed.key, feed.value)
    await s.deploy([1, 2, 3], edited=[3])
    assert await s.told() == [("Update", "p3")]
    assert s.get("/ap/posts/p2").json()["summary"] == "<p>Text</p>"


async def test_an_edit_by_hand_from_before_fingerprints_stays(s, project):
    await s.deploy([1])
    await s.blog.update(f"{s.url}/ap/posts/p1", {"content": "Corrected"})
    await s.told()
    [post], [feed] = await s.stored("posts"), await s.stored("feeds")
    del post.value["fromFeed"]
    [known] = feed.value["entries"].values()
    then = {"type": "Article", "name": "Day 1", "content": "Text", "url": f"{s.url}/posts/p1/"}
    known["digest"] = digest(stringify(then))
    await s.kv.set(post.key, post.value), await s.kv.set(feed.key, feed.value)
    await s.deploy([1])
    assert (await s.told(), s.get("/ap/posts/p1").json()["content"]) == ([], "Corrected")


async def test_a_wider_choice_of_entries_announces_no_old_post(s, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(s.profile, "only", ["/post/*"])
        await s.deploy([1]), await s.deploy([1, 2])
    await s.deploy([1, 2, 3])
    assert (await s.told(), len(await s.stored("posts"))) == ([("Create", "p3")], 3)


def test_a_long_post_loses_its_language_before_its_text():
    entry = FeedEntry("id", None, None, "Title", "word " * 7000, "", language="en")
    assert entry.as_post()["content"] == entry.content


def page(project, day, text):
    project.write(f"public/posts/p{day}/index.html", f"<html><body><h1>{text}</h1></body></html>")


@pytest.mark.fault("F9")
async def test_what_arrives_while_a_post_is_hidden_is_there_when_it_comes_back(s):
    await s.deploy([1]), await s.deploy([1, 2])
    post = f"{s.url}/ap/posts/p2"
    await s.deploy([1])
    s.alice.reply(post, "Meanwhile"), s.bob.like(post)
    await s.platform.drain(within="1h")
    await s.blog.publish({"content": "Thanks", "inReplyTo": post})
    assert s.get("/ap/reactions/p2").status_code == 404
    await s.deploy([1, 2])
    kept = [reaction.get("content", "like") for reaction in await s.blog.reactions(post)]
    assert sorted(kept) == ["Meanwhile", "Thanks", "like"]


@pytest.mark.fault("F9")
@pytest.mark.parametrize(
    ("away", "told"), [("1h", []), ("3d", [("Delete", "p2"), ("Create", "p2")])]
)
async def test_a_post_that_is_too_old_for_the_feed_comes_back_with_its_page(s, project, away, told):
    await s.deploy([1]), await s.deploy([1, 2, 3])
    s.alice.reply(f"{s.url}/ap/posts/p2", "Hello")
    await s.told()
    await s.deploy([1, 3], listed=[3])
    await s.platform.drain(within=away)
    page(project, 2, "Day 2 was removed")
    assert await s.blog.sync_feed("/feed.xml") == FeedChanges()
    page(project, 2, "Day\n2</h1><p>Text</p><h1>Comments")
    assert (await s.blog.sync_feed("/feed.xml")).updated == [f"{s.url}/ap/posts/p2"]
    assert (await s.told(), await replies(s, "p2")) == (told, ["Hello"])
    assert s.get(f"{s.blog.id}/outbox").json()["totalItems"] == 3
    await s.deploy([1, 3], listed=[3])
    assert await s.told() == [("Delete", "p2")]


@pytest.mark.fault("F9")
async def test_a_draft_that_comes_back_under_another_name_is_the_same_post(s, project):
    await s.deploy([1]), await s.deploy([1, 2])
    await s.told()
    await s.deploy([1])
    project.write("public/posts/p2/index.html", '<meta content="0; url=/posts/p3/">')
    project.write("public/feed.xml", rss([(3, "Day 2", "Text"), (1, "Day 1", "Text")]))
    await s.blog.sync_feed("/feed.xml")
    assert await s.told() == [("Update", "p2")]


@pytest.mark.fault("F10")
async def test_pages_that_move_to_another_domain_are_looked_for_there(s):
    def at_old(posts):
        return rss(posts).replace("/posts/", "https://old.test/posts/")

    s.platform.remote_server("old.test").go_down(status=404)
    await s.deploy([1, 2, 3], form=at_old)
    assert (await s.deploy([1, 3], listed=[3])).deleted == [f"{s.url}/ap/posts/p2"]


async def test_a_create_that_waits_behind_another_does_not_follow_its_delete(s):
    await s.deploy([1])
    s.remote.go_down(status=401)
    await s.deploy([1, 2, 3])
    await s.platform.drain(within="1m")
    await s.deploy([1, 2])
    s.remote.come_back()
    # The Delete comes due while the second Create has not had its first try.
    s.platform.clock.advance(timedelta(hours=25))
    told = await s.told()
    assert [kind for kind, slug in told if slug == "p3"] == ["Delete"]


async def test_the_last_chosen_post_can_be_deleted(s, monkeypatch):
    monkeypatch.setattr(s.profile, "only", ["/posts/p2/"])
    await s.deploy([1]), await s.deploy([1, 2]), await s.deploy([1])
    assert s.get("/ap/posts/p2").status_code == 404


@pytest.mark.parametrize(
    ("rules", "before", "after"), [("skip", "drafts", "tea"), ("only", "tea", "drafts")]
)
async def test_an_entry_whose_category_now_lets_it_out_is_announced(
    s, monkeypatch, rules, before, after
):
    def filed(category):
        title = "<title>Day 2</title>"
        return lambda posts: rss(posts).replace(title, f"{title}<category>{category}</category>")

    monkeypatch.setattr(s.profile, rules, ["#drafts"])
    await s.deploy([1]), await s.deploy([1, 2], form=filed(before))
    assert await s.told() == []
    await s.deploy([1, 2], form=filed(after))
    assert await s.told() == [("Create", "p2")]


@pytest.mark.parametrize("trouble", [502, 404, None])
async def test_an_alias_that_cannot_be_found_holds_up_no_later_deploy(project, trouble):
    project.configure(actors={"blog": {"aliases": ["@me@old.test"]}})
    async with LocalPlatform(load(project.root)) as platform:
        platform.remote_server("old.test").go_down(status=trouble)
        await operations.fire_trigger(platform.site, "deploy-succeeded", {})
        await platform.drain(within="1h")
        assert ["old.test" in str(letter) for letter in platform.dead_letters] == [True]


async def test_a_slug_on_the_command_line_is_that_very_post(s, project):
    twins = rss([(2, "Two", "Text"), (1, "One", "Text")]).replace("/posts/p2/", "/p1/")
    await s.deploy([1]), await s.deploy([1], form=lambda _: twins)
    await s.deploy([], form=lambda _: rss([(2, "Two", "Text")]).replace("/posts/p2/", "/p1/"))
    # The post of that slug is gone, and another now has the page /p1/.
    outbox = s.get(s.blog.id).json()["outbox"]
    assert s.get(outbox).json()["totalItems"] == 1
    await asyncio.to_thread(project.run, "actors", "delete", "p1")
    assert s.get(outbox).json()["totalItems"] == 1


async def test_another_feed_of_the_same_pages_keeps_their_posts(s, project):
    await s.deploy([1, 2])
    project.write("public/atom.xml", atom([(1, "Day 1", "Text")]).replace("/p1/", "/p1"))
    await s.blog.sync_feed("/atom.xml")
    assert len(await s.stored("posts")) == 2


async def test_a_delete_that_waits_is_signed_with_a_key_that_came_meanwhile(s, monkeypatch):
    await s.deploy([1]), await s.deploy([1, 2])
    await s.told()
    await s.deploy([1])
    monkeypatch.setattr(keys, "generate_key_pair", generate_key_pair)
    await s.blog.replace_key()
    await s.platform.drain(within="23h")
    assert [activity["type"] for activity in s.remote.received] == ["Update"]
    assert await s.told() == [("Update", "blog"), ("Delete", "p2")]


async def test_syncs_at_once_send_each_change_once(s, project):
    await s.deploy([1, 2])
    await s.deploy([1, 2, 3])
    await s.told()
    project.write("public/feed.xml", rss([(4, "Day 4", "Text"), (3, "Day 3", "Edited")]))
    runs = await asyncio.gather(*(s.blog.sync_feed("/feed.xml") for _ in range(3)))
    assert await s.told() == [("Update", "p3"), ("Create", "p4")]
    assert runs.count(FeedChanges()) == 2


async def test_a_killed_sync_holds_up_the_next_only_until_its_lease_ends(s):
    key = ("fedify-netlify", "actors", "feed-runs", "blog")
    until = s.site.runtime.now_ms() + 3_600_000
    await s.kv.set(key, {"version": 1, "token": "killed", "until": until})
    run = asyncio.ensure_future(s.deploy([1]))
    assert not (await asyncio.wait([run], timeout=0.3))[0]
    s.platform.clock.advance("61m")
    assert len((await run).archived) == 1
    assert await s.kv.get(key) is None


def test_a_json_feed_that_is_not_utf_8_is_refused_and_not_garbled():
    body = '{"version": "https://jsonfeed.org/version/1.1", "items": [{"title": "café"}]}'
    with pytest.raises(FeedError, match="can't decode"):
        read_feed(body.encode("cp1252"), "https://example.com/feed.json")

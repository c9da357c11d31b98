import json
import shutil
from html import escape

import pytest

from fedify_netlify.activitypub.actors import feed_sync
from fedify_netlify.activitypub.actors.feeds import read_feed
from fedify_netlify.activitypub.actors.publishing import Publisher
from fedify_netlify.federation.actors import FeedChanges, FeedError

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
    stage = await start()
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
    ],
)
def test_every_format_gives_the_same_post(form, save):
    [entry] = read_feed(save(form([(5, "Café & 안녕", '<p><img src="/a.png">Hi</p>')])), URL)
    post = entry.as_post()
    assert 'src="https://blog.test/a.png"' in post.pop("content")
    assert post == {"type": "Article", "name": "Café & 안녕", "url": "https://blog.test/posts/p5/"}
    assert entry.published.isoformat() == "2026-01-05T09:00:00+00:00"


async def test_the_archive_is_not_announced_but_changes_are(s):
    first = await s.deploy([1, 2])
    assert first == FeedChanges(archived=[f"{s.url}/ap/posts/p{day}" for day in (1, 2)])
    assert s.get("/ap/posts/p1").json()["published"] == "2026-01-01T09:00:00Z"
    assert await s.deploy([1, 2]) == FeedChanges()
    assert await s.told() == []

    await s.deploy([2, 3, 4], edited=[2])
    assert await s.told() == [
        ("Update", "p2"),
        ("Create", "p3"),
        ("Create", "p4"),
        ("Delete", "p1"),
    ]
    await s.deploy([1, 2, 3, 4], edited=[2])
    assert await s.told() == [("Create", "p1-2")]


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


async def test_a_new_entry_with_hugos_date_for_none_is_announced(s):
    await s.deploy([1])
    undated = "01 Jan 0001 00:00:00 +0000"
    await s.deploy([1, 2], form=lambda p: rss(p).replace("02 Jan 2026 09:00:00 GMT", undated))
    assert await s.told() == [("Create", "p2")]


@pytest.mark.parametrize("date", ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59-05:00"])
def test_a_date_at_the_end_of_the_calendar_is_no_date(date):
    feed = json_feed([(1, "Hi", "Text")]).replace("2026-01-01T09:00:00Z", date)
    assert [entry.published for entry in read_feed(feed.encode(), URL)] == [None]


def test_half_an_emoji_is_left_out_of_json_and_makes_xml_malformed():
    feed = json_feed([(1, "Hi~", "Text~")]).replace("~", r"\ud83d")
    assert [(e.title, e.content) for e in read_feed(feed.encode(), URL)] == [("Hi", "Text")]
    for reference in ("&#xD83D;", "&#99999999999;"):
        with pytest.raises(FeedError, match="not well-formed"):
            read_feed(rss([(1, "Hi", "~")]).replace("~", reference).encode(), URL)

"""Blogs that real Hugo and Pelican generate, with a YAML that has only an actor."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fedify_netlify import load, operations
from fedify_netlify.activitypub.actors.feeds.reading import read_feed
from fedify_netlify.testing import LocalPlatform
from tests.actors.conftest import note
from tests.support.chromium import chromium
from tests.support.node import conda_install, pip_install, unless_quick

GUIDE = Path(__file__).parents[2] / "docs/guides/actors.md"
PELICAN = "4.12.0"
TEXT = "차를 마셨다.[^1]\n\n![찻잔](cup.png)\n\n[^1]: 녹차.\n"


def generate(project, *command, **variables):
    subprocess.run([*command, "--quiet"], cwd=project.root, env=os.environ | variables, check=True)


def hugo():
    unless_quick("Hugo")
    return conda_install("hugo", "hugo", "hugo") / "hugo"


def pelican_folder():
    """Apart from our environment, since it needs an older Pygments than the manual's builder."""
    return pip_install("pelican", PELICAN, "[markdown]")


@pytest.mark.fault("F11")
def test_pelicans_feeds_give_the_same_post(project):
    project.write(
        "content/tea.md", f"Title: 차\nSlug: tea\nDate: 2026-01-05\nTags: green tea\n\n{TEXT}"
    )
    settings = {"SITEURL": "https://blog.test", "TIMEZONE": "UTC", "DEFAULT_LANG": "ko"}
    settings |= {"ARTICLE_URL": "{slug}/", "FEED_ALL_RSS": "rss.xml", "FEED_ALL_ATOM": "atom.xml"}
    settings |= {"DEFAULT_CATEGORY": "일기", "RSS_FEED_SUMMARY_ONLY": False}
    project.write("pelicanconf.py", "".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    generate(project, sys.executable, "-m", "pelican", "content", PYTHONPATH=pelican_folder())
    for name in ("rss.xml", "atom.xml"):
        [entry] = read_feed(project.read(f"output/{name}").encode(), f"https://blog.test/{name}")
        post = entry.as_post()
        assert [tag["name"] for tag in post["tag"]] == ["#일기", "#GreenTea"]
        assert [(a["url"], a["name"]) for a in post["attachment"]] == [
            ("https://blog.test/tea/cup.png", "찻잔")
        ]
        assert "차를 마셨다" in post["summary"]
        assert 'href="https://blog.test/tea/#fn:1"' in post["content"]


@pytest.mark.fault("F11")
async def test_a_hugo_blog_federates_with_no_code_and_shows_its_thread(start, project):
    project.configure("actors: {blog: {feed: /index.xml, reactions: true, skip: [/private/*]}}")
    project.write("netlify.toml", '[build]\npublish = "public"\n')
    project.write("hugo.toml", 'languageCode = "ko-KR"\ndisableKinds = ["taxonomy", "term"]\n')
    head = '<!doctype html><meta charset=utf-8><meta name=viewport content="width=device-width">'
    head += re.search(r"In Hugo:\s+```html(.*?)```", GUIDE.read_text(), re.S)[1]
    project.write(
        "layouts/single.html", head + '<body><script src="/ap/comments.js" defer></script>'
    )
    project.write("public/index.html", "")

    async with LocalPlatform(load()) as platform:
        remote = platform.remote_server()
        alice = remote.account("alice")

        async def deploy():
            generate(project, hugo(), "--baseURL", platform.url, "--cleanDestinationDir")
            await operations.fire_trigger(platform.site, "deploy-succeeded", {})
            await platform.drain()
            assert platform.dead_letters == []
            received, remote.received[:] = remote.received[:], []
            return received

        assert await deploy() == []
        alice.follow("blog")
        await platform.drain()
        dated = "---\ntitle: 차\ndate: 2025-01-05\n{}---\n" + TEXT
        project.write("content/posts/tea/index.md", dated.format(""))
        project.write("content/private/diary.md", dated.format(""))
        project.write("content/privacy.md", "---\ntitle: Privacy policy\n---\nNone.")
        _, create = await deploy()
        post = create["object"]
        assert post["contentMap"] == {"ko": post["content"]}
        assert post["summary"].startswith("<p>차를 마셨다.")
        assert post["attachment"][0]["url"] == f"{platform.url}/posts/tea/cup.png"
        # Mastodon's search takes the link only if it is the very id.
        assert f'activity+json" href="{post["id"]}"' in project.read("public/posts/tea/index.html")

        shutil.rmtree(project.root / "content/posts/tea")
        project.write("content/posts/cha/index.md", dated.format("aliases: [/posts/tea/]\n"))
        assert [(a["type"], a["object"]["id"]) for a in await deploy()] == [("Update", post["id"])]

        remote.documents[alice.id] |= {
            "name": "<b>Al</b>",
            "icon": {"url": "https://remote.test/me.png"},
        }
        picture = {"type": "Image", "url": "https://remote.test/cat.png", "name": "A cat"}
        parent = note(alice, inReplyTo=post["id"], summary="Spoiler", content="<p>Hidden</p>")
        for _ in range(8):
            parent = note(alice, inReplyTo=parent["id"], content="x" * 200, attachment=[picture])
        await platform.drain()
        await asyncio.to_thread(read_the_thread, f"{platform.url}/posts/cha/")


def read_the_thread(url):
    with chromium() as browser:
        page, asked = browser.new_page(viewport={"width": 320, "height": 600}), []
        page.route("https://**", lambda route: asked.append(route.request.url) or route.abort())
        page.goto(url)
        assert page.inner_text("h2") == "9 replies · 0 likes · 0 boosts"
        assert page.inner_text("article strong") == "<b>Al</b>"
        assert page.locator("li li article").count() == 8
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert (page.get_by_text("Hidden").is_visible(), asked, page.locator("img").count()) == (
            False,
            [],
            0,
        )
        with page.expect_request("https://remote.test/cat.png"):
            page.keyboard.press("Tab"), page.keyboard.press("Enter")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        assert page.get_by_text("Hidden").is_visible()

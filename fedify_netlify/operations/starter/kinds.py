"""The four templates. In an existing project, each leaves out what that project has."""

import json
import re
import sys
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from uuid import uuid4

from fedify_netlify.core.durations import time_text
from fedify_netlify.operations.starter.contents import (
    Consumer,
    Contents,
    StarterError,
    addition,
    render,
    render_folder,
)
from fedify_netlify.operations.starter.existing import Existing
from fedify_netlify.operations.starter.finding_feeds import find_blog

_EVERY_PATH = '["/*"], prefer_static: true'
_ON_EACH_POST = """\
<link rel="alternate" type="application/activity+json" href="https://YOUR-DOMAIN/ap/posts/SLUG">
<script src="/ap/comments.js" defer></script>"""


def minimal(existing: Existing, consumer: Consumer) -> Contents:
    contents = _form_and_job("minimal", existing, consumer, '[/welcome, "/welcome/*"]')
    contents.packages = ["starlette"]
    form = render("minimal/form.html")
    if existing.is_site:
        contents.advice.append(addition("To start the job, put this form on a page:", form))
    else:
        contents.files["public/index.html"] = render("minimal/index.html", form=form.rstrip())
    return contents


def fastapi(existing: Existing, consumer: Consumer) -> Contents:
    if own_app := existing.fastapi_app():
        app = _handler_module(existing)
        files = {f"{app}.py": render("app.py"), f"test_{app}.py": render("test_job.py", app=app)}
        contents = Contents("Jobs on Netlify", _config(own_app, _EVERY_PATH, app, consumer), files)
        use = f'from {app} import welcome\n\njob = await welcome.enqueue("Ada")'
        contents.advice.append(addition(f"To start the job from a route of {own_app}:", use))
    else:
        contents = _form_and_job("fastapi", existing, consumer, '["/api/*"]')
        if not existing.is_site:
            contents.files["public/index.html"] = render("fastapi/index.html")
    contents.packages = ["fastapi"]
    return contents


def django(existing: Existing, consumer: Consumer) -> Contents:
    app, has_tasks = _handler_module(existing), _django_has_tasks()
    own_settings = existing.django_settings()
    settings = own_settings or f"{existing.free_module('mysite')}.settings"
    wsgi = existing.wsgi_app(settings) if own_settings else "mysite.wsgi:application"
    contents = Contents(
        "Django on Netlify",
        f"django: {{settings: {settings}}}\n" + _config(wsgi, _EVERY_PATH, app, consumer),
        {f"{app}.py": render("django/app.py")},
        packages=["django>=6"] if has_tasks else ["django>=5.2,<6", "django-tasks"],
        test="python manage.py test",
    )
    if own_settings:
        lines = 'TASKS = {"default": {"BACKEND": "fedify_netlify.django.TaskBackend"}}\n'
        lines += "" if has_tasks else 'INSTALLED_APPS += ["django_tasks"]\n'
        contents.advice += [
            addition(f"Add this to {settings}:", lines),
            "Before you deploy, turn DEBUG off, take SECRET_KEY from the environment, list the "
            "site in ALLOWED_HOSTS, use PostgreSQL, and collect the static files into the folder "
            "that Netlify publishes. Netlify's build will run your migrations.",
        ]
        return contents
    files = render_folder(
        "django",
        tasks="django.tasks" if has_tasks else "django_tasks",
        backport="" if has_tasks else '\n    "django_tasks",',
    )
    del files["app.py"]
    contents.files |= files
    contents.packages.append("psycopg[binary]")
    contents.ignored = ["db.sqlite3", "public/static/"]
    contents.build_first = ["python manage.py collectstatic --noinput"]
    contents.deploy_steps = [
        "Give the site a long random `SECRET_KEY` variable.",
        "For the admin and your models, run `npm install @netlify/database`, and commit that.\n"
        "   Netlify then gives the site a PostgreSQL database, and each build migrates it.\n"
        "   On your machine, run `python manage.py migrate`.",
    ]
    return contents


def blog(existing: Existing, feed: str | None) -> Contents:
    contents = Contents("A blog on the fediverse", "", {})
    contents.deploy_steps = ["Choose the site's domain now. Other servers know the account by it."]
    if existing.is_site or feed:
        title, found = find_blog(existing)
        if not (feed := feed or found):
            raise StarterError(
                "Nothing was written: this site's feed was not found. Build the site first, or "
                "give the feed's path, as in --feed /rss.xml."
            )
        contents.advice += [
            f"The account follows the feed at {feed}. If that is wrong, change it in the YAML.",
            addition(
                "To show likes and replies, put the link in the head of each post's page, and the "
                "script where the thread belongs. SLUG is the page's path, without a leading "
                "/posts/ or a last slash.",
                _ON_EACH_POST,
            ),
        ]
    else:
        title, feed = "My blog", "/feed.xml"
        now = time_text(datetime.now(UTC))
        contents.files = render_folder("blog", now=now, feed_id=str(uuid4()), post_id=str(uuid4()))
    contents.advice.append(
        addition(
            "Each deploy reads the feed. To do that offline, with the pages built:",
            "fedify-netlify dev -- fedify-netlify schedules trigger deploy-succeeded",
        )
    )
    name = f"    name: {_quoted(title)}\n" if title else ""
    contents.config = f"actors:\n  blog:\n{name}    feed: {_quoted(feed)}\n    reactions: true\n"
    return contents


def _form_and_job(template: str, existing: Existing, consumer: Consumer, paths: str) -> Contents:
    app, web = _handler_module(existing), existing.free_module("web", "welcome_web")
    files = {
        f"{app}.py": render("app.py"),
        f"{web}.py": render(f"{template}/web.py", app=app),
        f"test_{app}.py": render(f"{template}/test.py"),
    }
    return Contents("Jobs on Netlify", _config(f"{web}:api", paths, app, consumer), files)


def _handler_module(existing: Existing) -> str:
    return existing.free_module("app", "background")


def _config(web_app: str, paths: str, module: str, consumer: Consumer) -> str:
    return (
        f'apps:\n  web: {{app: "{web_app}", paths: {paths}}}\n'
        f'queues:\n  main:\n    consumer: {{type: {consumer}, handler: "{module}:federation"'
        + (', url: "${WORKER_URL}/main"}\n' if consumer == "remote" else "}\n")
    )


def _django_has_tasks() -> bool:
    """Django 6 has, and needs Python 3.12."""
    try:
        return int(version("django").split(".")[0]) >= 6
    except PackageNotFoundError:
        return sys.version_info >= (3, 12)


def _quoted(text: str) -> str:
    # YAML takes JSON's strings, but no control character as it is.
    return json.dumps(re.sub(r"[\x7f-\x9f\ufffe\uffff]", "", text), ensure_ascii=False)

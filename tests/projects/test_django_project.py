"""A whole Django project on PostgreSQL: under `dev`, and after Netlify's own build."""

import re
import struct
from contextlib import nullcontext
from importlib.metadata import version

import psycopg
import pytest

from fedify_netlify import load
from fedify_netlify.export.packing import PACK_FOLDER, BuildError
from fedify_netlify.export.packing.migrations import migrate
from tests.projects.hosts import as_built, bundle_of, copy_project, run_python, under_dev
from tests.support.function import netlify_build, prepare
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.timeout(600)

# The smallest catalogue: a header, two tables of one entry, and the two texts.
CATALOGUE = struct.pack("<11I", 0x950412DE, 0, 1, 28, 36, 0, 0, 3, 44, 3, 48) + b"Tea\0Tee\0"
ADD_ADMIN = "manage.py createsuperuser --noinput --username=admin --email=admin@example.com"


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


def new_database(server, name, template="template1"):
    server.sql(f"CREATE DATABASE {name} TEMPLATE {template}")
    return server.url_for(database=name)


def new_project(folder):
    project = copy_project("journal", folder)
    (messages := project / "locale/de/LC_MESSAGES").mkdir(parents=True)
    (messages / "django.mo").write_bytes(CATALOGUE)
    pinned = [f"{name}=={version(name)}" for name in ("django", "django-tasks", "numpy")]
    (project / "requirements.txt").write_text("\n".join([*pinned, "psycopg[binary]"]))
    return project


def add_admin(project, environ):
    run_python(project, *ADD_ADMIN.split(), environ=environ | {"DJANGO_SUPERUSER_PASSWORD": "word"})


@pytest.fixture(scope="module")
def project(server, tmp_path_factory):
    """Built as on Netlify, which must also migrate its database."""
    folder = new_project(tmp_path_factory.mktemp("built"))
    environ = {"NETLIFY": "true", "NETLIFY_DB_URL": new_database(server, "live")}
    said = netlify_build(prepare(folder), environ=environ | {"AWL_API_KEY": "a key"})
    assert "Applying notes.0001_initial... OK" in said
    # With numpy, the queue is over the limit that Netlify once had.
    assert not re.search("\nwarning: (?!the largest function takes)", said)
    return folder


@pytest.fixture(scope="module")
def built(project, server, tmp_path_factory):
    add_admin(project, environ := {"NETLIFY_DB_URL": server.url_for(database="live")})
    with as_built(project, tmp_path_factory.mktemp("zips"), environ) as host:
        yield host


@pytest.fixture(scope="module")
def dev(server, tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("dev"))
    environ = {"NETLIFY_DB_URL": new_database(server, "dev")}
    run_python(project, "manage.py", "migrate", environ=environ)
    run_python(project, "manage.py", "collectstatic", "--noinput", environ=environ)
    add_admin(project, environ)
    with under_dev(project, environ) as host:
        yield host


def submit(visitor, path, fields, **options):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', visitor.get(path).text)[1]
    return visitor.post(path, data={"csrfmiddlewaretoken": token, **fields}, **options)


def test_a_session_lasts_from_one_request_to_the_next(host):
    visitor = host.visitor()
    assert [re.search(r"Visit (\d)", visitor.get("/").text)[1] for _ in "12"] == ["1", "2"]
    assert "Visit 1" in host.visitor().get("/").text


@pytest.mark.fault("D8")
def test_the_projects_translations_and_djangos_are_used(host):
    visitor, german = host.visitor(), {"accept-language": "de"}
    assert "<h1>Tea</h1>" in visitor.get("/").text
    assert "<h1>Tee</h1>" in visitor.get("/", headers=german).text
    assert "Passwort" in visitor.get("/admin/login/", headers=german).text


@pytest.mark.fault("D8")
def test_pages_link_to_the_static_files_that_the_manifest_names(host):
    for page, text in (("/", b"teal"), ("/admin/login/", b"DJANGO Admin")):
        path = re.search(r'href="(/static/.*?\.[0-9a-f]{12}\.css)"', host.visitor().get(page).text)
        assert text in host.static(path[1])


def test_the_admin_signs_in_and_saves_a_row_with_a_file(host):
    visitor = host.visitor()
    assert visitor.get("/admin/").status_code == 302
    answer = submit(visitor, "/admin/login/", {"username": "admin", "password": "word"})
    assert answer.status_code == 302, host.log()
    files = {"attachment": ("é.txt", b"two cups")}
    answer = submit(visitor, "/admin/notes/note/add/", {"text": "<tea>"}, files=files)
    assert answer.status_code == 302, host.log()
    assert "was added successfully" in visitor.get("/admin/notes/note/").text
    link = re.search(r'&lt;tea&gt; <a href="(.*?)"', host.visitor().get("/").text)[1]
    assert host.visitor().get(link).content == b"two cups"


@pytest.mark.fault("D9")
def test_a_view_starts_a_task_that_needs_numpy(host):
    visitor = host.visitor()
    id = visitor.get("/mean?n=1&n=4").json()["id"]
    host.wait_for("the mean", lambda: visitor.get(f"/mean/{id}").json()["mean"] == 2.5)
    assert "mean 2.5" in visitor.get("/").text


@pytest.mark.fault("D9")
def test_only_the_queue_carries_numpy(project):
    (megabytes, app), (_, queue) = bundle_of(project, "web"), bundle_of(project, "main")
    assert ("numpy" in app, "numpy" in queue) == (False, True)
    assert "psycopg_binary" in app
    assert megabytes < 50


@pytest.fixture
def migrated(project, monkeypatch):
    """Does what `build` does last. Gives what it said."""

    def migrated(asked=False, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        said = []
        migrate(load(project), project / PACK_FOLDER, asked=asked, say=said.append)
        return "\n".join(said)

    return migrated


def has_notes(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT to_regclass('notes_note')").fetchone() != (None,)


@pytest.fixture
def netlify_database(project):
    """With this package listed, Netlify's build sets NETLIFY_DB_URL, whatever the site says."""
    file = project / "package.json"
    file.write_text('{"dependencies": {"@netlify/database": "2"}}')
    yield
    file.unlink()


@pytest.mark.fault("D11")
def test_a_preview_migrates_only_the_branch_that_netlify_gives_it(
    server, migrated, netlify_database
):
    branch, other = new_database(server, "branch"), new_database(server, "other")
    preview = {"NETLIFY": "true", "CONTEXT": "deploy-preview", "NETLIFY_DB_URL": branch}
    # Netlify gives a git branch of this name the live database.
    assert "no database of its own" in migrated(HEAD="production", **preview)
    assert "no database of its own" in migrated(asked=True, HEAD="topic", NETLIFY="")
    assert not has_notes(branch)
    assert "Applying notes.0001_initial" in migrated(**preview)
    assert "another database than its own branch" in migrated(DATABASE_URL=other)
    assert (has_notes(branch), has_notes(other)) == (True, False)


@pytest.mark.fault("D11")
def test_a_preview_leaves_alone_an_empty_database_that_was_set_by_hand(server, migrated):
    production = new_database(server, "by_hand")
    variables = {"NETLIFY": "true", "CONTEXT": "deploy-preview", "NETLIFY_DB_URL": production}
    assert "no database of its own" in migrated(asked=True, **variables)
    with psycopg.connect(production) as connection:
        assert connection.execute("SELECT to_regclass('django_migrations')").fetchone() == (None,)


@pytest.mark.parametrize(
    ("name", "apps", "is_refused", "words"),
    [
        ("db.sqlite3", "auth notes", True, "The models of notes would have no tables"),
        ("{tmp}/db.sqlite3", "auth", True, "would have its own"),
        ("db.sqlite3", "auth", False, "warning: no migrations ran"),
        ("file:notes/models.py?mode=ro", "auth notes", False, "can only read it"),
        (":memory:", "", False, ""),
    ],
)
def test_sqlite_is_refused_where_rows_would_be_lost_or_have_no_table(
    project, monkeypatch, tmp_path, name, apps, is_refused, words
):
    labels = {"auth": ["django.contrib.auth", "django.contrib.contenttypes"], "notes": ["notes"]}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": name.format(tmp=tmp_path)}
    installed = [app for label in apps.split() for app in labels[label]]
    settings = project / PACK_FOLDER / "app/fallback.py"
    settings.write_text(f"DATABASES = {{'default': {database}}}\nINSTALLED_APPS = {installed}\n")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "fallback")
    said = []
    with pytest.raises(BuildError, match="must not go live") if is_refused else nullcontext():
        migrate(load(project), project / PACK_FOLDER, asked=True, say=said.append)
    settings.unlink()
    assert words in "".join(said) if words else not said
    assert not list(project.rglob("db.sqlite3"))


def test_a_site_with_only_tasks_is_warned_of_sqlite(project, monkeypatch, tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1\ndjango: {settings: fallback}")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}
    settings = project / PACK_FOLDER / "app/fallback.py"
    settings.write_text(f"DATABASES = {{'default': {database}}}\nINSTALLED_APPS = ['notes']\n")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "fallback")
    monkeypatch.setenv("NETLIFY", "true")
    said = []
    migrate(load(tmp_path), project / PACK_FOLDER, asked=False, say=said.append)
    settings.unlink()
    assert "warning: The models of notes would have no tables" in "".join(said)


def test_a_build_that_is_not_netlifys_migrates_only_if_asked(server, migrated):
    database = new_database(server, "mine")
    assert "`--migrate` runs them" in migrated(NETLIFY="", NETLIFY_DB_URL=database)
    assert not has_notes(database)
    migrated(asked=True)
    assert has_notes(database)


def test_a_migration_that_fails_stops_the_deploy(server, migrated):
    with psycopg.connect(database := new_database(server, "clash")) as connection:
        connection.execute("CREATE TABLE notes_note ()")
    with pytest.raises(BuildError, match="migrations failed, so this deploy must not go live"):
        migrated(NETLIFY="true", NETLIFY_DB_URL=database)

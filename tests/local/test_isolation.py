"""Under `dev`, a function has the packages and files that `build` gives it, and no others."""

import json
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support.dev import Dev, beside
from tests.support.project import Project
from tests.support.wheels import write_wheel

WHEELS = {
    "undeclared": {"files": {"undeclared-1.0.dist-info/entry_points.txt": "[host.plugins]\nu = u"}},
    "plugin": {"files": {"plugin-1.0.dist-info/entry_points.txt": "[host.plugins]\np = plugin"}},
    "host": {
        "files": {
            "host_loading.py": "import importlib as i, importlib.metadata as m\n"
            "load, find = i.import_module, __import__('importlib.util').util.find_spec\n"
            "plugins = lambda: sorted(m.entry_points(group='host.plugins').names)"
        },
        "requires": ["speedup ; extra == 'fast'", "unasked ; extra == 'other'"],
    },
    **{name: {} for name in ("speedup", "unasked", "driver", "heavy", "by_path")},
}
FILES = {
    "fedify-netlify.yaml": """\
version: 1
python: {include: [posts]}
apps:
  web: {app: "web:app", paths: [/try]}
queues:
  main: {consumer: {type: python, handler: "work:federation"}}
  other: {event: other, consumer: {type: python, handler: "other:federation"}}
""",
    "requirements.txt": "host[fast]\nplugin\ndriver==2\nheavy\nmember\n"
    "./by_path-1.0-py3-none-any.whl",
    "trying.py": """\
import os, sys, shop
from host_loading import find, load, plugins

def attempt(code):
    try:
        return repr(eval(code))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
""",
    "web.py": """\
from trying import attempt

def app(environ, start_response):
    start_response("200 OK", [])
    return [attempt(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))).encode()]
""",
    "work.py": """\
from fedify_netlify import load
from trying import attempt

federation = load().federation("main")

@federation.task("try")
def run(ctx, code: str) -> str:
    import heavy, member
    return attempt(code)
""",
    "other.py": """\
import os
from fedify_netlify import load

federation = load().federation("other")
with open(f"{os.getcwd()}.imports", "a") as file:
    print(os.getpid(), file=file)

@federation.task("count")
def count(ctx, number: int): ...
""",
    **dict.fromkeys(("posts/a.md", "drafts/a.md", "prices.csv", "seed.py", "api.key"), "1"),
    **dict.fromkeys(("shop/__init__.py", "shop/a.sql", "shop/token.json"), "1"),
    ".env.local": "A=1",
    ".env": "NETLIFY_AUTH_TOKEN=real",
}


def install_editable(packages, source):
    (source / "member.py").write_text("NAME = 'member'")
    (packages / "member.pth").write_text(str(source))
    (info := packages / "member-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: member\nVersion: 1")
    (info / "RECORD").write_text("member.pth,,\nmember-1.dist-info/METADATA,,")
    origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for name, options in WHEELS.items():
        with zipfile.ZipFile(write_wheel(packages / "wheels", name, **options)) as wheel:
            wheel.extractall(packages)
    install_editable(packages, tmp_path_factory.mktemp("member"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{packages}:{(packages / 'member.pth').read_text()}")
        started = Dev(tmp_path_factory.mktemp("project"), FILES)
    with started as dev:
        yield dev


def in_app(dev, code):
    return httpx.post(f"{dev.url}/try", content=code, timeout=60).text


def in_task(dev, code):
    return dev.site.federation("main").enqueue_task("try", code).result("60s")


@pytest.mark.parametrize("run", [in_app, in_task])
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("load('undeclared')", "Add its package to requirements.txt"),
        ("load('unasked')", "packs only what the project declares"),
        # The commands of this package need it, and a function does not.
        ("load('yaml')", "packs only what the project declares"),
        ("load('venv')", "the Python that `build` packs leaves it out"),
        ("load('seed')", "ModuleNotFoundError: No module named 'seed' in the"),
        ("find('undeclared'), find('seed')", "(None, None)"),
        ("[load(n).NAME for n in ('speedup', 'driver', 'by_path')]", "'driver', 'by_path']"),
        ("plugins()", "['p']"),
    ],
)
def test_a_function_has_only_the_modules_that_it_will_have(dev, run, code, said):
    assert said in run(dev, code)


@pytest.mark.parametrize("name", ["heavy", "member"])
def test_a_package_that_only_a_task_imports_is_not_the_apps(dev, name):
    assert in_task(dev, f"load({name!r}).NAME") == repr(name)
    assert "only to the functions whose code leads to it" in in_app(dev, f"load({name!r})")


@pytest.mark.fault("D8")
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("open('posts/a.md').read()", "'1'"),
        ("open('prices.csv')", "will lack prices.csv: `build` would not pack it. List it under"),
        ("open(os.path.realpath('drafts/a.md'), 'rb')", "FileNotFoundError"),
        ("os.listdir('drafts')", "will lack drafts"),
        ("open('api.key')", "its name is that of a secret"),
        (
            "[os.path.exists(name) for name in ('prices.csv', '.env', 'posts')]",
            "False, False, True",
        ),
        ("{'drafts', 'prices.csv', '.fedify-netlify', 'posts'} & {*os.listdir()}", "{'posts'}"),
        ("[str(file) for file in load('pathlib').Path().rglob('a.md')]", "['posts/a.md']"),
        ("os.makedirs('drafts', exist_ok=True)", "read-only"),
        ("open('.env')", "A function has no .env"),
        ("open('.env.local').read(), os.getenv('PYTHON_DOTENV_DISABLED')", "('A=1', None)"),
        ("load('importlib.resources').files('shop').joinpath('a.sql').read_text()", "'1'"),
        ("open('shop/token.json')", "its name is that of a private file"),
        ("load('shutil').copytree('posts', f'{os.getcwd()}.copy')", ".copy'"),
        ("open('absent')", "No such file or directory"),
        ("open('out.txt', 'w')", "cannot change out.txt: a function's folder is read-only"),
        ("os.remove('posts/a.md')", "read-only"),
        ("os.mkdir('uploads')", "read-only"),
        ("os.makedirs('posts', exist_ok=True), load('tempfile').TemporaryFile().write(b'a')", "1)"),
    ],
)
def test_a_function_reads_only_packed_files_and_writes_none(dev, code, said):
    assert said in in_app(dev, code)


def test_a_refusal_is_logged_too_since_a_framework_may_swallow_it(dev):
    in_task(dev, "open('prices.csv')")
    assert "The queue 'main' will lack prices.csv" in dev.log


def test_sqlite_works_and_is_warned_of(dev):
    assert in_app(dev, "load('sqlite3').connect('local.db').close()") == "None"
    assert "will not have the database local.db" in dev.log


def test_a_fork_can_be_terminated(dev):
    fork = "load('multiprocessing').get_context('fork').Process(target=__import__('signal').pause)"
    code = f"(p := {fork}).start(), load('time').sleep(0.3), p.terminate(), p.join(20), p.exitcode"
    assert in_task(dev, code).endswith("-15)")


def test_a_new_file_needs_no_reload(dev):
    (dev.folder / "posts/new.md").write_text("new")
    assert in_app(dev, "open('posts/new.md').read()") == "'new'"


def test_a_version_that_build_would_not_pack_is_pointed_out(dev):
    assert "driver 1.0 is installed, and `build` will pack driver==2" in dev.log


@pytest.mark.fault("D7", "D12")
def test_the_dashboard_imports_no_queue_beside_another(dev):
    assert "count" in httpx.get(f"{dev.dashboard}enqueue", timeout=60).text
    assert (
        "Enqueued" in dev.confirm(dev.ask("enqueue", queue="other", task="count", payload="1")).text
    )
    [pid] = beside(dev.folder, "imports").read_text().split()
    assert pid not in (str(dev.process.pid), in_task(dev, "os.getpid()"))
    assert in_task(dev, "'other' in sys.modules") == "False"


@pytest.mark.parametrize(
    ("requirements", "options", "status", "said"),
    [
        (None, [], 1, "It looked for jinja2"),
        ("starlette", [], 1, "It looked for jinja2. `build` would not give that to the app 'web'"),
        ("starlette", ["--no-isolation"], 0, "Drained"),
    ],
)
def test_an_undeclared_import_stops_dev(tmp_path, requirements, options, status, said):
    project = Project(tmp_path)
    project.configure(apps={"web": {"app": "web:app", "paths": ["/*"]}})
    # As a library does, it puts its own words in the place of ours.
    code = "try: import jinja2\nexcept Exception: raise OSError('install it') from None\n"
    project.write("web.py", code + "async def app(scope, receive, send): ...")
    if requirements:
        project.write("requirements.txt", requirements)
    command = [sys.executable, "-m", "fedify_netlify", "dev", *options, "--", "true"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, said in result.stderr) == (status, True), result.stderr

"""Which function carries which package. uv installs made-up wheels with real names."""

import os
import sys
import textwrap
import zipfile

import pytest

from fedify_netlify import load
from fedify_netlify.export.packing.cache import Cache, Layer
from fedify_netlify.export.packing.dependencies import Dependencies, installed_versions
from fedify_netlify.export.packing.functions import Functions
from fedify_netlify.export.packing.toolchain import Toolchain
from tests.support.function import CACHE, shared_cache
from tests.support.project import Project
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.fault("D9")

EVERYWHERE = {
    "http_sf": "1.5",
    "httpx": "0.28",
    "pydantic": "2.12",
    "sniffio": "1.3",
    "tzdata": "1",
}
OURS = {"a2wsgi": "1.11", "cryptography": "44", "nh3": "1", "feedparser": "6.1", "psycopg": "3.2"}
WHEELS = {
    "numpy": {},
    "frames": {"requires": ["numpy"]},
    "driver": {},
    "hasher": {},
    **{name: {} for name in ("jinja2", "pyyaml", "tqdm")},
    "web_cache": {},
    "tokens": {"files": {"tokens_rsa.py": "try: import cryptography\nexcept ImportError: pass"}},
    "pages": {"files": {"pages/render.py": "def render():\n  import jinja2"}},
    "web": {
        "files": {
            "web/db.py": "def connect():\n  import driver\nif TYPE_CHECKING:\n  import numpy",
            "web/types.py": "if 'numpy' in sys.modules:\n  import numpy",
            "web/contrib/maps/raster.py": "import numpy",
        },
        "requires": ["hasher ; extra == 'hash'", "frames ; extra == 'test'"],
        "more": "Provides-Extra: hash\nProvides-Extra: test\n",
    },
}
DJANGO = {"django": {"settings": "mysite.settings"}}
SETTINGS = 'APPS = ["shop"]; TASKS = "fedify_netlify.django.TaskBackend"\n'
NUMPY_TASK = "@task\ndef mean(numbers):\n    import numpy\n"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name, version in (EVERYWHERE | OURS | {"psycopg_binary": "3.2"}).items():
        write_wheel(folder, name, version=version)
    for name, options in {**WHEELS, "plugin": {}}.items():
        wheel = write_wheel(folder, name, **options)
    with zipfile.ZipFile(wheel, "a") as plugin:
        plugin.writestr("plugin-1.0.dist-info/entry_points.txt", "[web.backends]\na = plugin")
    return folder


@pytest.fixture
def carried(tmp_path, index, monkeypatch):
    """What the app and the queue carry, beyond what every function and every app does."""
    monkeypatch.setenv("FEDIFY_NETLIFY_CACHE", str(CACHE))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    toolchain = Toolchain("{}.{}".format(*sys.version_info), Cache(tmp_path))
    monkeypatch.setenv("FEDIFY_NETLIFY_CACHE", str(tmp_path / "cache"))

    def carried(requirements, files, consumer=None, **sections):
        project = Project(tmp_path)
        consumer = {"type": "python", "handler": "work:federation", **(consumer or {})}
        project.configure(
            python={"requirements": requirements.split()},
            apps={"site": {"app": "views:app", "paths": ["/api/*"]}},
            queues={"main": {"consumer": consumer}},
            **sections,
        )
        for name, text in {"work.py": "", "views.py": "", **files}.items():
            project.write(name, textwrap.dedent(text))
        with shared_cache():
            functions = Functions(load(tmp_path), toolchain)
            target = tmp_path / "installed"
            Dependencies(functions.wanted, functions.own, toolchain, tmp_path).install(target)
        shares = functions.shares(Layer(target, {}), Cache(tmp_path))
        usual = {name.replace("_", "-") for name in (*EVERYWHERE, "a2wsgi")}
        queue, app = (installed_versions(target, entries).keys() for entries in shares.values())
        assert (app >= usual, usual - queue) == (True, {"a2wsgi"})
        return " ".join(sorted(app - usual)), " ".join(sorted(queue - usual))

    return carried


def test_a_function_carries_what_its_own_modules_import(carried):
    files = {"views.py": "import web  # import frames", "work.py": "import maths"}
    files["maths.py"] = "def mean():\n    import frames"
    # As in a lock, numpy is listed too.
    assert carried("web frames numpy", files) == ("web", "frames numpy")


def test_what_nothing_imports_may_be_loaded_by_name_and_goes_everywhere(carried):
    assert carried("driver", {}, {"requirements": ["frames"]}) == ("driver", "driver frames numpy")


def test_a_package_keeps_what_it_would_use_if_it_were_there(carried):
    files = {"views.py": "import web, tokens", "work.py": "import driver, hasher, plugin, frames"}
    app, _ = carried("web tokens driver hasher plugin frames", files)
    assert app == "cryptography driver hasher plugin tokens web"


def test_a_package_that_is_named_after_another_goes_with_it(carried):
    """As django-redis, which only a cache's URL names, and which one task imports."""
    files = {"views.py": "import web", "work.py": "import web_cache"}
    assert carried("web web-cache", files) == ("web web-cache", "web-cache")


@pytest.mark.parametrize(
    ("views", "has_numpy"),
    [
        ("import_module('json')", False),
        ("import_module(os.environ['ENGINE'])", True),
        ("from importlib import import_module as load", True),
        ("list(map(importlib.import_module, names))", True),
        ("import pickle", True),
        ("from joblib import load", True),
        ("metadata.entry_points(group='formats')", True),
    ],
)
def test_code_that_may_load_any_module_carries_every_package(carried, views, has_numpy):
    app, _ = carried("numpy", {"views.py": views, "work.py": "import numpy"})
    assert ("numpy" in app) == has_numpy


@pytest.mark.parametrize(
    ("views", "has_numpy"),
    [
        ("import work; work.mean.enqueue(1); federation.enqueue_task(work.mean)", False),
        ("from work import mean; background.add(mean)", True),
        ("from work import mean as average; average(None)", True),
        ("import work, web; APPS = ['web.contrib.maps']", True),
        ("import work; ENGINE = 'numpy.linalg'", True),
    ],
)
def test_an_app_leaves_a_tasks_body_to_the_queue_unless_it_may_run_it(carried, views, has_numpy):
    work = '@federation.task("mean")\ndef mean(ctx):\n    import numpy'
    app, queue = carried("numpy web", {"views.py": views, "work.py": work})
    assert ("numpy" in app, "numpy" in queue) == (has_numpy, True)


@pytest.mark.parametrize(
    ("files", "app"),
    [
        ({"shop/tasks.py": NUMPY_TASK, "views.py": "from shop.tasks import mean"}, ""),
        ({"shop/tasks.py": "import numpy\n" + NUMPY_TASK, "shop/tests.py": "import numpy"}, ""),
        ({"shop/tasks.py": NUMPY_TASK + "    from . import a", "shop/a.py": "import numpy"}, ""),
        ({"work.py": "import shop.models", "shop/models.py": "import numpy"}, "numpy"),
        ({"work.py": "import numpy", "shop/hooks.py": "import numpy"}, "numpy"),
        ({"work.py": "import a", "a.py": "import numpy", "views.py": "import_module(n)"}, "numpy"),
        ({"views.py": NUMPY_TASK, "work.py": "import numpy", "mysite/settings.py": ""}, "numpy"),
    ],
)
def test_what_django_finds_by_itself_counts(carried, files, app):
    files = {"mysite/settings.py": SETTINGS, "shop/__init__.py": "", **files}
    assert carried("numpy", files, **DJANGO) == (app, "numpy")


@pytest.mark.parametrize(
    ("work", "queue"),
    [
        ("# generate_key_pair\n'Uses sanitize_html, and PostgresKvStore.'", ""),
        ("from fedify_netlify.federation import load_key_pair", "cryptography"),
        ("from cryptography.fernet import Fernet", "cryptography"),
        ("def liked(ctx, activity): ctx.reaction", "nh3"),
        ("Federation(queue, actors={}).actors['a'].sync_feed()", "cryptography feedparser nh3"),
        ("fedify_netlify.PostgresKvStore()", "psycopg psycopg-binary"),
    ],
)
def test_our_own_libraries_go_only_where_the_code_leads_to_them(carried, work, queue):
    assert carried("", {"work.py": work, "views.py": "import fedify_netlify"}) == ("", queue)


def test_syntax_that_only_the_packs_python_knows_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDIFY_NETLIFY_CACHE", str(CACHE))
    file = Project(tmp_path).write("app.py", "x = t'{a}'\nimport numpy")
    with shared_cache():
        [code] = Toolchain("3.14", Cache(tmp_path)).read_file(file)
    assert [name for _, name, _ in code.imports] == ["numpy"]


def test_what_a_frozen_list_has_for_the_commands_goes_only_where_it_is_used(carried):
    frozen = "datamodel-code-generator py-rattler uvicorn cryptography jinja2 pyyaml tqdm"
    files = {"views.py": "import pages", "work.py": "import tqdm"}
    assert carried(f"{frozen} pages driver", files) == ("driver jinja2 pages", "driver tqdm")

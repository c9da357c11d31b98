import os
import signal
from collections import Counter

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import sentry as sentry_server  # noqa: E402
from tests.support.netlify import NetlifyServers  # noqa: E402 - after the line above

_CREDENTIALS = ("AWL_", "NETLIFY_", "CLOUDFLARE_", "FEDIFY_NETLIFY_")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `make test` hands files to its workers in order. One of these at the end would keep all waiting.
SLOWEST = (
    "history/test_programs.py",
    "django_backend/test_django.py",
    "examples/test_astro_blog.py",
    "product/test_packaging.py",
    "examples/",
    "function/",
    "projects/",
    "simulation/",
    "apps/test_frameworks.py",
    "local/test_dev.py",
    "dashboard/test_clock.py",
    "kv/test_migration.py",
    "durable/test_netlify.py",
    "actors/test_generators.py",
    "doctor/test_doctor.py",
    "ordering/test_long_backlog.py",
    "config/test_new_backend.py",
    "product/test_init.py",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """For xdist: the slowest files first, and then those with the most tests."""
    if not hasattr(config, "workerinput"):
        return
    sizes = Counter(item.path for item in items)

    def place(item):
        slow = (n for n, start in enumerate(SLOWEST) if item.nodeid.startswith(f"tests/{start}"))
        return next(slow, len(SLOWEST)), -sizes[item.path], item.path

    items.sort(key=place)


@pytest.fixture(autouse=True, scope="session")
def no_real_credentials():
    """Keeps a developer's own site out of reach. The live test has variables of its own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_CREDENTIALS) or name in ("URL", "CONTEXT", "DEPLOY_ID"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="module")
def netlify():
    """Netlify's own servers, with no function deployed."""
    with NetlifyServers() as servers:
        yield servers


@pytest.fixture
def sentry():
    yield from sentry_server.serve()

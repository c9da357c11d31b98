import os
import signal

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support import sentry as sentry_server  # noqa: E402
from tests.support.netlify import NetlifyServers  # noqa: E402 - after the line above

_CREDENTIALS = ("AWL_", "NETLIFY_", "CLOUDFLARE_", "FEDIFY_NETLIFY_")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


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

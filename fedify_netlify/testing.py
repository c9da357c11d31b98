"""The local platform for tests: in-process, in memory, with a virtual clock.

`pytest_plugins = ["fedify_netlify.testing"]` in conftest.py, or importing `local_platform` from
here, gives a fixture that serves async and blocking tests alike.
"""

from collections.abc import Iterator
from importlib.util import find_spec

from fedify_netlify.config import Site, load
from fedify_netlify.config.dotenv import unset_variables
from fedify_netlify.config.loading import find_config
from fedify_netlify.errors import ConfigError
from fedify_netlify.hosts.local.environment import without_a_real_site, without_outside_stores
from fedify_netlify.hosts.local.remote_server import RemoteAccount, RemoteServer
from fedify_netlify.local import DrainError, LocalPlatform, VirtualClock

__all__ = ["DrainError", "LocalPlatform", "RemoteAccount", "RemoteServer", "VirtualClock"]

if find_spec("pytest"):
    import pytest

    __all__ += ["local_platform"]

    def pytest_configure(config: pytest.Config) -> None:
        """Test modules import the project, which may need .env, before any platform opens."""
        variables = without_a_real_site(without_outside_stores(unset_variables(config.rootpath)))
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in variables.items():
            patch.setenv(name, value)

    @pytest.fixture
    def local_platform(request: pytest.FixtureRequest) -> Iterator[LocalPlatform]:
        """An empty local platform that runs the project's consumers.

        Its Site comes from a `local_site` fixture if there is one, or else from the YAML in the
        current directory or in pytest's root directory.
        """
        with LocalPlatform(_site_for(request)) as platform:
            yield platform

    def _site_for(request: pytest.FixtureRequest) -> Site | None:
        try:
            site: Site | None = request.getfixturevalue("local_site")
        except pytest.FixtureLookupError as error:
            if error.argname != "local_site":
                raise
        else:
            return site
        try:
            path = find_config()
        except ConfigError:
            path = find_config(request.config.rootpath)
        return load(path)

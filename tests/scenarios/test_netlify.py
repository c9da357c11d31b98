"""The scenarios on Netlify's own servers, with the exported functions and a worker process."""

import pytest

from tests.scenarios.stage import remote_stage, write_project
from tests.scenarios.suite import Scenarios


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with remote_stage(write_project(tmp_path_factory.mktemp("project"))) as stage:
        yield stage


class TestRemoteConsumer(Scenarios):
    pass

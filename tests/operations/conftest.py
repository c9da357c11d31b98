import sys
from functools import partial

import pytest

from fedify_netlify import load
from fedify_netlify.backends.netlify.admin import waiting
from fedify_netlify.testing import LocalPlatform
from tests.support.operating import APP, CONFIG, Producer, run_command, write_project


@pytest.fixture(autouse=True)
def quick_second_look(monkeypatch):
    monkeypatch.setattr(waiting, "SECOND_LOOK_SECONDS", 0)


@pytest.fixture
def cli(capsys):
    return partial(run_command, capsys)


@pytest.fixture
def config():
    return CONFIG


@pytest.fixture
def platform(tmp_path, monkeypatch, config):
    write_project(tmp_path, config)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with LocalPlatform(load()) as platform:
        yield platform


@pytest.fixture
def app(platform):
    return sys.modules[APP]


@pytest.fixture
def producer(platform):
    producer = Producer()
    with producer.site:
        yield producer

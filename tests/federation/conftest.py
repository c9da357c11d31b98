import pytest

from fedify_netlify.testing import LocalPlatform
from tests.support.fedify import FedifyAccount, FedifyServer


@pytest.fixture(scope="session")
def fedify_server():
    with FedifyServer() as server:
        yield server


@pytest.fixture
def fedify(fedify_server):
    server = fedify_server
    server.refuse_scheme(None)
    server.answer_with(None)
    for take in (server.take_received, server.take_requests, server.take_ran, server.take_enqueued):
        take()
    return server


@pytest.fixture
async def platform():
    async with LocalPlatform() as platform:
        yield platform


@pytest.fixture(scope="session")
def fedify_account():
    with FedifyAccount() as account:
        yield account


@pytest.fixture
def account(fedify_account):
    fedify_account.demand_signed_fetches(False)
    fedify_account.take_fetches()
    return fedify_account

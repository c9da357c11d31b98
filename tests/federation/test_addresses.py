"""The address guard. Its resolver and transport are fakes, so nothing here has a socket."""

import asyncio
import random

import pytest

from fedify_netlify import DoNotRetry
from fedify_netlify.federation import (
    AddressRefusedError,
    DeliveryError,
    DeliveryHost,
    DeliveryResponse,
)
from fedify_netlify.http.addresses import parse_target
from tests.support.federation import (
    PUBLIC_ADDRESS,
    FakeNetwork,
    list_federation,
    outbox_message,
)

INBOX = "https://a.example/inbox"
PRIVATE = [
    *("0.0.0.0", "10.255.255.255", "100.64.0.1", "100.127.255.255", "127.0.0.1", "169.254.0.1"),
    *("172.16.0.1", "172.31.255.255", "192.0.0.1", "192.0.2.1", "192.88.99.1", "192.168.0.1"),
    *("198.19.255.255", "198.51.100.1", "203.0.113.1", "224.0.0.1", "255.255.255.255"),
    *("::", "::1", "::ffff:127.0.0.1", "::ffff:a00:1", "2001::1", "2002:7f00:1::", "fd00::1"),
    *("64:ff9b::10.0.0.1", "64:ff9b:1::1", "fe80::1", "ff02::1"),
]
PUBLIC = ["9.255.255.255", "100.128.0.0", "172.32.0.0", "2600::1", "64:ff9b::11.0.0.1"]


@pytest.fixture
def network():
    return FakeNetwork()


async def deliver(network, inbox=INBOX, **options):
    federation = list_federation(**{"host": network.host, **options})
    await federation.process_queued_task(None, outbox_message(inbox))


def url_of(address):
    return f"https://[{address}]/inbox" if ":" in address else f"https://{address}/inbox"


@pytest.mark.parametrize("address", PRIVATE)
async def test_a_private_address_is_refused_in_a_url_in_dns_and_in_a_redirect(network, address):
    network.dns["private.example"] = [PUBLIC_ADDRESS, address]
    for inbox in (url_of(address), "https://private.example/inbox"):
        network.answers[INBOX] = [DeliveryResponse(307, {"location": inbox})]
        for first in (inbox, INBOX):
            with pytest.raises(AddressRefusedError, match="allow_private_address"):
                await deliver(network, first)
    assert network.urls == [INBOX, INBOX]


@pytest.mark.parametrize("address", PUBLIC)
async def test_the_transport_gets_only_the_addresses_that_were_checked(network, address):
    network.dns["a.example"] = [address, address]
    await deliver(network)
    await deliver(network, url_of(address))
    assert [len(request.addresses) for request in network.requests] == [1, 1]
    assert network.requests[0].addresses == (address,)
    assert network.lookups == ["a.example"]


async def test_a_name_that_changes_its_answer_is_checked_again_on_the_next_hop(network):
    answers = [[PUBLIC_ADDRESS], ["127.0.0.1"]]

    async def rebinding(host):
        return answers.pop(0)

    network.answers[INBOX] = [401, DeliveryResponse(302, {"location": "/other"})]
    with pytest.raises(AddressRefusedError):
        await deliver(network, host=DeliveryHost(resolver=rebinding, transport=network.post))
    assert [request.addresses for request in network.requests] == [(PUBLIC_ADDRESS,)] * 2


@pytest.mark.parametrize(
    "inbox",
    [
        *("http://localhost/", "http://LOCALHOST.:80/", "http://a.localhost/", "http://127.1/"),
        *("http://2130706433/", "http://0x7f.0.0.1/", "http://0177.0.0.1/", "http://127.0.0.1./"),
        *("http://127。0。0。1/", "http://%31%32%37.0.0.1/", "http://[fe80::1%25eth0]/"),
        *("http://a.example@127.0.0.1/", "http://a.example\\@127.0.0.1/", "file:///inbox"),
        *("ftp://a.example/", "//a.example/", "a.example/inbox", "https:///inbox", ""),
        *("https://a.example:0/", "https://a.example:65536/", "https://a b/", "https://[::1/"),
        *("https://a.example/\r\nX: y", "https://a.example/\ud800", "https://a.example/" * 300),
    ],
    ids=lambda inbox: ascii(inbox[:32]),
)
async def test_a_local_or_malformed_url_is_a_dead_letter_with_no_lookup(network, inbox):
    with pytest.raises(DoNotRetry):
        await deliver(network, inbox)
    assert network.lookups == network.requests == []


@pytest.mark.parametrize("start", ["https://u:hunter2@a.example", "ftp://u:hunter2@a.example"])
async def test_a_password_in_a_url_is_not_quoted(network, start):
    with pytest.raises(AddressRefusedError, match="a.example/inbox") as raised:
        await deliver(network, f"{start}/inbox")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("answer", ["a.example", "2600::1%eth0", ""])
async def test_a_dns_answer_that_is_no_plain_address_is_refused(network, answer):
    network.dns["a.example"] = [answer]
    with pytest.raises(AddressRefusedError):
        await deliver(network)


async def test_a_lookup_that_fails_or_hangs_is_retried(network):
    async def hanging(host):
        await asyncio.Event().wait()

    network.dns["a.example"] = []
    for resolver, cause in ((network.resolve, "has no address"), (hanging, "within 50ms")):
        host = DeliveryHost(resolver=resolver, transport=network.post)
        with pytest.raises(DeliveryError, match=cause) as raised:
            await deliver(network, host=host, timeout="50ms")
        assert not isinstance(raised.value, DoNotRetry)
    assert network.requests == []


async def test_the_option_allows_private_addresses_but_no_other_scheme(network):
    await deliver(network, "http://10.0.0.1:8000/inbox", allow_private_address=True)
    with pytest.raises(AddressRefusedError):
        await deliver(network, "file:///inbox", allow_private_address=True)
    assert network.urls == ["http://10.0.0.1:8000/inbox"]


@pytest.mark.parametrize(
    ("url", "spelled"),
    [
        (" HTTPS://A.Example:443/a/../inbox#key ", INBOX),
        ("https://한국.example/é?é", "https://xn--3e0b707e.example/%C3%A9?%C3%A9"),
        ("http://[2600:0::1]:8080", "http://[2600::1]:8080/"),
    ],
)
def test_a_url_has_one_spelling(url, spelled):
    assert parse_target(url).url == spelled


def test_fuzzed_urls_are_refused_or_read_the_same_with_and_without_the_fast_path():
    def read(url):
        try:
            return parse_target(url)
        except AddressRefusedError:
            return None

    chance = random.Random(4)
    pieces = [*"////..aa1:@-~_%[]?#\\ é\0", "..", ":443", ":080", "xn--", "0x", "1.2.3.4", "::1"]
    accepted = 0
    for _ in range(5000):
        start = chance.choice(["https://", "http://a", "https://a.example/"])
        url = start + "".join(chance.choices(pieces, k=chance.randrange(7)))
        target = read(url)
        assert target == read(f" {url}"), url
        if target:
            accepted += 1
            assert read(target.url) == target, url
    assert 1000 < accepted < 4500

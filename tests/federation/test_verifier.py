"""The verifier beside an independent one, and against altered and senseless requests."""

import asyncio
import base64
import hashlib
import json
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import http_message_signatures as oracle
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fedify_netlify.activitypub.signatures.public_keys import holds, load_public_key
from fedify_netlify.activitypub.signatures.reading import read_claims
from fedify_netlify.activitypub.signatures.rsa import load_rsa_key
from fedify_netlify.activitypub.signatures.scheme_names import RFC_9421, SCHEMES
from fedify_netlify.activitypub.signatures.signing import SignedPost
from fedify_netlify.http.addresses import parse_target
from fedify_netlify.http.messages import Refusal, Request
from tests.support.federation import SITE
from tests.support.fedify import key_pair
from tests.support.inbox import KEY_ID, Rig, person, sent, signed

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
BODY = json.dumps(sent(content="안녕")).encode()
TARGET = "/users/a%20b/inbox?x=1"
ALGORITHMS = {
    "RSA_V1_5_SHA256": lambda: load_rsa_key(key_pair().private_jwk),
    "RSA_PSS_SHA512": lambda: load_rsa_key(key_pair().private_jwk),
    "ECDSA_P256_SHA256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ED25519": ed25519.Ed25519PrivateKey.generate,
}


class OneKey(oracle.HTTPSignatureKeyResolver):
    def __init__(self, key):
        self.key = key

    def resolve_private_key(self, key_id):
        return self.key

    def resolve_public_key(self, key_id):
        return self.key.public_key()


def as_message(request):
    headers = oracle.structures.CaseInsensitiveDict(request.headers)
    return SimpleNamespace(method=request.method, url=SITE + request.raw_target, headers=headers)


def oracle_accepts(request):
    verifier = oracle.HTTPMessageVerifier(
        signature_algorithm=oracle.algorithms.RSA_V1_5_SHA256,
        key_resolver=OneKey(load_rsa_key(key_pair().private_jwk)),
    )
    try:
        return bool(verifier.verify(as_message(request), body=request.body))
    except (oracle.HTTPMessageSignaturesException, KeyError, ValueError):
        return False


def we_accept(request):
    try:
        claims = read_claims(request, SITE, time.time())
    except Refusal:
        return False
    key = load_public_key(key_pair().public_pem)
    return any(claim.key_id == KEY_ID and holds(claim, key) for claim in claims)


@cache
def genuine(scheme):
    return asyncio.run(signed(BODY, scheme, url=SITE + TARGET, with_query=True))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "target", [["@target-uri"], ["@authority", "@path", "@query"], ["@authority", "@path"]], ids=str
)
async def test_what_the_other_implementation_signs(algorithm, target):
    key, rig = ALGORITHMS[algorithm](), Rig()
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    rig.serve(person(publicKeyPem=pem.decode()))
    request = Request("POST", "", {}, {}, BODY, raw_target=TARGET)
    message, covered = as_message(request), ["@method", *target, "content-digest"]
    oracle.HTTPMessageSigner(
        signature_algorithm=getattr(oracle.algorithms, algorithm), key_resolver=OneKey(key)
    ).sign(message, key_id=KEY_ID, covered_component_ids=covered, body=BODY)
    request = replace(request, headers={n.lower(): v for n, v in message.headers.items()})
    leaves_out_the_query = target[-1] == "@path"
    assert await rig.status(request) == (401 if leaves_out_the_query else 202)
    assert await rig.status(replace(request, raw_target="/inbox?x=1")) == 401


def test_both_accept_what_we_sign():
    assert oracle_accepts(genuine(RFC_9421))
    assert all(we_accept(genuine(scheme)) for scheme in SCHEMES)


@st.composite
def edited(draw, text):
    start = draw(st.integers(0, len(text)))
    pieces = st.sampled_from([*'"(),;=: @?/%\\\n\t-.*0aZé☃', "9" * 30, ";sf", "@1", '%"%ff"', "?1"])
    return (
        text[:start]
        + "".join(draw(st.lists(pieces, max_size=3)))
        + text[start + draw(st.integers(0, 4)) :]
    )


@st.composite
def altered(draw, request, parts):
    part = draw(st.sampled_from(parts))
    if part == "body":
        return replace(request, body=draw(edited(request.body.decode())).encode())
    if part in ("method", "raw_target"):
        return replace(request, **{part: draw(edited(getattr(request, part)))})
    return replace(request, headers=request.headers | {part: draw(edited(request.headers[part]))})


@pytest.mark.parametrize("scheme", SCHEMES)
@seeded
@given(data=st.data())
def test_no_altered_request_passes(scheme, data):
    request = genuine(scheme)
    digest = "content-digest" if scheme == RFC_9421 else "digest"
    changed = data.draw(altered(request, ["body", "method", "raw_target", "date", digest]))
    # Spaces around a header's value are no part of it.
    stripped = {name: value.strip(" \t") for name, value in changed.headers.items()}
    assume(replace(changed, headers=stripped) != request)
    assert not we_accept(changed)
    if changed.body != request.body:
        value = base64.b64encode(hashlib.sha256(changed.body).digest()).decode()
        fitting = f"sha-256=:{value}:" if scheme == RFC_9421 else f"SHA-256={value}"
        assert not we_accept(replace(changed, headers=changed.headers | {digest: fitting}))


@pytest.mark.parametrize("scheme", SCHEMES)
@seeded
@given(data=st.data())
def test_an_altered_signature_passes_only_if_it_says_the_same(scheme, data):
    request = genuine(scheme)
    changed = data.draw(altered(request, [n for n in request.headers if "signature" in n]))
    if we_accept(changed):
        (before,), (after,) = (read_claims(r, SITE, time.time()) for r in (request, changed))
        assert (after.texts, after.signature) == (before.texts, before.signature)


@seeded
@given(data=st.data())
def test_the_other_implementation_agrees_on_altered_requests(data):
    parts = ["signature", "signature-input", "date", "content-digest", "body"]
    changed = data.draw(altered(genuine(RFC_9421), parts))
    # It trims a line feed, which no server would hand on, and we refuse.
    assume(not any("\n" in value for value in changed.headers.values()))
    assert we_accept(changed) == oracle_accepts(changed)


@pytest.mark.parametrize("scheme", SCHEMES)
@seeded
@given(data=st.data())
def test_the_parsers_raise_nothing_unexpected(scheme, data):
    request = genuine(scheme)
    name = data.draw(st.sampled_from(sorted(request.headers)))
    value = data.draw(st.text() | edited(request.headers[name]).flatmap(edited).flatmap(edited))
    with suppress(Refusal):
        assert read_claims(
            replace(request, headers=request.headers | {name: value}), SITE, time.time()
        )
    post = SignedPost(parse_target(SITE), {}, b"", KEY_ID, {}, None)
    challenge = post.challenge_in(value)
    assert challenge is None or "(" in value


@seeded
@given(
    text=st.text() | st.deferred(lambda: edited(key_pair().public_pem)) | edited("z6Mk" + "a" * 44)
)
def test_a_damaged_key_verifies_nothing(text):
    (claim,) = read_claims(genuine(RFC_9421), SITE, time.time())
    key = load_public_key(text)
    assert key is None or key == load_public_key(key_pair().public_pem) or not holds(claim, key)

"""Key pairs as users keep them, and the signer."""

import asyncio
import json
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ed25519

from fedify_netlify.activitypub.signatures.rsa import load_rsa_key
from fedify_netlify.activitypub.signatures.rsa_signing import sign
from fedify_netlify.federation import InvalidKeyError, load_key_pair
from tests.support.fedify import key_pair


def as_pem(key=None, form=pem.PrivateFormat.PKCS8, password=None):
    protection = pem.BestAvailableEncryption(password) if password else pem.NoEncryption()
    key = key or load_rsa_key(key_pair().private_jwk)
    return key.private_bytes(pem.Encoding.PEM, form, protection).decode()


FORMS = {
    "PKCS 8": as_pem,
    "PKCS 1": lambda: as_pem(form=pem.PrivateFormat.TraditionalOpenSSL),
    "from Windows": lambda: as_pem().replace("\n", "\r\n").encode("utf-16"),
    "from a variable": lambda: as_pem().replace("\n", "\\n"),
    "JWK": lambda: {n: v for n, v in key_pair().private_jwk.items() if n != "alg"},
    "JWK text": lambda: json.dumps(key_pair().private_jwk, indent=2).encode("utf-8-sig"),
}
MISTAKES = {
    "public key": lambda: key_pair().public_pem,
    "Signing needs the private": lambda: key_pair().public_jwk,
    "empty": lambda: "\n",
    "password": lambda: as_pem(password=b"secret"),
    "need an RSA key": lambda: as_pem(ed25519.Ed25519PrivateKey.generate()),
    "content, not its name": lambda: "alice.pem",
    "not JSON": lambda: json.dumps(key_pair().private_jwk)[:-1],
    "damaged": lambda: key_pair().private_jwk | {"d": key_pair().private_jwk["p"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_is_read_in_its_usual_forms(form):
    assert load_key_pair(FORMS[form]()) == key_pair()


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_wrong_key_is_explained(advice):
    with pytest.raises(InvalidKeyError, match=advice):
        load_key_pair(MISTAKES[advice]())


@pytest.mark.fault("Q15")
def test_a_key_pair_does_not_print_its_secret():
    pair = key_pair()
    assert pair.private_jwk["d"] not in f"{pair} {pair.private_jwk} {pair.sender_key('a:b')}"


def test_a_key_is_loaded_once_however_many_messages_carry_it():
    jwk = key_pair().private_jwk
    assert load_rsa_key(json.loads(json.dumps(jwk))) is load_rsa_key(jwk)


def test_without_the_extra_the_package_imports_and_names_the_extra():
    script = (
        "import sys; sys.modules['cryptography'] = None\n"
        "from fedify_netlify.federation import generate_key_pair\n"
        "generate_key_pair()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'fedify-netlify[delivery]'" in result.stderr.splitlines()[-1]


async def test_each_of_many_signatures_at_once_is_its_own_whatever_befalls_the_others():
    jwk, texts = key_pair().private_jwk, [b"%d" % n for n in range(40)]
    cancelled, broken, *rest = [
        asyncio.ensure_future(sign(jwk, data)) for data in (b"", "not bytes", *texts)
    ]
    await asyncio.sleep(0)
    cancelled.cancel()
    with pytest.raises(TypeError):
        await broken
    assert await asyncio.gather(*rest) == [await sign(jwk, text) for text in texts]

import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from pydantic import BaseModel, SecretStr

from fedify_netlify import load, operations
from fedify_netlify.testing import LocalPlatform
from fedify_netlify.text.redaction import REDACTED, redacted


def encodings(key):
    def written(encoding, form=forms.PrivateFormat.PKCS8):
        return key.private_bytes(encoding, form, forms.NoEncryption())

    yield written(forms.Encoding.PEM)
    yield written(forms.Encoding.DER)
    if not isinstance(key, ed25519.Ed25519PrivateKey):
        yield written(forms.Encoding.DER, forms.PrivateFormat.TraditionalOpenSSL)
    yield json.dumps({"kty": "OKP", "crv": "Ed25519", "d": "c2VjcmV0"}).encode()


@pytest.mark.fault("H14")
def test_a_private_key_is_hidden_in_any_usual_form():
    keys = [
        rsa.generate_private_key(65537, 2048),
        ec.generate_private_key(ec.SECP256R1()),
        ed25519.Ed25519PrivateKey.generate(),
    ]
    for raw in (raw for key in keys for raw in encodings(key)):
        for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
            assert redacted({"value": encode(raw).decode()}) == {"value": REDACTED}
    for name in ("private_key", "privateKeyMultibase", "privateKeyPem"):
        assert redacted({name: "z3u2en7t5LR2"}) == {name: REDACTED}


@pytest.mark.fault("H14")
def test_what_is_no_secret_is_shown():
    public = ed25519.Ed25519PrivateKey.generate().public_key()
    der = public.public_bytes(forms.Encoding.DER, forms.PublicFormat.SubjectPublicKeyInfo)
    value = {
        "note": 'Never log a "privateKey", a PRIVATE KEY or a password.',
        "publicKey": base64.b64encode(der).decode(),
        "max_tokens": 5,
        "token": None,
        "orderingKey": "https://example.com/a?page=2",
    }
    assert redacted(value) == value


class Login(BaseModel):
    user: str
    password: str
    pin: SecretStr


class Strict(BaseModel):
    code: int


@pytest.mark.fault("H13")
async def test_a_payloads_and_a_results_secrets_are_hidden_unless_revealed(
    tmp_path, caplog, monkeypatch
):
    consumer = f"{{type: python, handler: '{__name__}:federation'}}"
    (tmp_path / "fedify-netlify.yaml").write_text(
        f"version: 1\nqueues: {{main: {{retries: {{max: 0}}, consumer: {consumer}}}}}\n"
    )
    site, pins = load(tmp_path), []
    monkeypatch.setitem(globals(), "federation", site.federation("main"))

    @site.federation("main").task("log in")
    async def log_in(ctx, login: Login):
        pins.append(login.pin.get_secret_value())
        session = await ctx.step("ask", lambda: {"access_token": "hunter3", "user": "ann"})
        try:
            Strict(code=session["access_token"])
        except ValueError as error:
            raise RuntimeError(f"{login.password} was refused: {error}") from error

    async with LocalPlatform(site) as platform:
        job = await log_in.enqueue(Login(user="ann", password="hunter2", pin="hunter4"))
        await platform.drain()
        [letter] = await operations.list_dead_letters(site)
        stored = [redacted(entry.value) async for entry in site.stores["fedify-netlify"].list()]
        shown = [await operations.read_job(site, job.id), letter.redacted_data(), letter.reason]
        revealed = await operations.read_job(site, job.id, reveal=True)
    assert pins == ["hunter4"]
    assert "hunter" not in f"{shown} {stored} {caplog.text}"
    assert shown[0].payload["user"] == "ann"
    assert revealed.payload["password"] == "hunter2"

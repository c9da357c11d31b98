import json

import pytest
from pydantic import BaseModel, ValidationError

from fedify_netlify import KvEntry, WorkloadEvent
from fedify_netlify.generated.models.envelope import Envelope
from fedify_netlify.generated.models.message import OutboxMessage
from fedify_netlify.text.redaction import redacted
from fedify_netlify.text.secrets import describe_error, guarded, safe_traceback
from tests.support.messages import recorded_envelopes

pytestmark = pytest.mark.fault("Q15")

SECRET = "Zm9yIHRlc3RzIG9ubHk6IG5vdCBhIHJlYWwga2V5X19fXy0tLS0"


@pytest.fixture
def message():
    outbox = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == "outbox")
    jwk = {"kty": "RSA", "n": "public", "d": SECRET}
    return {**outbox, "keys": [{"keyId": "https://example.com/key", "privateKey": jwk}]}


def leaks(text):
    return any(SECRET[start : start + 12] in text for start in range(len(SECRET) - 11))


def test_no_repr_shows_a_key(message):
    for shown in (
        guarded(message),
        OutboxMessage.from_wire(message),
        Envelope.from_wire({"message": message}),
        WorkloadEvent("name", "id", {"message": message}),
        WorkloadEvent("name", "id", {"message": message}).event_data,
        KvEntry(("k",), message),
        redacted({"parked": [message], "bare": message["keys"][0]["privateKey"]}),
    ):
        assert not leaks(f"{shown} {shown!r}")


def test_a_guarded_message_is_still_the_message(message):
    assert json.loads(json.dumps(guarded(message))) == message
    assert OutboxMessage.from_wire(message).to_wire() == message


def test_a_failed_validation_shows_no_key(message):
    del message["inbox"]
    with pytest.raises(ValidationError) as failure:
        OutboxMessage.from_wire(message)
    assert not leaks(f"{failure.value} {failure.value!r}")


def test_errors_of_the_users_code_are_scrubbed_even_where_they_cut_the_key(message):
    class Strict(BaseModel):
        d: int

    with pytest.raises(ValidationError) as failure:
        Strict.model_validate(message["keys"][0]["privateKey"])
    for error in (failure.value, RuntimeError(json.dumps(message["keys"]))):
        assert leaks(str(error))
        assert not leaks(describe_error(error, message) + safe_traceback(error, message))


def test_an_event_drops_credentials_from_its_headers():
    headers = {"Authorization": "Bearer x", "Cookie": "a=b", "X-Nf-Deploy-Id": "1"}
    assert WorkloadEvent("name", "id", {}, headers=headers).headers == {"x-nf-deploy-id": "1"}

"""Checking a payload without building it gives the verdict of decoding it."""

import json
import random
import re
from datetime import UTC, datetime

import pytest

from fedify_netlify.federation import BigInt, Url, encode_task_data
from fedify_netlify.payloads.as_json import (
    check_payload,
    decoded_payload,
    payload_as_json,
    shown_as_json,
)
from fedify_netlify.payloads.expansion import is_plain_tree

USUAL = [None, True, False, 0, -7, 2**53 - 1, 0.1, 1e-300, "", "Date", "한\u2028<", BigInt(2**70)]
USUAL += [datetime(2026, 1, 2, tzinfo=UTC), Url("https://example.com/")]
TOKEN = re.compile(r'"[^"]*"|[\w.-]+')
# Each replaces one token of an encoded payload.
ODD = """
    -7 -2 -1 -0 0 1 2 3 999 1.0 true false null 9007199254740993 1e999 NaN [] {} [1] [-1] [-7,2]
    "__proto__" "\\u005f_proto__" "\\ud800" "\ud800" "Set" "Map" "null" "Date" "URL" "BigInt"
    "Vocab" {"a":1,"a":2} ["Date","never"] ["BigInt",1] ["Object",1]
""".split()  # noqa: SIM905


def tree(chance, depth=3):
    items = [
        tree(chance, depth - 1) if depth and chance.random() < 0.4 else chance.choice(USUAL[:-3])
        for _ in range(chance.randrange(5))
    ]
    return items if chance.random() < 0.5 else dict(zip("ab1é", items, strict=False))


def payloads(seed, count):
    chance = random.Random(seed)
    return (encode_task_data([tree(chance), chance.choice(USUAL)]) for _ in range(count))


def test_usual_payloads_need_no_decoding():
    usual = [data for data in payloads(1, 500) if not re.search(r'\["|\\u', data)]
    assert usual
    assert all(is_plain_tree(data, json.loads(data)) for data in usual)


def refusal(read, data):
    try:
        read(data)
    except ValueError as error:
        return str(error)
    return None


def test_an_altered_payload_gets_the_same_verdict():
    chance, passed = random.Random(2), 0
    for data in payloads(3, 5000):
        token = chance.choice(list(TOKEN.finditer(data)))
        altered = data[: token.start()] + chance.choice(ODD) + data[token.end() :]
        cause = refusal(check_payload, altered)
        assert cause == refusal(decoded_payload, altered), altered
        passed += cause is None
    assert 300 < passed < 4500


@pytest.mark.parametrize(
    "slots",
    [
        [[index + 1] for index in range(101)] + [0],
        [[index + 1] * 2 for index in range(30)] + [0],
        [[1] * 8000, "x" * 8000],
        [[1] * 8000, {"x" * 8000: 2}, 0],
        [{"__proto__": 1}, 0],
        [[True], 0],
        [[2], 0],
        [[0]],
        [1, 2],
        [],
        {"0": {}},
    ],
    ids=[
        *("deep", "doubling", "repeated text", "repeated name", "prototype", "boolean", "no slot"),
        *("cycle", "plain array", "empty", "object"),
    ],
)
def test_a_hostile_payload_gets_the_same_verdict(slots):
    data = json.dumps(slots)
    assert refusal(check_payload, data) == refusal(decoded_payload, data)
    with pytest.raises(ValueError, match="cannot be decoded|holds itself"):
        payload_as_json(data)


def test_a_tree_as_json_is_what_a_walk_of_its_decoded_value_gives():
    chance = random.Random(4)

    def result(read, data):
        try:
            return json.dumps(read(data), allow_nan=False)
        except ValueError:
            return None

    for data in payloads(5, 3000):
        token = chance.choice(list(TOKEN.finditer(data)))
        for text in (data, data[: token.start()] + chance.choice(ODD) + data[token.end() :]):
            walked = result(lambda text: shown_as_json(decoded_payload(text)), text)
            is_json = walked and not re.search('"(NaN|-?Infinity)"', walked)
            assert result(payload_as_json, text) == (walked if is_json else None)


def test_a_long_number_is_converted_once_however_often_it_is_referred_to():
    first, *rest = decoded_payload(json.dumps([[1] * 100, 10**300]))
    assert first == 1e300
    assert all(number is first for number in rest)

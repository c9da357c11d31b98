import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedify_netlify.core.jsontext import json_equal, parse, stringify
from tests.support.node import run_node

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e15, 1e15) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


def test_the_text_is_what_node_writes():
    bits = random.Random(1)
    floats = [struct.unpack("d", bits.randbytes(8))[0] for _ in range(2000)]
    values = [
        *(number for number in floats if abs(number) < float("inf")),
        *(sign * 1.5 * 10.0**power for power in range(-9, 24) for sign in (1, -1)),
        *(1.0, -0.0, 1e16, 1e21, 1e-5, 1e-6, 1e-7, 123456789012345680000.0),
        'é \u2028 \x00 \x1f \x7f " \\ / \n 🌍',
        "lone \ud800 and \udfff",
        {"b": 1, "10": 2, "a": 3, "2": 4, "02": 5, "4294967295": 6, "²": 7},
    ]
    script = """
        import { text } from "node:stream/consumers";
        for (const v of JSON.parse(await text(process.stdin))) console.log(JSON.stringify(v));
    """
    written = run_node("netlify", script, stdin=json.dumps(values)).split("\n")[:-1]
    assert [stringify(value) for value in values] == written


@settings(derandomize=True, max_examples=100, deadline=None)
@given(json_values)
def test_a_value_survives_the_round_trip(value):
    assert json_equal(parse(stringify(value).encode()), value)


@pytest.mark.parametrize(
    "value", [float("nan"), {"a": [float("inf")]}, {1: 2}, {"1": 2, 3: 4}, b"", {1}, object()]
)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="not JSON"):
        stringify(value)


def test_cycles_and_endless_nesting_are_value_errors():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="holds itself"):
        stringify(cycle)
    with pytest.raises(ValueError, match="too deeply"):
        parse("[" * 1_000_000)
    with pytest.raises(ValueError, match="NaN"):
        parse("[NaN]")

"""What people type into the dashboard's forms and addresses."""

from dataclasses import dataclass
from decimal import Decimal

import httpx
import pytest

from fedify_netlify import load
from fedify_netlify.dashboard.app import create_app
from fedify_netlify.dashboard.board import Board
from fedify_netlify.dashboard.forms import form_fields, payload_in
from fedify_netlify.dashboard.keys import key_in, key_text, path_in, path_text
from fedify_netlify.dashboard.readings import Readings
from fedify_netlify.payloads.codec import Codec

NESTED = "[" * 20_000


def tab(tmp_path, problem=None):
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1\nstores: {main: {type: memory}}")
    app = create_app(Board(load(tmp_path), Readings(0, 0), not problem, problem=problem))
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://localhost", follow_redirects=True
    )


@pytest.mark.parametrize(("text", "number"), [(".5", 0.5), ("007", 7), ("-1e3", -1000)])
def test_a_number_is_read_as_a_browser_allows_it(text, number):
    schema = {"properties": {"n": {"type": "number"}}}
    assert payload_in({"member-n": text}, schema) == {"n": number}


def test_a_text_has_the_line_breaks_that_were_typed():
    assert payload_in({"payload": "a\r\nb"}, {"type": "string"}) == "a\nb"


@dataclass
class Line:
    price: Decimal
    weight: float


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Decimal, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        (tuple[float, Decimal | None], "[1.50, 1.50]", (1.5, Decimal("1.50"))),
        (
            dict[str, list[Line]],
            '{"a": [{"price": 2.50, "weight": 2.50}]}',
            {"a": [Line(Decimal("2.50"), 2.5)]},
        ),
        (list[float | str], "[1.50]", [1.5]),
    ],
)
def test_a_decimal_keeps_its_digits_at_any_depth_and_a_float_stays_one(kind, text, value):
    codec = Codec("payload", "task", kind)
    assert repr(codec.validated(payload_in({"payload": text}, codec.json_schema()))) == repr(value)


def test_a_member_that_may_be_null_may_be_left_empty():
    members = {"a": {"type": ["string", "null"]}, "b": {"type": "string"}, "c": {"type": "string"}}
    schema = {"properties": members, "required": ["a", "b"]}
    assert [(f.kind, f.is_required) for f in form_fields(schema)] == [
        ("text", False),
        ("text", True),
        ("text", False),
    ]
    assert payload_in({"member-b": "x"}, schema) == {"a": None, "b": "x"}


@pytest.mark.fault("U6")
def test_what_was_typed_for_a_member_that_has_gone_is_not_dropped_in_silence():
    with pytest.raises(ValueError, match="no field 'old'"):
        payload_in({"member-old": "x"}, {"properties": {"new": {"type": "string"}}})


def test_json_that_is_nested_too_deeply_is_named():
    with pytest.raises(ValueError, match="must be JSON"):
        payload_in({"payload": NESTED}, None)


@pytest.mark.fault("U8")
@pytest.mark.parametrize(
    "part", ["7", "", " a ", "a/b", "a  b", "a\nb", "a\\nb", '"a"', 'a"b', "[1", "é"]
)
def test_a_key_can_be_typed_as_it_is_shown(part):
    assert key_in(f" {key_text(part)} ") == part
    assert path_in(path_text([part, "users", part])) == [part, "users", part]


async def test_a_plan_from_before_a_restart_does_nothing_and_says_so(tmp_path):
    answer = await tab(tmp_path).post("/plan?ticket=0&back=//elsewhere.test")
    assert (answer.status_code, "Nothing was done" in answer.text) == (410, True)
    assert 'href="/overview" data-back' in answer.text


async def test_bad_input_is_named(tmp_path):
    client = tab(tmp_path)
    for cause, answer in {
        "A prefix is like": await client.get("/stores", params={"prefix": NESTED}),
        "No task": await client.post("/change/run", data={"task": "gone"}),
        "The state is one of": await client.get("/events", params={"state": "lost"}),
        "can be moved": await client.post("/change/advance", data={"by": "1h"}),
        "declares no actor": await client.post("/change/reject", data={"actor": "gone"}),
    }.items():
        assert (answer.status_code, cause in answer.text) == (400, True)


async def test_a_project_that_does_not_load_is_given_as_the_reason_for_no_changes(tmp_path):
    client = tab(tmp_path, "SyntaxError")
    for answer in (await client.get("/enqueue"), await client.post("/change/run")):
        assert "until the project loads again" in answer.text

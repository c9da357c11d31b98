"""What people type into the dashboard's forms and addresses."""

import httpx
import pytest

from fedify_netlify import load
from fedify_netlify.dashboard.app import create_app
from fedify_netlify.dashboard.board import Board
from fedify_netlify.dashboard.forms import payload_in
from fedify_netlify.dashboard.readings import Readings

NESTED = "[" * 20_000


def tab(tmp_path, problem=None):
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1\nstores: {main: {type: memory}}")
    app = create_app(Board(load(tmp_path), Readings(0, 0), not problem, problem=problem))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


@pytest.mark.parametrize(("text", "number"), [(".5", 0.5), ("007", 7), ("-1e3", -1000)])
def test_a_number_is_read_as_a_browser_allows_it(text, number):
    schema = {"properties": {"n": {"type": "number"}}}
    assert payload_in({"member-0": text}, schema) == {"n": number}


def test_a_text_has_the_line_breaks_that_were_typed():
    assert payload_in({"payload": "a\r\nb"}, {"type": "string"}) == "a\nb"


async def test_bad_input_is_named(tmp_path):
    client = tab(tmp_path)
    for cause, answer in {
        "A prefix is like": await client.get("/stores", params={"prefix": NESTED}),
        "must be JSON": await client.post("/change/run", data={"confirmed": NESTED}),
        "declares no actor": await client.post("/change/reject", data={"actor": "gone"}),
    }.items():
        assert (answer.status_code, cause in answer.text) == (400, True)


async def test_a_project_that_does_not_load_is_given_as_the_reason_for_no_changes(tmp_path):
    client = tab(tmp_path, "SyntaxError")
    for answer in (await client.get("/enqueue"), await client.post("/change/run")):
        assert "until the project loads again" in answer.text

"""Neither side reads the channel's schema at run time, so this holds both to it."""

import json
import shutil
import subprocess
from importlib.resources import files

import jsonschema

from fedify_netlify.apps.exchange import Part, plain_answer
from fedify_netlify.hosts.function.apps import line_of
from fedify_netlify.payloads.json_schemas import own_schema
from tests.support.node import node

HOST = """
export class Overdue {}
export const request = async (host, members) => console.log(JSON.stringify(members));
"""
VISIT = """
import { serve } from "./apps.mjs";
const request = new Request("https://a.example/b", { method: "PUT", body: "c" });
const context = { deploy: { context: "dev" }, ip: "::1", waitUntil() {} };
serve({ name: "web", app: "web:app", contexts: ["dev"] }, request, context);
"""


CHANNEL = own_schema("function_channel")


def assert_fits(schema, line):
    """With no member that the schema lacks."""
    closed = {**schema, "$defs": CHANNEL["$defs"], "additionalProperties": False}
    jsonschema.validate(json.loads(json.dumps(line)), closed)


def test_a_request_fits_the_schema(tmp_path):
    shutil.copy(files("fedify_netlify.hosts.function") / "apps.mjs", tmp_path)
    (tmp_path / "host.mjs").write_text(HOST)
    printed = subprocess.check_output([node(), "--input-type=module", "-e", VISIT], cwd=tmp_path)
    line = {"id": 1, "deadline": 2, **json.loads(printed)}
    assert_fits(CHANNEL, line)
    assert_fits(CHANNEL["$defs"]["HttpCall"], line["http"])


def test_each_part_fits_the_schema():
    for part in (plain_answer(500, "a"), Part(b"\xff", True), Part(b"", False, broken=True)):
        assert_fits(CHANNEL["$defs"]["FunctionReply"], {"id": 1, **line_of(part)})

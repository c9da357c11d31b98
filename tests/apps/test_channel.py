"""Neither side reads the channel's schema at run time, so this holds both to it."""

import json
import shutil
import subprocess
from importlib.resources import files

from fedify_netlify.apps.exchange import Part, plain_answer
from fedify_netlify.generated.models.function_channel import FunctionReply, FunctionRequest
from fedify_netlify.hosts.function.apps import _line_of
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


def assert_fits(model, line):
    """With no member that the schema lacks."""
    parsed = model.from_wire(json.loads(json.dumps(line)))
    assert parsed.model_fields_set == set(line)
    assert not parsed.model_extra
    return parsed


def test_a_request_fits_the_schema(tmp_path):
    shutil.copy(files("fedify_netlify.hosts.function") / "apps.mjs", tmp_path)
    (tmp_path / "host.mjs").write_text(HOST)
    printed = subprocess.check_output([node(), "--input-type=module", "-e", VISIT], cwd=tmp_path)
    line = {"id": 1, "deadline": 2, **json.loads(printed)}
    http = assert_fits(FunctionRequest, line).http
    assert (http.to_wire(), http.model_extra or {}) == (line["http"], {})


def test_each_part_fits_the_schema():
    for part in (plain_answer(500, "a"), Part(b"\xff", True), Part(b"", False, broken=True)):
        assert_fits(FunctionReply, {"id": 1, **_line_of(part)})

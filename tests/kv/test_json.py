"""What the commands print with --json."""

import json

import jsonschema

from fedify_netlify import KvEntry
from tests.support.docs import CHECKOUT

BLOBS = ("--store", "blobs")
DEFINITIONS = json.loads((CHECKOUT / "schemas/kv_report.schema.json").read_text())["$defs"]


def test_each_command_prints_its_schema(project):
    for words, shape in (
        (("set", "k", "1", *BLOBS), "KeySet"),
        (("get", "k", *BLOBS), "ShownEntry"),
        (("export", "backup", *BLOBS), "ExportReport"),
        (("copy", "blobs", "pg", "-y"), "TransferReport"),
        (("delete", "-y", *BLOBS, "--prefix", "k"), "DeleteReport"),
        (("import", "backup", "-y", *BLOBS), "TransferReport"),
        (("delete", "k", *BLOBS), "KeyDeleted"),
        (("gc", "--store", "pg"), "GcReport"),
    ):
        printed = project.kv(words[0], "--json", *words[1:]).json
        jsonschema.validate(printed, {"$defs": DEFINITIONS, "$ref": f"#/$defs/{shape}"})


def test_awkward_keys_and_values_are_printed_as_they_are(project):
    deep = json.loads("[" * 270 + '{"\\udc00": 1e30}' + "]" * 270)
    project.fill("blobs", [KvEntry(("k",), deep)])
    listed = project.kv("list", "--json", "--reveal", *BLOBS).json
    assert listed == [{"key": ["k"], "value": deep, "expires_at": None}]
    lines = [
        {"format": "fedify-netlify-kv", "version": 1},
        {"key": ["\ud800"], "value": 1},
        {"end": True, "entries": 1},
    ]
    (project.folder / "backup").write_text("\n".join(map(json.dumps, lines)))
    plan = project.kv("import", "backup", "--dry-run", "--json", *BLOBS).json
    assert plan["unfit"]["examples"][0]["key"] == ["\ud800"]

import json

from fedify_netlify.codegen.reference import render_reference
from tests.support.node import CHECKOUT

SCHEMA = CHECKOUT / "schemas" / "config.schema.json"


def test_the_page_is_fresh():
    page = (CHECKOUT / "docs" / "reference" / "yaml.md").read_text("utf-8")
    assert page == render_reference(SCHEMA), "run `fedify-netlify generate`"


def test_every_key_has_one_row():
    schema = json.loads(SCHEMA.read_bytes())
    mappings = [part for part in (schema, *schema["$defs"].values()) if "oneOf" not in part]
    keys = [key for part in mappings for key in part["properties"]]
    lines = render_reference(SCHEMA).splitlines()
    assert sorted(line.split("`")[1] for line in lines if line.startswith("| `")) == sorted(keys)


def test_a_new_key_reaches_the_page(project):
    schema = json.loads(SCHEMA.read_bytes())
    jitter = {"type": "number", "minimum": 0, "default": 0.5, "description": "Spreads retries."}
    schema["$defs"]["RetriesConfig"]["properties"]["jitter"] = jitter
    page = render_reference(project.write("config.schema.json", schema))
    assert "| `jitter` | number from 0 | `0.5` | Spreads retries. |" in page
